"""Noise schedules: the total noise σ̄(t) on t in [0, 1], and its derivative, the rate σ(t)."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jsedd.errors import InputError

Time = Float[ArrayLike, "*batch"]


class Schedule(Protocol):
    def total_noise(self, t: Time) -> Float[Array, "*batch"]:
        """σ̄(t). A token is still untouched with probability α = exp(−σ̄)."""

    def rate(self, t: Time) -> Float[Array, "*batch"]:
        """σ(t) = dσ̄/dt."""


def _check_epsilon(epsilon: float) -> None:
    if not 0 < epsilon < 0.5:
        raise InputError(f"a schedule's epsilon must lie between 0 and 0.5, not {epsilon}: try 1e-3")


@dataclass(frozen=True)
class LogLinear:
    """α = 1 − (1 − ε) t: the share of touched tokens grows linearly.

    >>> round(float(jnp.exp(-LogLinear().total_noise(0.5))), 4)
    0.5005
    """

    epsilon: float = 1e-3

    def __post_init__(self) -> None:
        _check_epsilon(self.epsilon)

    def total_noise(self, t: Time) -> Float[Array, "*batch"]:
        return -jnp.log1p(-(1 - self.epsilon) * jnp.asarray(t))

    def rate(self, t: Time) -> Float[Array, "*batch"]:
        t = jnp.asarray(t)
        return (1 - self.epsilon) / (1 - t + self.epsilon * t)


@dataclass(frozen=True)
class Geometric:
    """σ̄ = σ_min^(1 − t) · σ_max^t."""

    sigma_min: float = 1e-4
    sigma_max: float = 20.0

    def __post_init__(self) -> None:
        if not 0 < self.sigma_min < self.sigma_max < math.inf:
            raise InputError(f"geometric noise needs 0 < sigma_min < sigma_max, not {self}: try 1e-4 and 20")

    def total_noise(self, t: Time) -> Float[Array, "*batch"]:
        return self.sigma_min * jnp.exp(jnp.asarray(t) * math.log(self.sigma_max / self.sigma_min))

    def rate(self, t: Time) -> Float[Array, "*batch"]:
        return self.total_noise(t) * math.log(self.sigma_max / self.sigma_min)


@dataclass(frozen=True)
class Cosine:
    """α = 1 − cos(π(1 − t)/2), as in MD4, squeezed into [ε, 1 − ε]."""

    epsilon: float = 1e-4

    def __post_init__(self) -> None:
        _check_epsilon(self.epsilon)

    def _alpha(self, t: Time) -> Float[Array, "*batch"]:
        return self.epsilon + (1 - 2 * self.epsilon) * 2 * jnp.sin(jnp.pi / 4 * (1 - jnp.asarray(t))) ** 2

    def total_noise(self, t: Time) -> Float[Array, "*batch"]:
        touched = self.epsilon + (1 - 2 * self.epsilon) * jnp.sin(jnp.pi / 2 * jnp.asarray(t))
        # Each form keeps its digits at one end.
        return jnp.where(touched < 0.5, -jnp.log1p(-touched), -jnp.log(self._alpha(t)))

    def rate(self, t: Time) -> Float[Array, "*batch"]:
        return (1 - 2 * self.epsilon) * jnp.pi / 2 * jnp.sin(jnp.pi / 2 * (1 - jnp.asarray(t))) / self._alpha(t)


SCHEDULES: dict[str, Callable[..., Schedule]] = {"log-linear": LogLinear, "geometric": Geometric, "cosine": Cosine}
