"""The core composes with jit, vmap, grad and pmap."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jsedd.diffusion import (
    MaskingChain,
    ScoreEntropy,
    corrupt_batch,
    estimate_bound,
    make_sampler,
    sample,
    token_losses,
    total_loss,
)
from tests.diffusion.cases import ABSORB, UNIFORM, VOCAB, close, every_case, network, run

X = np.array([[0, 1], [2, 2], [1, 0], [2, 1]])


def train(key):
    objective = ScoreEntropy(UNIFORM.diffusion(False))
    corrupted = corrupt_batch(key, jnp.linspace(0.7, 1, 4), objective, X)
    loss = jax.value_and_grad(lambda weights: total_loss(objective, network(weights), X, corrupted))
    return loss(UNIFORM.guess(False).weights)


def evaluate(key):
    return estimate_bound(key, ScoreEntropy(ABSORB.diffusion(False)), network(ABSORB.guess(False).weights), X, 2)


def generate(key):
    sampler = make_sampler("tweedie", ABSORB.diffusion(False))
    return sample(key, sampler, network(ABSORB.guess(False).weights), X, X > 0, 3)


def chain(key):
    chain = MaskingChain([1, 0.6, 0.3, 0], VOCAB)
    return chain.posterior(X, chain.corrupt(key, X, 2), 1, 2)


@pytest.mark.parametrize(
    "function", [train, chain, *(pytest.param(slow, marks=pytest.mark.slow) for slow in [evaluate, generate])]
)
def test_jit_vmap_and_pmap_agree(function):
    keys, one = jax.random.split(jax.random.key(0), 2), jax.jit(function)
    expected = jax.tree.map(lambda *leaves: np.array(leaves), *(jax.device_get(one(key)) for key in keys))
    assert (jax.tree.leaves(expected)[0][0] != jax.tree.leaves(expected)[0][1]).any()
    jax.tree.map(close, run(jax.vmap(function), keys), expected)
    jax.tree.map(close, jax.device_get(jax.pmap(function)(keys)), expected)


@every_case
def test_a_denoisers_gradient_matches_finite_differences(case):
    objective, weights = ScoreEntropy(case.diffusion(True)), case.guess(True).weights
    x, direction = X.astype(np.int32), np.random.default_rng(1).normal(size=weights.shape)

    def loss(amount):
        corrupted = corrupt_batch(jax.random.key(0), jnp.linspace(0, 1, 4), objective, x)
        return token_losses(objective, network(weights + amount * direction), x, corrupted).sum()

    with jax.enable_x64():
        (below, _, above), (_, slope, _) = run(jax.vmap(jax.value_and_grad(loss)), np.array([-1e-5, 0, 1e-5]))
    assert slope == pytest.approx((above - below) / 2e-5, rel=1e-6)
    assert slope != 0
