"""Small models that the tests share, each as jsedd's objects and as an oracle. Shapes repeat, to save compiling."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from jsedd.diffusion import (
    Absorb,
    Cosine,
    Denoiser,
    Diffusion,
    Geometric,
    LogLinear,
    Process,
    RateMatrix,
    Schedule,
    Score,
    Toward,
    Uniform,
)
from tests.diffusion import oracles

VOCAB, LENGTH = 3, 2
GPT2_VOCAB = 50_257
# Correlated, and not symmetric in its positions or its tokens.
TABLE = np.array([[0.36, 0.01, 0.04], [0.02, 0.03, 0.27], [0.05, 0.20, 0.02]])
# Not symmetric, not reversible, and with a pair of states that no single jump joins.
RATES = np.array([[-1.0, 0.2, 1.1], [1.0, -0.9, 0.4], [0.0, 0.7, -1.5]])
FREE, PROMPTED = [None, None], [None, 2]
# A seeded draw fails its test when it is this unlikely under the right law.
UNLIKELY = 1e-4

SCHEDULES = {LogLinear(): oracles.log_linear, Geometric(): oracles.geometric, Cosine(): oracles.cosine}


@dataclass(frozen=True, eq=False)
class Case:
    process: Process
    rates: np.ndarray
    schedule: Schedule

    def diffusion(self, denoises):
        """How the rows of `guess` are read."""
        return Diffusion(self.process, self.schedule, (Denoiser if denoises else Score)(residual=True))

    def truth(self, table=TABLE):
        return oracles.Truth(self.rates, SCHEDULES[self.schedule], len(table), table.ndim, table)

    def guess(self, denoises, weights=None):
        """An arbitrary model that depends on the whole sequence and on the time."""
        states = len(self.rates)
        if weights is None:
            weights = np.random.default_rng(0).normal(0, 0.5, (2, states**LENGTH, LENGTH, states))
        return oracles.Guess(self.rates, SCHEDULES[self.schedule], VOCAB, LENGTH, weights, denoises)


CASES = {
    "absorb": Case(Absorb(VOCAB), oracles.resampling([0, 0, 0, 1]), LogLinear()),
    "uniform": Case(Uniform(VOCAB), oracles.resampling([1, 1, 1]), Geometric()),
    "toward": Case(Toward([5, 2, 1]), oracles.resampling([5, 2, 1]), Cosine()),
    "matrix": Case(RateMatrix(RATES), RATES, LogLinear()),
}
ABSORB, UNIFORM = CASES["absorb"], CASES["uniform"]

every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)
both_outputs = pytest.mark.parametrize("denoises", [False, True], ids=["score", "denoiser"])


def seeded(examples):
    return settings(
        max_examples=examples, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )


def network(weights):
    """The network that `oracles.Guess` describes."""

    def rows(z, noise):
        constant, timed = jnp.asarray(weights)[:, z[:, 0] * weights.shape[-1] + z[:, 1]]
        return constant + jnp.exp(-noise)[:, None, None] * timed

    return rows


def true_weights():
    """The weights that make ABSORB's guess the truth, for either output."""
    rows = np.log(np.maximum(VOCAB * ABSORB.truth().denoiser(1.0), 1e-30))
    return np.pad(rows[None], [(0, 1), (0, 0), (0, 0), (0, 1)])


def run(function, *arguments):
    """Compile a whole check at once, which is far cheaper than op by op, and give NumPy arrays."""
    return jax.device_get(jax.jit(function)(*arguments))


def close(actual, expected, tolerance=2e-5):
    """Equal in shape, and within tolerance · (1 + |expected|). NaN equals nothing."""
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=False)
