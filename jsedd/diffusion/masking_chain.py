"""The finite masking chain. It is written in α, not σ̄, so both of its ends are exact."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jsedd.diffusion.numerics import entry, is_known, is_state, per_row
from jsedd.diffusion.process import Ids, PerToken, Rows
from jsedd.diffusion.schedules import Schedule, Time
from jsedd.errors import InputError

Step = Int[ArrayLike, "*#tokens"]

# A network's time input must be finite. This α is zero next to 1 in float32.
_LEAST_ALPHA = 1e-8


class MaskingChain:
    """N steps on a grid 1 = α_0 > α_1 > … > α_N = 0. A token is still clean after step t with probability α_t.

    The mask is state `vocab_size`. Steps are integers: scalars, one a sequence, or one a token. Where there is no
    answer (a step outside the grid, s ≥ t, a z_t that x cannot lead to), a method raises `InputError`; under `jit`
    or `vmap`, where it cannot, that position's row is NaN. (`corrupt` returns ids, so there t must be a valid step.)

    >>> chain = MaskingChain([1, 2 / 3, 1 / 3, 0], vocab_size=2)
    >>> chain.posterior(jnp.array([0, 1]), jnp.array([2, 1]), s=1, t=2).tolist()
    [[0.5, 0.0, 0.5], [0.0, 1.0, 0.0]]
    """

    def __init__(self, alphas: Float[ArrayLike, " steps+1"] | Sequence[float], vocab_size: int) -> None:
        if vocab_size < 1:
            raise InputError(f"a masking chain needs at least one token, not vocab_size={vocab_size}")
        self.alphas = _checked(alphas) if is_known(alphas) else jnp.asarray(alphas)
        self.vocab_size = vocab_size
        self.steps = len(self.alphas) - 1

    @classmethod
    def from_schedule(cls, schedule: Schedule, steps: int, vocab_size: int) -> "MaskingChain":
        """A schedule's α at equal steps of time, stretched to reach 1 and 0."""
        if steps < 1:
            raise InputError(f"a masking chain needs at least one step, not {steps}")
        with jax.enable_x64(), jax.ensure_compile_time_eval():
            alphas = np.exp(-np.asarray(schedule.total_noise(np.linspace(0, 1, steps + 1))))
        return cls((alphas - alphas[-1]) / (alphas[0] - alphas[-1]), vocab_size)

    def marginal(self, x: Ids, t: Step) -> Rows:
        """q(z_t | x)."""
        x, t = jnp.asarray(x), _per_token(t, x)
        known = self._check_ids(x, self.vocab_size - 1)
        known &= _require((t >= 0) & (t <= self.steps), f"t must be a step from 0 to {self.steps}")
        return self._mix(self._one_hot(x), self._alpha(t), self._masked(t), known)

    def transition(self, z_s: Ids, s: Step, t: Step) -> Rows:
        """q(z_t | z_s). With s = t − 1 it is one forward step."""
        z_s, s, t = jnp.asarray(z_s), _per_token(s, z_s), _per_token(t, z_s)
        known = self._ordered(s, t) & self._check_ids(z_s, self.vocab_size)
        alpha_s = self._alpha(s)
        return self._mix(self._one_hot(z_s), self._alpha(t) / alpha_s, self._drop(s, t) / alpha_s, known)

    def corrupt(self, key: PRNGKeyArray, x: Ids, t: Step) -> Ids:
        """Draw z_t given x."""
        x, t = jnp.asarray(x), _per_token(t, x)
        _require((t >= 0) & (t <= self.steps), f"t must be a step from 0 to {self.steps}")
        return jnp.where(jax.random.uniform(key, x.shape) < self._masked(t), self.vocab_size, x)

    def path_log_probability(self, path: Int[Array, "steps+1 *batch length"]) -> Float[Array, "*batch"]:
        """log q(z_1, …, z_N | z_0) of a path z_0 = x, …, z_N; −inf for a path that cannot happen."""
        path = jnp.asarray(path)
        if len(path) != self.steps + 1:
            raise InputError(f"a path of this chain has {self.steps + 1} states, z_0 to z_N, not {len(path)}")
        s = jnp.arange(self.steps).reshape(-1, *[1] * (path.ndim - 1))
        return jnp.log(entry(self.transition(path[:-1], s, s + 1), path[1:])).sum((0, -1))

    def reveal_probability(self, s: Step, t: Step) -> Float[Array, "*tokens"]:
        """c = (α_s − α_t) / (1 − α_t): the chance that a token masked at step t was still clean at step s."""
        s, t = jnp.asarray(s), jnp.asarray(t)
        return jnp.where(self._ordered(s, t), self._drop(s, t) / self._masked(t), jnp.nan)

    def posterior(self, x: Ids, z_t: Ids, s: Step, t: Step) -> Rows:
        """q(z_s | z_t, x), for 0 ≤ s < t ≤ N."""
        x, z_t = jnp.broadcast_arrays(jnp.asarray(x), jnp.asarray(z_t))
        in_range = self._check_ids(x, self.vocab_size - 1)
        agrees = _require((z_t == self.vocab_size) | (z_t == x), "z_t has a clean token that differs from x")
        rows = self.reverse_step(jax.nn.one_hot(x, self.vocab_size), z_t, s, t)
        return jnp.where((in_range & agrees)[..., None], rows, jnp.nan)

    def reverse_step(self, denoiser: Float[Array, "*tokens vocab"], z_t: Ids, s: Step, t: Step) -> Rows:
        """The posterior, with a denoiser's probabilities p(x | z_t) in place of x."""
        z_t, s, t = jnp.asarray(z_t), _per_token(s, z_t), _per_token(t, z_t)
        masked = z_t == self.vocab_size
        known = self._ordered(s, t) & self._check_ids(z_t, self.vocab_size)
        known &= _require(masked | (t < self.steps), "z_t has a clean token at the last step, where all are masked")
        guess = jnp.pad(denoiser, [(0, 0)] * z_t.ndim + [(0, 1)])
        reveal = jnp.where(masked, self.reveal_probability(s, t), 1)
        stay = jnp.where(masked, self._masked(s) / self._masked(t), 0)
        return self._mix(jnp.where(masked[..., None], guess, self._one_hot(z_t)), reveal, stay, known)

    def step_loss(self, log_denoiser: Float[Array, "*tokens vocab"], x: Ids, z_t: Ids, t: Step) -> PerToken:
        """The KL divergence of reverse step t: c · −log p(x | z_t) where masked.

        Its expectation, summed over positions and over t = 1 … N, is the N-step bound on −log p(x).
        """
        t = _per_token(t, z_t)
        return jnp.where(z_t == self.vocab_size, -self.reveal_probability(t - 1, t) * entry(log_denoiser, x), 0)

    # The chain is also a `Schedule`, with α linear between steps: N ancestral steps on it walk the grid itself.

    def total_noise(self, t: Time) -> Float[Array, "*batch"]:
        times = jnp.linspace(0, 1, self.steps + 1)
        alpha, masked = (jnp.interp(t, times, jnp.asarray(grid, float)) for grid in (self.alphas, 1 - self.alphas))
        return jnp.where(
            masked < 0.5, -jnp.log1p(-jnp.minimum(masked, 0.5)), -jnp.log(jnp.maximum(alpha, _LEAST_ALPHA))
        )

    def rate(self, t: Time) -> Float[Array, "*batch"]:
        step = jnp.clip(jnp.ceil(jnp.asarray(t) * self.steps - 1e-3), 1, self.steps).astype(int)
        return self.steps * self._drop(step - 1, step) * jnp.exp(self.total_noise(t))

    def _alpha(self, t: Array) -> Array:
        return jnp.asarray(self.alphas, float)[t]

    def _masked(self, t: Array) -> Array:
        return jnp.asarray(1 - self.alphas)[t]  # Subtracted in float64, for an α that rounds to 1 in float32.

    def _drop(self, s: Array, t: Array) -> Array:
        """α_s − α_t, from whichever of α and 1 − α is small and so has the digits."""
        return jnp.where(self._alpha(t) > 0.5, self._masked(t) - self._masked(s), self._alpha(s) - self._alpha(t))

    def _one_hot(self, ids: Ids) -> Rows:
        return jax.nn.one_hot(ids, self.vocab_size + 1)

    def _mix(self, rows: Rows, keep: Array, mask: Array, known: Array) -> Rows:
        the_mask = is_state(jnp.full(rows.shape[:-1], self.vocab_size), self.vocab_size + 1)
        return jnp.where(per_row(known), per_row(keep) * rows + per_row(mask) * the_mask, jnp.nan)

    def _ordered(self, s: Array, t: Array) -> Array:
        return _require((s >= 0) & (s < t) & (t <= self.steps), f"the steps must satisfy 0 <= s < t <= {self.steps}")

    def _check_ids(self, ids: Ids, largest: int) -> Array:
        return _require((ids >= 0) & (ids <= largest), f"token ids must lie between 0 and {largest}")


def _per_token(step: Step, ids: Ids) -> Array:
    """Line steps up with the leading axes of `ids`."""
    step = jnp.asarray(step)
    if not jnp.issubdtype(step.dtype, jnp.integer):
        raise InputError(f"a masking chain's steps are integers, not {step.dtype}: pass an index into its grid")
    return step.reshape(step.shape + (1,) * (np.ndim(ids) - step.ndim)) if step.ndim else step


def _require(holds: Array, otherwise: str) -> Array:
    if is_known(holds) and not np.all(holds):
        raise InputError(f"the masking chain has no such distribution: {otherwise}")
    return holds


def _checked(alphas: ArrayLike | Sequence[float]) -> np.ndarray:
    try:
        grid = np.array(alphas, np.float64)
    except (TypeError, ValueError):
        grid = np.zeros(0)
    if grid.ndim != 1 or grid.size < 2 or grid[0] != 1 or grid[-1] != 0:
        raise InputError("the grid of alphas must be a list that starts at exactly 1 and ends at exactly 0")
    flat = np.flatnonzero(~(np.diff(grid) < 0))
    if flat.size:
        step = flat[0] + 1
        raise InputError(
            f"the grid of alphas must strictly decrease: step {step} goes {grid[step - 1]} to {grid[step]}"
        )
    return grid
