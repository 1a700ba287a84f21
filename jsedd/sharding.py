"""The mesh, and every partition rule in one table.

`data` and `fsdp` both split the batch; `fsdp` also splits weights, optimiser state and EMA; `tensor` splits heads
and the MLP's hidden units.
"""

import math
import re
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import mesh_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, PyTree

from jsedd.errors import InputError

BATCH = ("data", "fsdp")

# The pattern that ends a leaf's name gives the mesh axes of its last two dimensions. Other leaves are replicated.
RULES = {
    r"(query|key|value|expand)/kernel": ("fsdp", "tensor"),
    r"(combine|contract)/kernel": ("tensor", "fsdp"),
    r"modulation/kernel": ("", "fsdp"),
    r"tokens/embedding": ("", "fsdp tensor"),
    r"output/kernel": ("fsdp tensor", ""),
}


def make_mesh(data: int = -1, fsdp: int = 1, tensor: int = 1, devices: Sequence[Any] | None = None) -> Mesh:
    """A mesh of all the devices. One size may be -1, for the rest. Only `data` crosses from slice to slice."""
    devices = devices or jax.devices()
    sizes = [data, fsdp, tensor]
    stated = f"mesh.data={data}, mesh.fsdp={fsdp}, mesh.tensor={tensor}"
    if sizes.count(-1) > 1 or any(size < 1 and size != -1 for size in sizes):
        raise InputError(f"{stated} is no mesh: give positive sizes, and -1 for at most one of them")
    sizes = [max(1, len(devices) // -math.prod(sizes)) if size == -1 else size for size in sizes]
    if math.prod(sizes) != len(devices):
        raise InputError(f"{stated} does not match {len(devices)} device(s): make their product {len(devices)}")
    slices = len({getattr(device, "slice_index", 0) for device in devices if device.platform == "tpu"}) or 1
    if sizes[0] % slices:
        raise InputError(f"{stated} would shard weights across {slices} slices: make mesh.data a multiple of {slices}")
    if slices > 1:
        within = [sizes[0] // slices, *sizes[1:]]
        grid = mesh_utils.create_hybrid_device_mesh(within, [slices, 1, 1], devices, allow_split_physical_axes=True)
    else:
        grid = mesh_utils.create_device_mesh(sizes, devices, allow_split_physical_axes=True)
    return Mesh(grid, (*BATCH, "tensor"), axis_types=(AxisType.Auto,) * 3)


def batch_shards(mesh: Mesh) -> int:
    return math.prod(mesh.shape[axis] for axis in BATCH)


def fit_batch(mesh: Mesh, size: int) -> int:
    """The least batch of at least `size` that the devices divide."""
    return size + -size % batch_shards(mesh)


def by_batch(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(BATCH))


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def leaf_name(path: tuple) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def by_rules(tree: PyTree, mesh: Mesh) -> PyTree:
    """The sharding of every leaf. A dimension that its axes do not divide stays whole."""

    def place(path: tuple, leaf: Array) -> NamedSharding:
        rule = next((rule for pattern, rule in RULES.items() if re.search(f"{pattern}$", leaf_name(path))), ("", ""))
        spec: list[tuple[str, ...] | None] = [None] * leaf.ndim
        for dimension, names in zip((-2, -1), rule, strict=True):
            axes = tuple(names.split())
            if axes and leaf.shape[dimension] % math.prod(mesh.shape[axis] for axis in axes) == 0:
                spec[dimension] = axes
        return NamedSharding(mesh, PartitionSpec(*spec))

    return jax.tree.map_with_path(place, tree)


def with_shardings(shapes: PyTree, mesh: Mesh) -> PyTree:
    """Abstract arrays, placed by the rules."""
    return jax.tree.map(
        lambda leaf, at: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=at), shapes, by_rules(shapes, mesh)
    )


def constrain(array: Array, mesh: Mesh, *axes: Any) -> Array:
    """Split an activation's first dimension over the batch axes, and the next ones over `axes`."""
    return jax.lax.with_sharding_constraint(array, NamedSharding(mesh, PartitionSpec(BATCH, *axes)))


def own_rows(mesh: Mesh, batch_size: int) -> np.ndarray:
    """The rows of a global batch that this host's devices hold."""
    pieces = by_batch(mesh).addressable_devices_indices_map((batch_size,)).values()
    return np.unique(np.concatenate([np.arange(batch_size)[piece] for piece in pieces]))


def from_own_rows(rows: PyTree, mesh: Mesh, batch_size: int) -> PyTree:
    """Global arrays, from every host's `own_rows` of them."""
    return jax.tree.map(
        lambda leaf: jax.make_array_from_process_local_data(by_batch(mesh), leaf, (batch_size, *leaf.shape[1:])), rows
    )


def from_host(tree: PyTree, shardings: PyTree) -> PyTree:
    """Global arrays, from NumPy arrays that every host has whole."""
    return jax.tree.map(
        lambda leaf, at: jax.make_array_from_callback(leaf.shape, at, leaf.__getitem__), tree, shardings
    )
