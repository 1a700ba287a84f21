import jax
import numpy as np
import pytest

from jsedd import sharding


@pytest.mark.parametrize(
    ("sizes", "shape"), [((-1, 1, 1), (8, 1, 1)), ((2, -1, 2), (2, 2, 2)), ((1, 4, -1), (1, 4, 2))]
)
def test_minus_one_takes_the_rest(sizes, shape):
    assert sharding.make_mesh(*sizes).devices.shape == shape


@pytest.mark.parametrize("sizes", [(4, 1, 1), (-1, 3, 1), (-1, 16, 1), (-1, -1, 1), (0, 8, 1), (-2, -4, 1)])
def test_a_mesh_that_is_not_the_devices_is_refused(refused, sizes):
    with refused(f"mesh.data={sizes[0]}"):
        sharding.make_mesh(*sizes)


def test_a_dimension_that_does_not_divide_stays_whole():
    tree = {"mu": {"expand": {"kernel": np.zeros((3, 6, 8)), "bias": np.zeros((3, 8))}}}
    placed = sharding.by_rules(tree, sharding.make_mesh(1, 4, 2))
    shapes = jax.tree.map(lambda leaf, at: at.shard_shape(leaf.shape), tree, placed)
    assert shapes["mu"]["expand"] == {"kernel": (3, 6, 4), "bias": (3, 8)}
