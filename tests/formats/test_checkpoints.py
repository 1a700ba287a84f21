import jax
import jax.numpy as jnp
import numpy as np
import pytest
from etils import epath

from jsedd import sharding
from jsedd.errors import NonFiniteError
from jsedd.formats.checkpoints import Checkpoints, Saver

VALUES = np.random.default_rng(0).normal(size=(64, 64)).astype(np.float32)


def state(step, mesh=None):
    tree = {"step": np.int32(step), "weights": {"query": {"kernel": VALUES + step}}}
    return jax.device_put(tree, sharding.by_rules(tree, mesh or sharding.make_mesh(1, 4, 2)))


def like(mesh=None):
    return sharding.with_shardings(state(0), mesh or sharding.make_mesh())


@pytest.fixture
def save(tmp_path):
    def save(bounds, keep=3):
        checkpoints = Checkpoints(epath.Path(tmp_path))
        saver = Saver(checkpoints, keep)
        for step, bound in bounds.items():
            saver.save(step, state(step), bound)
        saver.wait()
        return checkpoints

    return save


def test_the_last_few_and_the_best_are_kept(save):
    checkpoints = save({1: 3.0, 2: 1.0, 3: 2.0, 4: None, 10: 1.5}, keep=2)
    assert (checkpoints.steps(), checkpoints.best()) == ([2, 4, 10], 2)
    assert save({11: 0.5}, keep=2).steps() == [10, 11]


def test_a_checkpoint_is_restored_on_another_mesh(save):
    restored = save({5: None}).resume(like(sharding.make_mesh(1, 2, 1, jax.devices()[:2])))
    kernel = restored["weights"]["query"]["kernel"]
    np.testing.assert_array_equal(kernel, VALUES + 5)
    assert kernel.addressable_shards[0].data.shape == (32, 64)


def largest(folder):
    return max((path for path in folder.rglob("*") if path.is_file()), key=lambda path: path.stat().st_size)


def flip_a_bit(folder):
    content = bytearray(largest(folder).read_bytes())
    content[len(content) // 2] ^= 1
    largest(folder).write_bytes(content)


DAMAGE = {
    "bit": flip_a_bit,
    "truncated": lambda folder: largest(folder).write_bytes(largest(folder).read_bytes()[:100]),
    "deleted": lambda folder: largest(folder).unlink(),
    "emptied": lambda folder: [path.write_bytes(b"") for path in folder.rglob("*") if path.is_file()],
    "hollow": lambda folder: [path.unlink() for path in folder.rglob("*") if path.is_file()],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_is_set_aside(save, tmp_path, capsys, damage):
    checkpoints = save({1: None, 2: None})
    DAMAGE[damage](tmp_path / "2")
    assert checkpoints.resume(like())["step"] == 1
    assert "2 is damaged" in capsys.readouterr().err
    assert checkpoints.steps() == [1]
    assert len(list(tmp_path.glob("2.damaged*"))) == 1


def test_a_run_with_no_whole_checkpoint_is_not_restarted(save, tmp_path, refused):
    checkpoints = save({1: None})
    flip_a_bit(tmp_path / "1")
    with refused("no other is whole"):
        checkpoints.resume(like())
    assert checkpoints.steps() == [1]


@pytest.mark.parametrize(("name", "shape"), [("other", (64, 64)), ("query", (64, 32))])
def test_a_missing_or_misshapen_tensor_is_named(save, refused, name, shape):
    wanted = sharding.with_shardings({"weights": {name: {"kernel": jnp.zeros(shape)}}}, sharding.make_mesh())
    with refused(f"weights.{name}.kernel"):
        save({1: None}).restore(1, wanted)


def test_weights_that_are_not_finite_are_not_saved(save):
    checkpoints = save({1: None})
    with pytest.raises(NonFiniteError):
        Saver(checkpoints, 1).save(2, {"weights": jnp.array([1.0, jnp.inf])}, None)
    assert checkpoints.steps() == [1]
