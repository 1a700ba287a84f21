"""Random draws: from long categorical rows, and of stratified noise levels."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jsedd.diffusion.numerics import entry, is_state
from jsedd.errors import InputError

# What a draw gives for a row that is not a distribution: NaN, infinite or all zero.
FAILED = -1


def row_keys(key: PRNGKeyArray, batch: int) -> PRNGKeyArray:
    """One key a sequence. Keys that already come one a sequence are kept."""
    if not jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
        key = jax.random.wrap_key_data(key)
    return key if key.ndim else jax.random.split(key, batch)


def stratified(key: PRNGKeyArray, count: int) -> Float[Array, " count"]:
    """Levels that are each uniform on [0, 1], with exactly one in every interval of width 1 / count.

    For an even count, neighbours are u and 1 − u. Every device's share of a batch then has the same mean level, and
    so about as many masked positions to project.
    """
    order_key, jitter_key, side_key = jax.random.split(key, 3)
    if count % 2:
        return (jax.random.permutation(order_key, count) + jax.random.uniform(jitter_key, (count,))) / count
    low = (jax.random.permutation(order_key, count // 2) + jax.random.uniform(jitter_key, (count // 2,))) / count
    first = jnp.where(jax.random.bernoulli(side_key, shape=low.shape), low, 1 - low)
    return jnp.stack([first, 1 - first], -1).ravel()


def focused(levels: Float[Array, " count"], share: float) -> Float[Array, " count"]:
    """Uniform levels, with that `share` of their mass moved to a hump around 0.4: the density is Beta(3, 4).

    At low noise a few tokens carry a sequence's whole weight, and at high noise there is little to learn. Training
    on these levels weighs the bound's terms anew, which leaves the best network for each level as it is.
    """
    grid = np.linspace(0, 1, 257)
    hump = grid**3 * (20 - 45 * grid + 36 * grid**2 - 10 * grid**3)
    return jnp.interp(levels, share * hump + (1 - share) * grid, grid) if share else levels


def categorical(
    key: PRNGKeyArray, weights: Float[Array, "*rows states"], shape: tuple[int, ...] | None = None
) -> Int[Array, "*rows"]:
    """Draw from each row of non-negative weights, or `shape` times from a single row, by inverting the CDF.

    It picks a block of about √n states, then a state in it. Two short sums lose none of a long tail in float32.
    """
    if shape is not None:
        keys = jax.random.split(key, math.prod(shape))
        return jax.vmap(lambda key: categorical(key, weights))(keys).reshape(shape)
    *rows, states = weights.shape
    width = math.isqrt(states - 1) + 1
    blocks = jnp.pad(weights, [(0, 0)] * len(rows) + [(0, -states % width)]).reshape(*rows, -1, width)
    outer, inner = jax.random.uniform(key, (2, *rows))
    masses = blocks.sum(-1)
    block = _invert(masses, outer)
    chosen = jnp.take_along_axis(blocks, block[..., None, None], -2)[..., 0, :]
    total = masses.sum(-1)
    return jnp.where(jnp.isfinite(total) & (total > 0), block * width + _invert(chosen, inner), FAILED)


def _invert(weights: Array, uniform: Array) -> Array:
    cumulative = jnp.cumsum(weights, -1)
    before = cumulative - weights
    # The last state with weight that starts at or before the target: rounding cannot pick one without weight.
    reached = (weights > 0) & (before <= uniform[..., None] * cumulative[..., -1:])
    index = jax.lax.broadcasted_iota(jnp.int32, weights.shape, weights.ndim - 1)
    return jnp.maximum(jnp.where(reached, index, 0).max(-1), jnp.argmax(weights > 0, -1).astype(jnp.int32))


@dataclass(frozen=True)
class Draw:
    """How a position's next state is drawn from a step's probabilities. The defaults draw from them exactly.

    `temperature`, `top_k` (0 is off) and `top_p` sharpen where a token jumps to, not whether it jumps.
    `gumbel32` is the SEDD authors' float32 Gumbel argmax, whose cut tail acts as a lower temperature.
    """

    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    gumbel32: bool = False

    def __post_init__(self) -> None:
        if not (0 <= self.temperature < math.inf and self.top_k >= 0 and 0 < self.top_p <= 1):
            raise InputError(f"cannot sample with {self}: it needs temperature >= 0, top_k >= 0 and 0 < top_p <= 1")

    def sharpen(self, weights: Float[Array, " states"]) -> Float[Array, " states"]:
        """Reshape the weights, keeping their sum."""
        if (self.temperature, self.top_k, self.top_p) == (1, 0, 1):
            return weights
        total, kept = weights.sum(), weights
        if self.temperature == 0:
            kept = jax.nn.one_hot(jnp.argmax(weights), weights.size)
        elif self.temperature != 1:
            kept = (weights / weights.max()) ** (1 / self.temperature)
        if self.top_k or self.top_p < 1:
            best, ids = jax.lax.top_k(kept, min(self.top_k or kept.size, kept.size))
            if self.top_p < 1:
                best = jnp.where(jnp.cumsum(best) - best < self.top_p * best.sum(), best, 0)
            kept = jnp.zeros_like(kept).at[ids].set(best)
        return jnp.where(total == 0, 0, total * kept / kept.sum())

    def __call__(self, key: PRNGKeyArray, step: Float[Array, " states"], current: Int[Array, ""]) -> Int[Array, ""]:
        """Clip `step` at zero, normalise it and draw: first whether to leave `current`, then where to."""
        step = jnp.maximum(step, 0)
        here = is_state(current, step.size)
        stay, jumps = entry(step, current), self.sharpen(jnp.where(here, 0, step))
        leave = jumps.sum()
        if self.gumbel32:
            uniform = (jax.random.bits(key, step.shape, jnp.uint32) >> 8).astype(jnp.float32) / 2**24
            drawn = jnp.argmax(jnp.where(here, stay, jumps) / (1e-10 - jnp.log(uniform + 1e-10))).astype(jnp.int32)
        else:
            jump_key, target_key = jax.random.split(key)
            jump = jax.random.uniform(jump_key) * (stay + leave) < leave
            drawn = jnp.where(jump, categorical(target_key, jumps), current)
        return jnp.where(jnp.isfinite(stay + leave) & (stay + leave > 0), drawn, FAILED)
