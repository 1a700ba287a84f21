"""The output layer fused with whatever reads it, a chunk at a time, on the positions that need it and no others.

The plain twin of both functions here is `where(active, read(network(z, noise), extras), 0)`.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

# (tokens [batch, length], total noise [batch]) -> rows [batch, length, states]
Network = Callable[[Int[Array, "batch length"], Float[Array, " batch"]], Float[Array, "batch length states"]]
# (rows [n, states], extras with leaves [n]) -> values with leaves [n]
Reader = Callable[[Array, Any], Any]

# Every chunk reads the whole output layer, which costs about as much as this many rows do.
_FEWEST_ROWS, _MOST_ROWS = 64, 512


@dataclass(frozen=True)
class Factored:
    """A network that shows its last layer, which lets losses and samplers skip the rows that they do not need.

    `head(weights, features)` must treat each position alone, and everything trainable in it must be in `weights`.
    `shards` is the number of devices that the batch is split over; rows are never moved between them.
    """

    trunk: Network
    head: Callable[[PyTree, Array], Array]
    weights: PyTree = None
    shards: int = 1

    def __call__(self, tokens: Int[Array, "batch length"], noise: Float[Array, " batch"]) -> Array:
        return self.head(self.weights, self.trunk(tokens, noise))


def factored(network: Network) -> Factored:
    return network if isinstance(network, Factored) else Factored(network, lambda _, rows: rows)


class _Packing:
    """Moves each shard's active positions to its front and cuts it into chunks: [shards, chunks, rows, …]."""

    def __init__(self, active: Bool[Array, "batch length"], shards: int, most_rows: int) -> None:
        self.shape = active.shape
        active = active.reshape(shards, -1)
        self.size = active.shape[1]
        self.rows = min(most_rows, self.size, max(_FEWEST_ROWS, -(-self.size // 8)))
        self.order = jnp.argsort(~active, axis=1, stable=True)
        self.count = active.sum(1)
        self.chunks_in_use = -(-self.count.max() // self.rows)

    def take(self, tree: PyTree, chunk: Array) -> tuple[PyTree, Array, Array]:
        """A chunk of every leaf, where its rows came from, and which of them are active."""
        slots = chunk * self.rows + jnp.arange(self.rows)[None]
        live = slots < self.count[:, None]
        # Spare slots repeat an active position: an inactive one may hold values that give a NaN gradient.
        origin = jnp.take_along_axis(self.order, jnp.where(live, slots, 0), 1)
        taken = jax.tree.map(lambda leaf: jax.vmap(lambda rows, at: rows[at])(self.flat(leaf), origin), tree)
        return taken, jnp.where(live, origin, self.size), live

    def put(self, whole: Array, origin: Array, chunk: Array) -> Array:
        return jax.vmap(lambda rows, at, new: rows.at[at].set(new, mode="drop"))(whole, origin, chunk)

    def flat(self, leaf: Array) -> Array:
        return leaf.reshape(len(self.order), self.size, *leaf.shape[2:])

    def unflat(self, leaf: Array) -> Array:
        return leaf.reshape(*self.shape, *leaf.shape[2:])


def _by_shard(function: Callable[..., PyTree], shards: int) -> Callable[..., PyTree]:
    """`vmap`, but for one shard: over an axis of one, XLA computes a kernel's gradient transposed and copies it."""

    def on_one(*inputs: PyTree) -> PyTree:
        return jax.tree.map(lambda leaf: leaf[None], function(*jax.tree.map(lambda leaf: leaf[0], inputs)))

    return jax.vmap(function) if shards > 1 else on_one


def map_rows(
    read: Reader, network: Factored, features: Array, extras: PyTree, active: Array, most_rows: int = _MOST_ROWS
) -> PyTree:
    """`read` of every active position's row, and zero elsewhere. Leaves are [batch, length]. Not differentiable."""
    packing = _Packing(active, network.shards, most_rows)
    read_chunk = jax.vmap(lambda features, extras: read(network.head(network.weights, features), extras))

    def add_chunk(chunk: Array, values: PyTree) -> PyTree:
        inputs, origin, _ = packing.take((features, extras), chunk)
        return jax.tree.map(lambda whole, new: packing.put(whole, origin, new), values, read_chunk(*inputs))

    shapes = jax.eval_shape(lambda: read_chunk(*packing.take((features, extras), jnp.int32(0))[0]))
    zeros = jax.tree.map(lambda leaf: jnp.zeros((network.shards, packing.size), leaf.dtype), shapes)
    return jax.tree.map(packing.unflat, jax.lax.fori_loop(0, packing.chunks_in_use, add_chunk, zeros))


def sum_rows(read: Reader, network: Factored, features: Array, extras: PyTree, active: Array) -> Float[Array, ""]:
    """The sum of `map_rows`, differentiable in the features and the head's weights.

    A chunk's gradient is taken while its logits exist, so they are neither kept nor computed twice.
    """

    def chunk_sum(weights: PyTree, features: Array, extras: PyTree, live: Array) -> Array:
        return jnp.where(live, read(network.head(weights, features), extras), 0).sum()

    @jax.custom_vjp
    def total(weights: PyTree, features: Array, extras: PyTree, active: Array) -> Array:
        return map_rows(
            read, Factored(network.trunk, network.head, weights, network.shards), features, extras, active
        ).sum()

    def forward(weights: PyTree, features: Array, extras: PyTree, active: Array) -> tuple[Array, PyTree]:
        packing = _Packing(active, network.shards, _MOST_ROWS)
        # Each shard adds to a gradient of its own, so devices talk once after the loop and never inside it.
        differentiate = _by_shard(functools.partial(jax.value_and_grad(chunk_sum, (0, 1)), weights), network.shards)

        def add_chunk(chunk: Array, carry: PyTree) -> PyTree:
            sums, by_features = carry
            inputs, origin, live = packing.take((features, extras), chunk)
            value, (by_weights, by_chunk) = differentiate(*inputs, live)
            # A shard with no active position at all still ran on something.
            new = jax.tree.map(lambda leaf: jax.vmap(jnp.where, (0, 0, None))(live[:, 0], leaf, 0), (value, by_weights))
            return jax.tree.map(jnp.add, sums, new), packing.put(by_features, origin, by_chunk)

        zeros = jax.tree.map(lambda leaf: jnp.zeros((network.shards, *jnp.shape(leaf))), (0.0, weights))
        start = (zeros, jnp.zeros_like(packing.flat(features)))
        sums, by_features = jax.lax.fori_loop(0, packing.chunks_in_use, add_chunk, start)
        value, by_weights = jax.tree.map(lambda leaf: leaf.sum(0), sums)
        by_weights = jax.tree.map(lambda gradient, leaf: gradient.astype(leaf.dtype), by_weights, weights)
        return value, (by_weights, packing.unflat(by_features))

    def backward(gradients: PyTree, scale: Array) -> PyTree:
        return *jax.tree.map(lambda leaf: (scale * leaf).astype(leaf.dtype), gradients), None, None

    total.defvjp(forward, backward)
    return total(network.weights, features, extras, active)
