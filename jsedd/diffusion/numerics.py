"""Array helpers that stay finite, in value and in gradient, where a probability is zero."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

NEVER = -1e4  # A logit whose probability is zero in any precision.


def log(values: ArrayLike) -> Array:
    """The logarithm, with zero read as the smallest positive number. NaN stays NaN."""
    values = jnp.asarray(values)
    tiny = jnp.finfo(values.dtype).tiny
    return jnp.log(jnp.where(values < tiny, tiny, values))


def divide(numerator: Array, denominator: Array) -> Array:
    """The quotient, or zero where the denominator is zero."""
    return jnp.where(denominator == 0, 0, numerator / jnp.where(denominator == 0, 1, denominator))


def relative_entropy(p: Float[Array, "*tokens states"], q: Float[Array, "*tokens states"]) -> Float[Array, "*tokens"]:
    return (p * (log(p) - log(q))).sum(-1)


def per_row(values: ArrayLike) -> Array:
    """Give one value a token the extra axis that it needs to meet rows."""
    values = jnp.asarray(values)
    return values[..., None] if values.ndim else values


def is_state(ids: Int[Array, "*tokens"], num_states: int) -> Bool[Array, "*tokens states"]:
    return jax.nn.one_hot(ids, num_states, dtype=bool)


def entry(rows: Float[Array, "*tokens states"], ids: Int[Array, "*tokens"]) -> Float[Array, "*tokens"]:
    """Each row's entry at its id. A masked sum fuses and shards where a gather, and its gradient's scatter, do not."""
    return jnp.where(is_state(ids, rows.shape[-1]), rows, 0).sum(-1)


def is_known(*values: object) -> bool:
    """Whether these can be inspected now: not inside `jit`, `vmap` or `grad`."""
    return not any(isinstance(value, jax.core.Tracer) for value in values)
