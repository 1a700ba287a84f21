import jax
import numpy as np
import pytest

from jsedd import sharding
from jsedd.diffusion import token_losses
from jsedd.training import step as step_module
from jsedd.training.design import design
from jsedd.training.optimizers import learning_rate
from jsedd.training.settings import Optimizer
from jsedd.training.step import Trainer, draw_given, make_placement
from tests.support import micro_settings, random_weights

# Everything that draws noise is on. A large epsilon keeps Adam from magnifying the rounding of a tiny gradient.
NOISY = {
    "model.output": "score",
    "model.dropout": 0.2,
    "diffusion.given_probability": 0.5,
    "train.batch_size": 16,
    "optimizer.eps": 1e-4,
    "runtime.scan": True,
}
BATCHES = np.random.default_rng(0).integers(0, 7, (3, 16, 16), np.int32)


def make_trainer(overrides, devices=1, vocab_size=7):
    settings = micro_settings(overrides)
    blueprint = design(settings, np.ones(vocab_size), None)
    return Trainer(settings, blueprint, blueprint.network(make_placement(settings, jax.devices()[:devices])))


def run(trainer):
    state, losses = trainer.start(random_weights(trainer.network.shapes, 0.5)), []
    for batch in BATCHES:
        state, means = trainer.step(state, jax.device_put(batch, sharding.by_batch(trainer.mesh)))
        losses.append(float(means["loss"]))
    return losses, state


@pytest.fixture(scope="module")
def one_device():
    trainer = make_trainer(NOISY)
    return trainer, *run(trainer)


@pytest.mark.parametrize(
    "layout",
    [{}, {"mesh.data": 2, "mesh.fsdp": 2, "mesh.tensor": 2, "train.accumulate": 2}],
    ids=["replicated", "sharded and accumulated"],
)
def test_eight_devices_give_the_loss_and_weights_of_one(one_device, layout):
    _, expected_losses, expected = one_device
    losses, state = run(make_trainer(NOISY | layout, devices=8))
    np.testing.assert_allclose(losses, expected_losses, rtol=1e-5)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5), state, expected)
    matrices = [leaf for path, leaf in jax.tree.leaves_with_path(state) if "expand/kernel" in sharding.leaf_name(path)]
    assert [leaf.addressable_shards[0].data.shape for leaf in matrices] == [(1, 8, 32) if layout else (1, 16, 64)] * 3


def test_a_step_donates_its_state_and_neither_transfers_nor_recompiles(one_device):
    trainer, *_ = one_device
    old, batch = trainer.start(), jax.device_put(BATCHES[0], sharding.by_batch(trainer.mesh))
    with jax.transfer_guard("disallow"):
        trainer.step(old, batch)
    assert all(leaf.is_deleted() for leaf in jax.tree.leaves(old.weights))
    assert trainer.step._cache_size() == 1


def test_the_ema_follows_the_paper_s_warm_up(one_device):
    trainer, *_ = one_device
    state = trainer.start(random_weights(trainer.network.shapes, 0.5))
    expected = np.array(state.weights["output"]["bias"], np.float64)
    for count, batch in enumerate(BATCHES, 1):
        state, _ = trainer.step(state, jax.device_put(batch, sharding.by_batch(trainer.mesh)))
        decay = (1 + count) / (10 + count)
        expected = decay * expected + (1 - decay) * np.array(state.weights["output"]["bias"])
    np.testing.assert_allclose(state.ema["output"]["bias"], expected, atol=1e-6)
    assert np.abs(expected - state.weights["output"]["bias"]).max() > 1e-4


def test_the_step_never_holds_full_logits(monkeypatch):
    sizes = {"train.batch_size": 16, "data.length": 512, "model.output": "score"}
    full_logits = 16 * 512 * 50_258 * 4

    def temporaries():
        trainer = make_trainer(sizes, vocab_size=50_257)
        compiled = trainer.step.lower(trainer.shapes, jax.ShapeDtypeStruct((16, 512), np.int32)).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    assert temporaries() < 0.7 * full_logits
    monkeypatch.setattr(step_module, "total_loss", lambda *arguments: token_losses(*arguments).sum())
    assert temporaries() > 2 * full_logits


def test_a_batch_that_the_devices_do_not_divide_is_refused(refused):
    with refused("train.batch_size=12", "8 device", "such as 16"):
        make_trainer({"train.batch_size": 12}, devices=8)
    with refused("mesh.tensor=4", "model.heads=2"):
        make_trainer({"mesh.tensor": 4}, devices=8)


def test_the_rate_rises_holds_and_falls():
    schedule = Optimizer(learning_rate=2, warmup_steps=2, decay_fraction=0.4)
    assert learning_rate(schedule, 10, np.arange(10)).tolist() == [1, 2, 2, 2, 2, 2, 2, 1.5, 1, 0.5]


def test_given_positions_include_prefixes_gaps_and_scatters():
    given = np.asarray(jax.vmap(lambda key: draw_given(key, 4, 0.5))(jax.random.split(jax.random.key(0), 4000)))
    assert len(np.unique(given, axis=0)) == 16
    assert 0.5 < (~given.any(1)).mean() < 0.65
