"""The transformer as pure functions of a plain dictionary of weights."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, PRNGKeyArray

from jsedd import sharding
from jsedd.diffusion import Factored
from jsedd.errors import InputError
from jsedd.networks.attention import is_real
from jsedd.networks.memory import Cache, Memory
from jsedd.networks.specs import Architecture, Placement
from jsedd.networks.transformer import Context, Transformer

Weights = dict[str, Any]


@dataclass(frozen=True)
class Network:
    states: int
    architecture: Architecture
    placement: Placement

    def __post_init__(self) -> None:
        check_heads(self.architecture.heads, self.placement.mesh.shape["tensor"])

    def init(self, key: PRNGKeyArray) -> Weights:
        return nnx.to_pure_dict(nnx.state(self._module(key)))

    @functools.cached_property
    def shapes(self) -> Weights:
        """The weights in the abstract, each with its sharding."""
        return sharding.with_shardings(nnx.to_pure_dict(self._abstract[1]), self.placement.mesh)

    def bind(self, weights: Weights, context: Context = Context()) -> Factored:  # noqa: B008
        """The callable (tokens, noise) -> rows that `jsedd.diffusion` takes. Its rows are float32."""
        module, output = self._gathered(weights)

        def trunk(tokens: Array, noise: Array) -> Array:
            if self.architecture.ends:
                framed, lengths = _framed(tokens, context.lengths, *self.architecture.ends)
                return module(framed, noise, context._replace(lengths=lengths))[:, 1:-1]
            if not self.architecture.causal:
                return module(tokens, noise, context)
            # Row i is about token i, as a denoiser's is, so it may read only those before.
            if context.unstarted:
                return jnp.roll(module(tokens, noise, context), 1, 1)
            return module(self._started(tokens), noise, context)

        return Factored(trunk, _project, output, sharding.batch_shards(self.placement.mesh))

    def for_sampling(self, weights: Weights) -> Weights:
        """Readied once for many small calls, in which reading the weights is much of the cost."""
        return {**weights, **_readied(self.placement, weights["blocks"])}

    def remember(self, weights: Weights, tokens: Array, cache: Cache) -> Cache:
        """Fill a causal network's cache from a whole batch. An entry is right if the tokens before it are."""
        memory = Memory(cache, jnp.int32(0))
        self._gathered(weights)[0](self._started(tokens), None, Context(), memory)
        return memory.cache

    def bind_cached(self, weights: Weights) -> Callable[[Array, Array, Cache], tuple[Array, Cache]]:
        """(tokens, a position, the cache of all before it) -> (`bind`'s rows there, the cache with it)."""
        module, output = self._gathered(weights)

        def next_rows(tokens: Array, position: Array, cache: Cache) -> tuple[Array, Cache]:
            memory, last = Memory(cache, position), jax.lax.dynamic_slice_in_dim(self._started(tokens), position, 1, 1)
            return _project(output, module(last, None, Context(), memory)[:, 0]), memory.cache

        return next_rows

    def _started(self, tokens: Array) -> Array:
        """Shifted right, behind the last state: a causal network has no other use for the mask."""
        return jnp.pad(tokens[:, :-1], [(0, 0), (1, 0)], constant_values=self.states - 1)

    def _gathered(self, weights: Weights) -> tuple[Callable[..., Array], Weights]:
        """Both tables are gathered once, here: not once a chunk in the loss's loop, nor by trading activations."""
        output = {**weights["output"], "kernel": weights["output"]["kernel"].astype(self.placement.dtype)}
        replicated = sharding.replicated(self.placement.mesh)
        output, table = jax.lax.with_sharding_constraint((output, weights["tokens"]), replicated)
        graph, gathered = self._abstract[0], {**weights, "tokens": table}
        layers = gathered.pop("layers", None) or (None if self.placement.scan else _unstacked(weights["blocks"]))
        return lambda *inputs: nnx.merge(graph, gathered)(*inputs, layers=layers), output

    def _module(self, key: PRNGKeyArray) -> Transformer:
        return Transformer(self.states, self.architecture, self.placement, nnx.Rngs(key))

    @functools.cached_property
    def _abstract(self) -> tuple:
        return nnx.split(nnx.eval_shape(lambda: self._module(jax.random.key(0))))


def check_heads(heads: int, tensor: int) -> None:
    if heads % tensor:
        raise InputError(f"mesh.tensor={tensor} does not divide model.heads={heads}: choose a divisor")


@functools.partial(jax.jit, static_argnums=0)
def _readied(placement: Placement, blocks: Weights) -> Weights:
    def cast(path: tuple, leaf: Array) -> Array:
        return leaf.astype(placement.dtype) if path[-1].key == "kernel" else leaf

    blocks = jax.tree.map_with_path(cast, blocks)
    # On a CPU, a loop over the blocks copies each one's weights before it uses them.
    looped = placement.scan and placement.mesh.devices.flat[0].platform != "cpu"
    return {"blocks": blocks} if looped else {"layers": _unstacked(blocks)}


def _unstacked(blocks: Weights) -> list[Weights]:
    leaves, tree = jax.tree.flatten(blocks)
    return [jax.tree.unflatten(tree, layer) for layer in zip(*map(jnp.unstack, leaves), strict=True)]


def _framed(tokens: Array, lengths: Array | None, begin: int, end: int) -> tuple[Array, Array | None]:
    """With a token before each sequence and one after its last."""
    framed = jnp.pad(tokens, [(0, 0), (1, 1)], constant_values=((0, 0), (begin, end)))
    if lengths is None:
        return framed, None
    return jnp.where(is_real(lengths + 1, framed.shape[1]), framed, end), lengths + 2


def _project(output: Weights, features: Array) -> Array:
    rows = jnp.matmul(features, output["kernel"], preferred_element_type=jnp.float32)
    return rows + jnp.broadcast_to(output["bias"], rows.shape)
