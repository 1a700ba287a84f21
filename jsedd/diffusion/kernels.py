"""The forward processes. To add one, subclass `Process` or `Resampling` and enter it in `KERNELS`."""

import math
from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from jsedd.diffusion.numerics import entry, is_state, log, per_row
from jsedd.diffusion.process import Ids, Noise, PerToken, Process, Resampling, Rows
from jsedd.diffusion.rate_matrix import RateMatrix
from jsedd.diffusion.schedules import LogLinear, Schedule
from jsedd.errors import InputError


@dataclass(frozen=True)
class Absorb(Resampling):
    """Tokens turn into the mask, state `vocab_size`, and stay there.

    >>> Absorb(2).transition(jnp.array(0), math.log(4)).round(2).tolist()
    [0.25, 0.0, 0.75]
    """

    vocab_size: int
    default_schedule: ClassVar[Schedule] = LogLinear()
    masks: ClassVar[bool] = True

    @property
    def num_states(self) -> int:
        return self.vocab_size + 1

    def stationary(self) -> Float[Array, " states"]:
        return jax.nn.one_hot(self.vocab_size, self.num_states)

    def draw_stationary(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Ids:
        return jnp.full(shape, self.vocab_size, jnp.int32)

    def can_move(self, z: Ids) -> Bool[Array, "*tokens"]:
        return z == self.vocab_size

    def rewind(self, log_score: Rows, noise: Noise) -> Rows:
        tokens = jnp.exp(log_score[..., :-1])
        excess = jnp.concatenate([tokens, -tokens.sum(-1, keepdims=True)], -1)
        return jnp.exp(log_score) + jnp.expm1(per_row(noise)) * excess

    def log_score_from_denoiser(self, log_denoiser: Rows, z: Ids, noise: Noise) -> Rows:
        """s = r · p, with r = α / (1 − α). An unmasked position has rate zero, so its row is never used."""
        log_odds = jnp.broadcast_to(per_row(_log_odds(noise)), (*z.shape, 1))
        log_score = jnp.concatenate([log_denoiser + log_odds, -log_odds], -1)
        return jnp.where(is_state(z, self.num_states), 0, log_score)

    def log_denoiser_from_score(self, log_score: Rows, z: Ids, noise: Noise) -> Rows:
        certain = jnp.where(is_state(z, self.vocab_size), 0, -jnp.inf)
        return jnp.where(self.can_move(z)[..., None], jax.nn.log_softmax(log_score[..., :-1]), certain)

    def flat_log_score(self, z: Ids, noise: Noise) -> Rows:
        return jnp.broadcast_to(per_row(_log_odds(noise)) - math.log(self.vocab_size), (*z.shape, self.num_states))

    def flat_log_denoiser(self, z: Ids, noise: Noise) -> Rows:
        return jnp.zeros((*z.shape, self.vocab_size))

    def score_entropy(self, log_score: Rows, x: Ids, z: Ids, noise: Noise) -> PerToken:
        """With the row written as r · u · p and p normalised, this is r [−log p(x) + (u − 1 − log u)]."""
        log_total = jax.nn.logsumexp(log_score[..., :-1], -1)
        log_u = log_total - _log_odds(noise)
        bracket = log_total - entry(log_score, x) + jnp.expm1(log_u) - log_u
        return jnp.where(self.can_move(z), bracket / jnp.expm1(noise), 0)

    def prior_divergence(self, x: Ids, noise: Float[ArrayLike, ""]) -> PerToken:
        """An all-mask base would make this infinite, so the base spreads the mass α evenly over the tokens."""
        return jnp.broadcast_to(jnp.exp(-jnp.asarray(noise)) * math.log(self.vocab_size), x.shape)


def _log_odds(noise: Noise) -> Array:
    """log r = log(α / (1 − α))."""
    return -jnp.log(jnp.expm1(noise))


@dataclass(frozen=True)
class Uniform(Resampling):
    """Tokens turn into any token with equal chance."""

    vocab_size: int

    def stationary(self) -> Float[Array, " states"]:
        return jnp.full(self.vocab_size, 1 / self.vocab_size)

    def draw_stationary(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Ids:
        return jax.random.randint(key, shape, 0, self.vocab_size, jnp.int32)

    def flat_log_score(self, z: Ids, noise: Noise) -> Rows:
        return jnp.zeros((*z.shape, self.vocab_size))

    def log_score_from_denoiser(self, log_denoiser: Rows, z: Ids, noise: Noise) -> Rows:
        # At high noise, all that the denoiser knows is in s − 1, which s itself would round away.
        weights = self._without_evidence(jnp.exp(log_denoiser), z, noise)
        above_one = jnp.exp(-per_row(noise)) * (weights - entry(weights, z)[..., None])
        near = jnp.abs(above_one) < 0.5
        return jnp.where(near, jnp.log1p(jnp.where(near, above_one, 0)), log(self.propagate(weights, noise)))

    def rewind(self, log_score: Rows, noise: Noise) -> Rows:
        # At high noise every score is 1 to float32's precision; their logarithms still differ.
        above_one = jnp.expm1(log_score)
        return jnp.exp(log_score) + jnp.expm1(per_row(noise)) * (above_one - above_one.mean(-1, keepdims=True))


@dataclass(frozen=True, eq=False)
class Toward(Resampling):
    """Tokens turn into a draw from given positive `weights`, such as the corpus's token counts."""

    weights: Float[ArrayLike, " vocab"]

    def __post_init__(self) -> None:
        weights = np.asarray(self.weights, np.float64)
        if weights.ndim != 1 or not weights.size or not np.all(np.isfinite(weights) & (weights > 0)):
            raise InputError("the noise distribution needs one positive, finite weight a token: add 1 to raw counts")
        object.__setattr__(self, "weights", weights)
        object.__setattr__(self, "vocab_size", weights.size)

    def stationary(self) -> Float[Array, " states"]:
        return jnp.asarray(self.weights / np.sum(self.weights))


KERNELS: dict[str, type[Process]] = {"absorb": Absorb, "uniform": Uniform, "unigram": Toward, "matrix": RateMatrix}
