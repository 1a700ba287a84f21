"""The fused losses, against their plain twin."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jsedd.diffusion import (
    Absorb,
    CountedMasks,
    Denoiser,
    Diffusion,
    Factored,
    Geometric,
    LogLinear,
    Score,
    ScoreEntropy,
    Uniform,
    corrupt_batch,
    token_losses,
    total_loss,
)
from jsedd.diffusion.losses import sequence_losses
from tests.diffusion.cases import GPT2_VOCAB, run

WIDTH = 4
OBJECTIVES = {
    "absorb": ScoreEntropy(Diffusion(Absorb(GPT2_VOCAB), LogLinear(), Score(residual=True))),
    "counted": CountedMasks(Diffusion(Absorb(GPT2_VOCAB), LogLinear(), Denoiser(timed=False))),
    "uniform": ScoreEntropy(Diffusion(Uniform(GPT2_VOCAB), Geometric())),
}


@pytest.fixture(autouse=True)
def several_chunks(monkeypatch):
    monkeypatch.setattr("jsedd.diffusion.rows._FEWEST_ROWS", 1)


def parameters(objective):
    rng, states = np.random.default_rng(0), objective.diffusion.process.num_states
    return {
        "embedding": np.float32(rng.normal(size=(8, WIDTH))),
        "head": np.float32(rng.normal(0, 0.5, (WIDTH, states))),
    }


def network(parameters, shards=1):
    def trunk(z, noise):
        features = parameters["embedding"][z % 8]
        return jnp.tanh(features + features.mean(1, keepdims=True) * jnp.exp(-noise)[:, None, None])

    return Factored(trunk, lambda weights, features: features @ weights, parameters["head"], shards)


@functools.cache
def both_ways(name, shards):
    objective = OBJECTIVES[name]

    @jax.jit
    def compute(parameters, x, scored):
        corrupted = corrupt_batch(jax.random.key(0), jnp.array([0.4, 0.9, 0.7, 1.0]), objective, x, scored)

        def plain(parameters):
            losses = token_losses(objective, network(parameters), x, corrupted)
            return losses.sum() / 3, losses.sum(-1)

        def fused(parameters):
            return total_loss(objective, network(parameters, shards), x, corrupted) / 3

        (value, by_sequence), gradient = jax.value_and_grad(plain, has_aux=True)(parameters)
        sequences = sequence_losses(objective, network(parameters, shards), x, corrupted)
        return (value, gradient, by_sequence), (*jax.value_and_grad(fused)(parameters), sequences)

    return compute


SCORED = {
    "all": np.ones((4, 7), bool),
    "ragged": np.arange(7) < np.array([[7], [2], [0], [5]]),
    "an-empty-shard": np.arange(7) < np.array([[0], [0], [7], [7]]),
    "none": np.zeros((4, 7), bool),
}


@pytest.mark.parametrize("scored", SCORED)
@pytest.mark.parametrize(("name", "shards"), [("absorb", 1), ("counted", 4), ("uniform", 2)])
def test_the_fused_loss_matches_its_plain_twin(name, shards, scored):
    x = np.random.default_rng(0).integers(GPT2_VOCAB, size=(4, 7))
    plain, fused = jax.device_get(both_ways(name, shards)(parameters(OBJECTIVES[name]), x, SCORED[scored]))
    for expected, actual in zip(jax.tree.leaves(plain), jax.tree.leaves(fused), strict=True):
        assert expected.any() == (scored != "none")
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5 * np.abs(expected).max(), equal_nan=False)


def test_the_fused_gradient_never_holds_all_the_logits():
    objective, shape = OBJECTIVES["absorb"], (32, 1024)

    def loss(parameters, x):
        corrupted = corrupt_batch(jax.random.key(0), jnp.linspace(0, 1, len(x)), objective, x)
        return total_loss(objective, network(parameters), x, corrupted)

    step = jax.jit(jax.grad(loss)).lower(parameters(objective), jax.ShapeDtypeStruct(shape, jnp.int32)).compile()
    assert step.memory_analysis().temp_size_in_bytes < 4 * np.prod(shape) * GPT2_VOCAB / 4


def test_nan_in_an_unused_row_reaches_neither_loss_nor_gradient():
    objective, x = ScoreEntropy(Diffusion(Uniform(3), Geometric())), np.ones((2, 9), int)
    scored = np.arange(9) > np.array([[9], [3]])

    def loss(scale, rows):
        corrupted = corrupt_batch(jax.random.key(0), jnp.full(2, 0.7), objective, x, scored)
        return total_loss(objective, Factored(lambda *_: rows, jnp.multiply, scale, shards=2), x, corrupted)

    rows = np.random.default_rng(0).normal(size=(2, 9, 3))
    rows = np.array([rows, np.where(scored[..., None], rows, np.nan)])
    for clean, spoilt in jax.tree.leaves(run(jax.vmap(jax.value_and_grad(loss, (0, 1)), (None, 0)), 0.5, rows)):
        assert clean.any()
        np.testing.assert_allclose(spoilt, clean, rtol=1e-6, equal_nan=False)
