"""Objectives. Each corrupts one sequence at a given level, and scores the network's rows token by token.

With the level uniform on [0, 1], the expected sum over a sequence's tokens is the objective's value for it.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from jsedd.diffusion.draws import row_keys
from jsedd.diffusion.masking_chain import MaskingChain
from jsedd.diffusion.numerics import entry
from jsedd.diffusion.outputs import Diffusion
from jsedd.diffusion.process import Ids, PerToken, Rows, squared_divergence
from jsedd.diffusion.rows import Network, factored, map_rows, sum_rows
from jsedd.errors import InputError

T_MIN = 1e-3
# The share of the uniform distribution in the last denoising step. A clipped entry would otherwise cost infinity.
UNIFORM_SHARE = 1e-5

Scored = Bool[Array, "*tokens"]
Level = Float[Array, ""]


class Corrupted(NamedTuple):
    """One draw of noise. Every field has one entry a token."""

    z: Ids
    noise: PerToken
    weight: PerToken  # What the loss is multiplied by, to stand for all levels.
    step: Int[Array, "*tokens"]  # The step, in discrete time.


def _corrupted(z: Ids, noise: ArrayLike, weight: ArrayLike, step: ArrayLike = 0) -> Corrupted:
    return Corrupted(*jnp.broadcast_arrays(z, noise, weight, step))


@dataclass(frozen=True)
class Objective(ABC):
    diffusion: Diffusion
    exact: ClassVar[bool] = False  # Whether the bound is the likelihood itself, and takes no draws.

    @abstractmethod
    def corrupt(self, key: PRNGKeyArray, level: Level, x: Ids, scored: Scored) -> Corrupted:
        """Corrupt one sequence. The caller restores the positions that are not scored."""

    @abstractmethod
    def token_loss(self, rows: Rows, x: Ids, corrupted: Corrupted) -> PerToken:
        """The loss before `corrupted.weight`, at positions that can move."""

    def has_loss(self, z: Ids) -> Scored:
        return self.diffusion.process.can_move(z)

    def bound_terms(self) -> dict[str, "Objective"]:
        """The terms of the bound on −log p(x) for a model trained so, apart from the prior's."""
        if not self.diffusion.timed:
            return {"diffusion": CountedMasks(self.diffusion)}
        return {"diffusion": ScoreEntropy(self.diffusion), "reconstruction": Reconstruction(self.diffusion)}

    def prior_loss(self, x: Ids) -> PerToken:
        """The bound's prior term, exactly."""
        if not self.diffusion.timed:
            return jnp.zeros(x.shape)
        return self.diffusion.process.prior_divergence(x, self.diffusion.schedule.total_noise(1.0))


@dataclass(frozen=True)
class ScoreEntropy(Objective):
    """The paper's loss: ∫ σ(t) · score entropy dt, over [T_MIN, 1]."""

    def corrupt(self, key: PRNGKeyArray, level: Level, x: Ids, scored: Scored) -> Corrupted:
        t = T_MIN + (1 - T_MIN) * level
        noise = self.diffusion.schedule.total_noise(t)
        z = self.diffusion.process.corrupt(key, x, noise)
        return _corrupted(z, noise, (1 - T_MIN) * self.diffusion.schedule.rate(t))

    def token_loss(self, rows: Rows, x: Ids, corrupted: Corrupted) -> PerToken:
        z, noise = corrupted.z, corrupted.noise
        return self.diffusion.process.score_entropy(self.diffusion.log_score(rows, z, noise), x, z, noise)


@dataclass(frozen=True)
class SquaredError(ScoreEntropy):
    """The paper's ablation: squared error in place of score entropy, with the same weights. It bounds nothing."""

    def token_loss(self, rows: Rows, x: Ids, corrupted: Corrupted) -> PerToken:
        z, noise = corrupted.z, corrupted.noise
        log_score = self.diffusion.log_score(rows, z, noise)
        return self.diffusion.process.score_divergence(squared_divergence, log_score, x, z, noise)


@dataclass(frozen=True)
class CountedMasks(Objective):
    """Absorbing score entropy over all noise levels, by masking exactly k of the m scored positions.

    With k uniform on 1 … m the weight is m / k: bounded, unlike 1 / t, and free of the schedule.
    """

    def __post_init__(self) -> None:
        if not self.diffusion.process.masks:
            raise InputError("counting masks needs the absorbing process: use the score-entropy objective")

    def corrupt(self, key: PRNGKeyArray, level: Level, x: Ids, scored: Scored) -> Corrupted:
        m = jnp.maximum(scored.sum(), 1)
        k = jnp.minimum(1 + jnp.floor(level * m).astype(m.dtype), m)
        # Each position has a time at which it is masked. The k-th is the Beta(k, m − k + 1) that the network sees.
        times = jnp.where(scored, jax.random.uniform(key, x.shape, minval=1e-7), 2)
        order = jnp.argsort(times)
        z = jnp.where(jnp.argsort(order) < k, self.diffusion.process.vocab_size, x)
        return _corrupted(z, -jnp.log1p(-jnp.minimum(times[order[k - 1]], 1 - 1e-7)), m / k)

    def token_loss(self, rows: Rows, x: Ids, corrupted: Corrupted) -> PerToken:
        z, noise = corrupted.z, corrupted.noise
        if self.diffusion.denoises:
            return -entry(self.diffusion.log_denoiser(rows, z, noise), x)
        log_score = self.diffusion.log_score(rows, z, noise)
        return jnp.expm1(noise) * self.diffusion.process.score_entropy(log_score, x, z, noise)


@dataclass(frozen=True)
class Reconstruction(Objective):
    """−log p(x | z at time t) under the last denoising step."""

    t: float = T_MIN

    def corrupt(self, key: PRNGKeyArray, level: Level, x: Ids, scored: Scored) -> Corrupted:
        noise = self.diffusion.schedule.total_noise(self.t)
        return _corrupted(self.diffusion.process.corrupt(key, x, noise), noise, 1.0)

    def token_loss(self, rows: Rows, x: Ids, corrupted: Corrupted) -> PerToken:
        right = jnp.exp(entry(self.diffusion.log_denoiser(rows, corrupted.z, corrupted.noise), x))
        return -jnp.log((1 - UNIFORM_SHARE) * right + UNIFORM_SHARE / self.diffusion.process.vocab_size)


def _step_at(level: Level, steps: int) -> Int[Array, ""]:
    return jnp.minimum(1 + jnp.floor(level * steps).astype(jnp.int32), steps)


@dataclass(frozen=True)
class ChainBound(Objective):
    """The N-step bound of the `MaskingChain` that is the diffusion's schedule. It has no end terms."""

    def __post_init__(self) -> None:
        if not (self.diffusion.process.masks and self.diffusion.denoises):
            raise InputError("the masking chain needs diffusion.kernel=absorb and model.output=denoiser")
        if not isinstance(self.diffusion.schedule, MaskingChain):
            raise InputError("the chain's bound needs a grid: give the Diffusion a MaskingChain as its schedule")
        if self.chain.vocab_size != self.diffusion.process.vocab_size:
            raise InputError("the chain and the process disagree about the mask: give both the same vocab_size")

    @property
    def chain(self) -> MaskingChain:
        assert isinstance(self.diffusion.schedule, MaskingChain)
        return self.diffusion.schedule

    def corrupt(self, key: PRNGKeyArray, level: Level, x: Ids, scored: Scored) -> Corrupted:
        steps = self.chain.steps
        t = _step_at(level, steps)
        return _corrupted(self.chain.corrupt(key, x, t), self.chain.total_noise(t / steps), float(steps), t)

    def token_loss(self, rows: Rows, x: Ids, corrupted: Corrupted) -> PerToken:
        log_denoiser = self.diffusion.log_denoiser(rows, corrupted.z, corrupted.noise)
        return self.chain.step_loss(log_denoiser, x, corrupted.z, corrupted.step)

    def bound_terms(self) -> dict[str, Objective]:
        return {"diffusion": self}

    def prior_loss(self, x: Ids) -> PerToken:
        return jnp.zeros(x.shape)


@dataclass(frozen=True)
class D3PM(Objective):
    """The KL divergences of steps `first` … `steps`, plus `cross_entropy` times their mean −log p(x | z_t)."""

    steps: int = 1000
    cross_entropy: float = 0.0
    first: int = 1

    def __post_init__(self) -> None:
        if not self.diffusion.denoises:
            raise InputError("D3PM's objective trains a denoiser: set model.output=denoiser")
        if self.steps < 1:
            raise InputError(f"D3PM's objective needs at least one step, not {self.steps}")

    def _noise(self, step: Array) -> Array:
        return jnp.where(step == 0, 0, self.diffusion.schedule.total_noise(step / self.steps))

    def corrupt(self, key: PRNGKeyArray, level: Level, x: Ids, scored: Scored) -> Corrupted:
        t = _step_at(level, self.steps)
        z = self.diffusion.process.corrupt(key, x, self._noise(t))
        return _corrupted(z, self._noise(t), jnp.where(t < self.first, 0.0, self.steps), t)

    def token_loss(self, rows: Rows, x: Ids, corrupted: Corrupted) -> PerToken:
        z, noise = corrupted.z, corrupted.noise
        log_denoiser = self.diffusion.log_denoiser(rows, z, noise)
        divergence = self.diffusion.process.step_divergence(log_denoiser, x, z, self._noise(corrupted.step - 1), noise)
        # The weight turns one step's divergence into the sum over steps; the cross-entropy is a mean over them.
        return divergence - self.cross_entropy / self.steps * entry(log_denoiser, x)

    def bound_terms(self) -> dict[str, Objective]:
        return {
            "diffusion": replace(self, cross_entropy=0.0, first=2),
            "reconstruction": Reconstruction(self.diffusion, 1 / self.steps),
        }

    def prior_loss(self, x: Ids) -> PerToken:
        return self.diffusion.process.prior_divergence(x, self.diffusion.schedule.total_noise(1.0))


@dataclass(frozen=True)
class Autoregressive(Objective):
    """−log p(x_i | the tokens before it), the baseline. Nothing is corrupted: the network must be causal."""

    exact: ClassVar[bool] = True

    def corrupt(self, key: PRNGKeyArray, level: Level, x: Ids, scored: Scored) -> Corrupted:
        return _corrupted(x, 0.0, 1.0)

    def has_loss(self, z: Ids) -> Scored:
        return jnp.ones(z.shape, bool)

    def token_loss(self, rows: Rows, x: Ids, corrupted: Corrupted) -> PerToken:
        return -entry(self.diffusion.log_denoiser(rows, x, corrupted.noise), x)

    def bound_terms(self) -> dict[str, Objective]:
        return {"diffusion": self}


def corrupt_batch(
    key: PRNGKeyArray, levels: Float[Array, " batch"], objective: Objective, x: Ids, scored: Scored | None = None
) -> Corrupted:
    """Corrupt each sequence at its level. Positions that are not `scored` stay clean and get no weight.

    `key` may be one key a sequence, which makes a sequence's noise independent of the batch around it.
    """
    scored = jnp.ones(x.shape, bool) if scored is None else scored
    corrupted = jax.vmap(objective.corrupt)(row_keys(key, len(x)), levels, x, scored)
    z = jnp.where(scored, corrupted.z, x)
    active = scored & objective.has_loss(z)
    return corrupted._replace(z=z, weight=jnp.where(active, corrupted.weight, 0))


def token_losses(objective: Objective, network: Network, x: Ids, corrupted: Corrupted) -> PerToken:
    """The weighted loss of every token, from rows for every position: the plain twin of the two functions below."""
    rows = network(corrupted.z, corrupted.noise[:, 0])
    return jnp.where(corrupted.weight > 0, corrupted.weight * objective.token_loss(rows, x, corrupted), 0)


def sequence_losses(objective: Objective, network: Network, x: Ids, corrupted: Corrupted) -> Float[Array, " batch"]:
    """`token_losses` summed over each sequence, without ever holding all the rows. Not differentiable."""
    return map_rows(*_fused(objective, network, x, corrupted)).sum(-1)


def total_loss(objective: Objective, network: Network, x: Ids, corrupted: Corrupted) -> Float[Array, ""]:
    """`token_losses` summed over the batch, without ever holding all the rows. Differentiate this one to train."""
    return sum_rows(*_fused(objective, network, x, corrupted))


def _fused(objective: Objective, network: Network, x: Ids, corrupted: Corrupted) -> tuple:
    def read(rows: Rows, extras: tuple[Ids, Corrupted]) -> PerToken:
        return extras[1].weight * objective.token_loss(rows, *extras)

    network = factored(network)
    return read, network, network.trunk(corrupted.z, corrupted.noise[:, 0]), (x, corrupted), corrupted.weight > 0
