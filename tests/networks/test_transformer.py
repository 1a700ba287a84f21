from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jsedd import sharding
from jsedd.diffusion import corrupt_batch, total_loss
from jsedd.networks.attention import is_real
from jsedd.networks.specs import place
from jsedd.networks.transformer import Context
from jsedd.training.config import load_config, to_settings
from jsedd.training.design import design
from tests.support import random_model

TOKENS = np.random.default_rng(0).integers(0, 5, (2, 12))
NOISE = np.array([0.3, 2.0], np.float32)


@pytest.fixture(scope="module")
def model():
    return random_model({"model.output": "score", "model.blocks": 2, "model.dropout": 0.25})


@pytest.mark.parametrize(
    ("name", "least", "most"),
    [("small", 169_627_218, 169_627_218), ("medium", 420e6, 430e6), ("xl", 1.45e9, 1.6e9), ("xxl", 6.8e9, 7.2e9)],
)
def test_the_experiments_have_their_sizes(name, least, most):
    blueprint = design(to_settings(load_config(name)), np.ones(50_257), None)
    shapes = blueprint.network(place(sharding.make_mesh())).shapes
    assert least <= sum(leaf.size for leaf in jax.tree.leaves(shapes)) <= most


def test_a_row_alone_and_in_a_padded_batch_have_the_same_scores(model):
    together = model.log_score(TOKENS, NOISE, lengths=[7, 12])
    np.testing.assert_allclose(together[:1, :7], model.log_score(TOKENS[:1, :7], NOISE[:1]), atol=1e-5)
    assert np.abs(together[0, :7] - model.log_score(TOKENS, NOISE)[0, :7]).max() > 1e-2


def test_padding_changes_neither_loss_nor_gradient(model):
    objective, lengths = model.blueprint.loss, jnp.array([7, 7])
    corrupted = corrupt_batch(jax.random.key(0), jnp.array([0.5, 0.9]), objective, TOKENS, is_real(lengths, 12))

    @jax.jit
    @jax.value_and_grad
    def loss(weights, x, corrupted, lengths):
        return total_loss(objective, model.network.bind(weights, Context(lengths)), x, corrupted)

    padded = loss(model.weights, TOKENS, corrupted, lengths)
    cut = loss(model.weights, *jax.tree.map(lambda leaf: leaf[:, :7], (TOKENS, corrupted)), None)
    assert cut[0] > 1
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4), padded, cut)


def value_and_gradient(model, **placement):
    network = replace(model.network, placement=replace(model.network.placement, **placement))
    context = Context(dropout_keys=jax.random.split(jax.random.key(0), 2))
    loss = jax.value_and_grad(lambda weights: jnp.square(network.bind(weights, context)(TOKENS, NOISE)).mean())
    return jax.jit(loss)(model.weights)


def test_remat_and_scan_change_no_number(model):
    plain = value_and_gradient(model, scan=False)
    for remat in ("none", "matmuls", "full"):
        other = value_and_gradient(model, scan=True, remat=remat)
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-6), other, plain)


def test_bfloat16_keeps_rows_and_gradients_in_float32(model):
    network = replace(model.network, placement=replace(model.network.placement, dtype=jnp.bfloat16))
    rows, exact = replace(model, network=network)(TOKENS, NOISE), model(TOKENS, NOISE)
    assert rows.dtype == jnp.float32
    assert (rows != rows.astype(jnp.bfloat16)).mean() > 0.9
    assert 0 < np.abs(rows - exact).max() < 0.05
    gradient = jax.eval_shape(jax.grad(lambda weights: network.bind(weights)(TOKENS, NOISE).sum()), model.weights)
    assert {leaf.dtype for leaf in jax.tree.leaves(gradient)} == {np.dtype("float32")}


def test_dropout_follows_each_sequence_s_own_key(model):
    run = jax.jit(lambda keys: model.network.bind(model.weights, Context(dropout_keys=keys))(TOKENS, NOISE))
    keys = jax.random.split(jax.random.key(0), 3)
    first, second = run(keys[:2]), run(keys[::2])
    np.testing.assert_array_equal(first[0], second[0])
    assert np.abs(first[1] - second[1]).max() > 1e-2
