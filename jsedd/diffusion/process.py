"""What follows from a rate matrix Q, for any forward process.

Q(y, x) is the rate from x to y, and the kernel after total noise σ̄ is P(y|x) = exp(σ̄Q)(y, x). A process says how
to multiply by that kernel; everything here is written with those products, so no n × n matrix is needed.

Shapes: `x` (clean) and `z` (noisy) hold token ids in any shape; a "row" adds a last axis over the states; `noise`
is σ̄, a scalar or an array that broadcasts against the ids, such as [batch, 1] for [batch, length].
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from jsedd.diffusion.draws import categorical
from jsedd.diffusion.numerics import divide, entry, is_state, log, per_row, relative_entropy
from jsedd.diffusion.schedules import Geometric, Schedule

Ids = Int[Array, "*tokens"]
Noise = Float[ArrayLike, "*#tokens"]
Rows = Float[Array, "*tokens states"]
PerToken = Float[Array, "*tokens"]
Divergence = Callable[[Array, Array], Array]


def entropy_divergence(log_score: Array, ratio: Array) -> Array:
    """ℓ(s; r) = s − r + r log(r/s), which is s at r = 0. Near s = r it is r(e^d − 1 − d) with d = log(s/r).

    >>> round(float(entropy_divergence(jnp.log(2.0), 1.0)), 4)  # 1 − log 2
    0.3069
    """
    gap = log_score - log(ratio)
    near = jnp.abs(gap) < 1
    small = jnp.where(near, gap, 0)
    return jnp.where(near, ratio * (jnp.expm1(small) - small), jnp.exp(log_score) - ratio * (1 + gap))


def squared_divergence(log_score: Array, ratio: Array) -> Array:
    """(s − r)²/2: concrete score matching, the paper's ablation."""
    return (jnp.exp(log_score) - ratio) ** 2 / 2


class Process(ABC):
    """A continuous-time Markov chain that corrupts each position independently."""

    vocab_size: int
    default_schedule: ClassVar[Schedule] = Geometric()
    # Whether a token is either untouched or masked. Then scores factor into time and a time-free denoiser.
    masks: ClassVar[bool] = False

    @property
    def num_states(self) -> int:
        return self.vocab_size

    @abstractmethod
    def stationary(self) -> Float[Array, " states"]:
        """π, with Qπ = 0: where sampling starts."""

    @abstractmethod
    def rates_into(self, z: Ids) -> Rows:
        """Q(z, y) for every y ≠ z. The entry at z itself is never read."""

    @abstractmethod
    def propagate(self, rows: Rows, noise: Noise) -> Rows:
        """exp(σ̄Q) · rows."""

    @abstractmethod
    def likelihood(self, z: Ids, noise: Noise) -> Rows:
        """P(z|y) for every y."""

    @abstractmethod
    def rewind(self, log_score: Rows, noise: Noise) -> Rows:
        """exp(−σ̄Q) · exp(log_score)."""

    def transition(self, x: Ids, noise: Noise) -> Rows:
        """The forward kernel: P(y|x) for every y."""
        return self.propagate(jax.nn.one_hot(x, self.num_states), noise)

    def corrupt(self, key: PRNGKeyArray, x: Ids, noise: Noise) -> Ids:
        """Draw z from the forward kernel."""
        return categorical(key, self.transition(x, noise))

    def draw_stationary(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Ids:
        return categorical(key, self.stationary(), shape)

    def can_move(self, z: Ids) -> Bool[Array, "*tokens"]:
        """Where the reverse process can still change z. Only these positions have a loss."""
        return jnp.ones_like(z, bool)

    def posterior(self, x: Ids, z_t: Ids, noise_s: Noise, noise_t: Noise) -> Rows:
        """q(z_s | z_t, x) = P(z_t|z_s) P(z_s|x) / P(z_t|x). A row is all zero if x cannot lead to z_t."""
        return self.reverse_step(jax.nn.one_hot(x, self.vocab_size), z_t, noise_s, noise_t)

    def reverse_step(self, denoiser: Rows, z_t: Ids, noise_s: Noise, noise_t: Noise) -> Rows:
        """Σ_x p(x | z_t) q(z_s | z_t, x), from a denoiser's probabilities."""
        earlier = self.propagate(self._without_evidence(denoiser, z_t, noise_t), noise_s)
        return self.likelihood(z_t, jnp.asarray(noise_t) - noise_s) * earlier

    def step_divergence(self, log_denoiser: Rows, x: Ids, z_t: Ids, noise_s: Noise, noise_t: Noise) -> PerToken:
        """The KL divergence from the posterior to the denoiser's reverse step."""
        step = self.reverse_step(jnp.exp(log_denoiser), z_t, noise_s, noise_t)
        return relative_entropy(self.posterior(x, z_t, noise_s, noise_t), step)

    def log_score_from_denoiser(self, log_denoiser: Rows, z: Ids, noise: Noise) -> Rows:
        """s(y) = Σ_x p(x|z) P(y|x) / P(z|x), from log p to log s."""
        log_score = log(self.propagate(self._without_evidence(jnp.exp(log_denoiser), z, noise), noise))
        return jnp.where(is_state(z, self.num_states), 0, log_score)

    def log_denoiser_from_score(self, log_score: Rows, z: Ids, noise: Noise) -> Rows:
        """p(x|z) = P(z|x) · [exp(−σ̄Q) s](x), from log s to log p; clipped at zero and normalised."""
        weights = jnp.maximum(self.rewind(log_score, noise) * self.likelihood(z, noise), 0)
        return log(weights / weights.sum(-1, keepdims=True))

    def flat_log_score(self, z: Ids, noise: Noise) -> Rows:
        """The log-score of data in which every token is equally likely."""
        marginal = log(self.propagate(jnp.ones((*z.shape, self.num_states)), noise))
        return marginal - entry(marginal, z)[..., None]

    def flat_log_denoiser(self, z: Ids, noise: Noise) -> Rows:
        """The log-denoiser of data in which every token is equally likely, up to a constant."""
        return log(self.likelihood(z, noise))

    def score_divergence(self, divergence: Divergence, log_score: Rows, x: Ids, z: Ids, noise: Noise) -> PerToken:
        """Σ_{y ≠ z} Q(z, y) · divergence(s(y); P(y|x) / P(z|x)). No term is negative, so none cancels another."""
        kernel = self.transition(x, noise)
        terms = self.rates_into(z) * divergence(log_score, divide(kernel, entry(kernel, z)[..., None]))
        return jnp.where(is_state(z, self.num_states), 0, terms).sum(-1)

    def score_entropy(self, log_score: Rows, x: Ids, z: Ids, noise: Noise) -> PerToken:
        """Denoising score entropy, constant included, not yet weighted by the rate σ(t)."""
        return self.score_divergence(entropy_divergence, log_score, x, z, noise)

    def prior_divergence(self, x: Ids, noise: Float[ArrayLike, ""]) -> PerToken:
        """KL(P(·|x) ‖ base): the price of starting the reverse process without knowing x."""
        kernel = self.transition(x, noise)
        return relative_entropy(kernel, jnp.broadcast_to(self.stationary(), kernel.shape))

    def _without_evidence(self, denoiser: Rows, z: Ids, noise: Noise) -> Rows:
        """p(x|z) / P(z|x), over all states."""
        padding = [(0, 0)] * z.ndim + [(0, self.num_states - self.vocab_size)]
        return divide(jnp.pad(denoiser, padding), self.likelihood(z, noise))


class Resampling(Process):
    """Q = π1ᵀ − I: at rate one, a token is replaced by a draw from π. So P(y|x) = α δ(y, x) + (1 − α) π(y)."""

    def _stationary_like(self, z: Array) -> Rows:
        return jnp.broadcast_to(self.stationary(), (*z.shape, self.num_states))

    def rates_into(self, z: Ids) -> Rows:
        return jnp.broadcast_to(self.stationary()[z][..., None], (*z.shape, self.num_states))

    def propagate(self, rows: Rows, noise: Noise) -> Rows:
        noise, total = per_row(noise), rows.sum(-1)
        return jnp.exp(-noise) * rows - jnp.expm1(-noise) * total[..., None] * self._stationary_like(total)

    def transition(self, x: Ids, noise: Noise) -> Rows:
        noise = per_row(noise)
        return jnp.exp(-noise) * is_state(x, self.num_states) - jnp.expm1(-noise) * self._stationary_like(x)

    def likelihood(self, z: Ids, noise: Noise) -> Rows:
        noise = per_row(noise)
        return jnp.exp(-noise) * is_state(z, self.num_states) - jnp.expm1(-noise) * self.rates_into(z)

    def rewind(self, log_score: Rows, noise: Noise) -> Rows:
        score = jnp.exp(log_score)
        total = score.sum(-1)
        # The difference's rounding error grows with it and can leave no positive entry, so stop at a hundredth.
        growth = jnp.minimum(jnp.expm1(per_row(noise)), 0.01 / jnp.finfo(score.dtype).eps)
        return score + growth * (score - total[..., None] * self._stationary_like(total))

    def corrupt(self, key: PRNGKeyArray, x: Ids, noise: Noise) -> Ids:
        touch_key, draw_key = jax.random.split(key)
        touched = jax.random.uniform(touch_key, x.shape) < -jnp.expm1(-jnp.asarray(noise))
        return jnp.where(touched, self.draw_stationary(draw_key, x.shape), x)

    def prior_divergence(self, x: Ids, noise: Float[ArrayLike, ""]) -> PerToken:
        alpha, own = jnp.exp(-jnp.asarray(noise)), self.stationary()[x]
        excess = alpha * (1 - own)
        return (own + excess) * jnp.log1p(excess / own) + (1 - own) * jax.scipy.special.xlog1py(1 - alpha, -alpha)
