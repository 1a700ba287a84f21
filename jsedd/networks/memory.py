"""The KV cache: what a causal network keeps of the positions that it has read."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from jsedd.networks.specs import Architecture

# By name, [blocks, batch, heads, length, head width].
Cache = dict[str, Array]


def empty_cache(architecture: Architecture, batch: int, length: int, dtype: jnp.dtype) -> Cache:
    blocks, heads, width = architecture.blocks, architecture.heads, architecture.width
    cache = {name: jnp.zeros((blocks, batch, heads, length, width // heads), dtype) for name in ("key", "value")}
    if architecture.convolution:  # It reads the stream itself, as one wide head, and zeros before the start.
        cache["stream"] = jnp.zeros((blocks, batch, 1, architecture.convolution - 1 + length, width))
    return cache


@dataclass
class Memory:
    """The cache during one call, whose tokens begin at `position`. The whole cache is carried, to change in place."""

    cache: Cache
    position: Int[Array, ""]
    block: Array | int = 0

    def extend(self, name: str, new: Array, offset: int = 0) -> Array:
        """Store [batch, count, heads, head width], and give all positions in that form."""
        at = (self.block, 0, 0, self.position + offset, 0)
        self.cache = {**self.cache, name: jax.lax.dynamic_update_slice(self.cache[name], new.swapaxes(1, 2)[None], at)}
        return self.cache[name][self.block].swapaxes(1, 2)
