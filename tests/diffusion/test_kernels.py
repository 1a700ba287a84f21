"""Absorb and uniform noise at a real vocabulary, where float32 is tight."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jsedd.diffusion import Absorb, Diffusion, Geometric, Toward, Uniform
from jsedd.errors import InputError
from tests.diffusion import oracles
from tests.diffusion.cases import GPT2_VOCAB, run

N = GPT2_VOCAB
TIMES = np.array([0, 1e-3, 0.1, 0.3, 0.5, 0.7, 0.9, 1])
uniform_loss = jax.jit(Uniform(N).score_entropy)


def near_the_ratios(x, z, noise):
    """The log-scores of a good model, whose loss is a small difference of large sums."""
    column = np.full(N, -np.expm1(-noise) / N)
    column[x] += np.exp(-noise)
    return np.log(column / column[z]) + np.random.default_rng(0).normal(0, 0.02, N)


@pytest.mark.parametrize("z", [5, 9], ids=["stayed", "moved"])
def test_uniform_loss_in_float32_at_every_time(z):
    for noise in oracles.geometric(TIMES):
        for log_score in np.float32([np.random.default_rng(0).normal(size=N), near_the_ratios(5, z, noise)]):
            expected = oracles.uniform_loss(log_score, 5, z, noise)
            assert float(uniform_loss(log_score, 5, z, noise)) == pytest.approx(expected, rel=1e-3, abs=0)


def test_absorb_loss_in_float32_at_every_time():
    loss = jax.jit(Absorb(N).score_entropy)
    for noise in [*oracles.log_linear(TIMES[1:]), 1e-4, 20.0]:
        for confidence in [0, 15]:
            logits = np.random.default_rng(0).normal(size=N + 1) + confidence * (np.arange(N + 1) == 5)
            log_score = np.float32(logits - np.log(np.exp(logits).sum() * np.expm1(noise)) + 0.01)
            expected = oracles.absorb_loss(log_score, 5, noise)
            assert float(loss(log_score, 5, N, noise)) == pytest.approx(expected, rel=1e-3, abs=0)


def test_a_token_that_moved_at_tiny_noise_costs_a_large_positive_loss():
    log_score = np.zeros(N, np.float32)
    expected = oracles.uniform_loss(log_score, 5, 9, 1e-4)
    assert expected > 1e5
    assert float(uniform_loss(log_score, 5, 9, 1e-4)) == pytest.approx(expected, rel=1e-5)


def test_bfloat16_rows_are_read_in_float32():
    diffusion, noise = Diffusion(Uniform(N), Geometric()), float(oracles.geometric(0.9))
    rows = near_the_ratios(5, 9, noise).astype(jnp.bfloat16)

    def loss(rows, x, z):
        log_score = diffusion.log_score(rows, z, noise)
        return (
            diffusion.process.score_entropy(log_score, x, z, noise),
            log_score,
            diffusion.log_denoiser(rows, z, noise),
        )

    value, log_score, log_denoiser = run(loss, rows, 5, 9)
    assert log_score.dtype == log_denoiser.dtype == np.float32
    assert value == pytest.approx(oracles.uniform_loss(rows, 5, 9, noise), rel=1e-4)


def test_an_absorbing_score_splits_into_cross_entropy_and_scale():
    p, u, noise = np.array([0.2, 0.5, 0.3]), np.array([[0.25], [1.0], [3.0]]), 0.4
    r = np.exp(-noise) / (1 - np.exp(-noise))
    log_score = np.pad(np.log(r * u * p), [(0, 0), (0, 1)])
    loss = run(Absorb(3).score_entropy, log_score, np.full(3, 2), np.full(3, 3), noise)
    np.testing.assert_allclose(loss, r * (-np.log(p[2]) + u - 1 - np.log(u))[:, 0], rtol=1e-5)


@pytest.mark.parametrize("weights", [[], [1, 0], [1, -1], [1, np.nan], [[1, 2]]])
def test_toward_refuses_what_is_no_distribution(weights):
    with pytest.raises(InputError, match="positive, finite weight"):
        Toward(weights)
