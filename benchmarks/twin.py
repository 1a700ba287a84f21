"""The plain twin: the formulas written directly in JAX. Full logits, a Gumbel for every state, independent times.

It takes jsedd's weights, with the blocks in a list, and a test holds that it computes the same.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray

Weights = dict[str, Any]
EPSILON = 1e-3
OPTIMIZER = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(3e-4))


def unstacked(weights: Weights) -> Weights:
    count = len(weights["blocks"]["query"]["kernel"])
    return weights | {"blocks": [jax.tree.map(lambda leaf, i=i: leaf[i], weights["blocks"]) for i in range(count)]}


def network(weights: Weights, z: Array, noise: Array, heads: int, dtype: Any, key: PRNGKeyArray | None = None) -> Array:
    """Logits for every position. With a key, there is dropout."""

    def linear(layer: Weights, x: Array) -> Array:
        product = x.astype(dtype) @ layer["kernel"].astype(dtype)
        return product + jnp.broadcast_to(layer["bias"].astype(dtype), product.shape) if "bias" in layer else product

    def norm(layer: Weights, x: Array) -> tuple[Array, Any]:
        x = jax.nn.standardize(x, epsilon=1e-5) * layer["weight"][None, None]
        if "modulation" not in layer:
            return x, 1.0
        vectors = linear(layer["modulation"], time)[:, None]
        shift, scale, *gate = jnp.split(vectors, vectors.shape[-1] // x.shape[-1], -1)
        return x * (1 + scale) + shift, gate[0] if gate else 1.0

    def rotate(x: Array) -> Array:
        first, second = jnp.split(x, 2, -1)
        angles = np.outer(np.arange(x.shape[1]), _frequencies(first.shape[-1]))[None, :, None]
        cos, sin = jnp.cos(angles), jnp.sin(angles)
        return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], -1).astype(dtype)

    def dropout(x: Array, site: int) -> Array:
        return (
            x
            if key is None
            else jnp.where(jax.random.bernoulli(jax.random.fold_in(key, site), 0.9, x.shape), x / 0.9, 0)
        )

    if "time_in" in weights:
        angles = noise[:, None] * _frequencies(128)[None]
        time = jnp.concatenate([jnp.cos(angles), jnp.sin(angles)], -1)
        time = jax.nn.silu(linear(weights["time_out"], jax.nn.silu(linear(weights["time_in"], time))))
    x = weights["tokens"]["embedding"][z]
    for index, block in enumerate(weights["blocks"]):
        h, gate = norm(block["attention_norm"], x)
        q, k, v = (
            linear(block[name], h).reshape(*z.shape, heads, -1).swapaxes(1, 2) for name in ("query", "key", "value")
        )
        q, k = (rotate(each.swapaxes(1, 2)).swapaxes(1, 2) for each in (q, k))
        attention = jax.nn.softmax((q @ k.mT).astype(jnp.float32) / q.shape[-1] ** 0.5).astype(dtype)
        x += gate * dropout(linear(block["combine"], (attention @ v).swapaxes(1, 2).reshape(x.shape)), 2 * index)
        h, gate = norm(block["mlp_norm"], x)
        x += gate * dropout(linear(block["contract"], jax.nn.gelu(linear(block["expand"], h))), 2 * index + 1)
    return linear(weights["output"], norm(weights["final_norm"], x)[0]).astype(jnp.float32)


def _frequencies(count: int) -> np.ndarray:
    return (10_000 ** -(np.arange(count) / count)).astype(np.float32)


def total_noise(t: Array) -> Array:
    return -jnp.log1p(-(1 - EPSILON) * t)


def log_scores(logits: Array, noise: Array, denoises: bool) -> Array:
    """From the mask to each token."""
    logits = logits[..., :-1]
    shares = jax.nn.log_softmax(logits) if denoises else logits - jnp.log(logits.shape[-1])
    return shares - jnp.log(jnp.expm1(noise))[:, None, None]


def draw_noise(key: PRNGKeyArray, x: Array, mask: int) -> tuple[Array, Array]:
    time_key, mask_key = jax.random.split(key)
    t = jax.random.uniform(time_key, x.shape[:1], minval=EPSILON)
    return t, jnp.where(jax.random.uniform(mask_key, x.shape) < (1 - EPSILON) * t[:, None], mask, x)


def score_entropy(logits: Array, x: Array, z: Array, t: Array, denoises: bool) -> Array:
    """Of each sequence."""
    log_score, ratio = log_scores(logits, total_noise(t), denoises), 1 / jnp.expm1(total_noise(t))[:, None]
    right = jnp.take_along_axis(log_score, x[..., None], -1)[..., 0]
    entropy = jnp.exp(log_score).sum(-1) - ratio * right + ratio * (jnp.log(ratio) - 1)
    return (1 - EPSILON) / (1 - (1 - EPSILON) * t) * jnp.where(z == log_score.shape[-1], entropy, 0).sum(-1)


@functools.partial(jax.jit, static_argnums=(0, 1), donate_argnums=2)
def train_step(heads: int, dtype: Any, state: tuple, key: PRNGKeyArray, x: Array) -> tuple[tuple, Array]:
    weights, ema, moments = state
    noise_key, dropout_key = jax.random.split(key)
    t, z = draw_noise(noise_key, x, len(weights["output"]["bias"]) - 1)

    def loss(weights: Weights) -> Array:
        logits = network(weights, z, total_noise(t), heads, dtype, dropout_key)
        return score_entropy(logits, x, z, t, denoises=False).sum() / x.size

    value, gradients = jax.value_and_grad(loss)(weights)
    updates, moments = OPTIMIZER.update(gradients, moments)
    weights = optax.apply_updates(weights, updates)
    return (weights, optax.incremental_update(weights, ema, 1e-4), moments), value


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def sample(heads: int, dtype: Any, shape: tuple[int, int], weights: Weights, key: PRNGKeyArray, steps: Array) -> Array:
    """Tweedie steps, the last of which leaves no mask."""
    mask = len(weights["output"]["bias"]) - 1

    def step(done: Array, z: Array) -> Array:
        noise, earlier = (jnp.full(shape[0], total_noise(left / steps)) for left in (steps - done, steps - done - 1))
        score = jnp.exp(log_scores(network(weights, z, noise, heads, dtype), noise, "time_in" not in weights))
        jumps = jnp.expm1(noise - earlier)[:, None, None] * score
        stay = jnp.maximum(1 - jumps.sum(-1, keepdims=True), 0) * (done < steps - 1)
        drawn = jax.random.categorical(jax.random.fold_in(key, done), jnp.log(jnp.concatenate([jumps, stay], -1)))
        return jnp.where(z == mask, drawn, z)

    return jax.lax.fori_loop(0, steps, step, jnp.full(shape, mask))
