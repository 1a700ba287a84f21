"""The transformer as pure functions of a plain dictionary of weights."""

import functools
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, PRNGKeyArray

from jsedd import sharding
from jsedd.diffusion import Factored
from jsedd.errors import InputError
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
        mesh = self.placement.mesh
        output = {**weights["output"], "kernel": weights["output"]["kernel"].astype(self.placement.dtype)}
        # Both tables are gathered once, here: not once a chunk in the loss's loop, nor by trading activations.
        output, table = jax.lax.with_sharding_constraint((output, weights["tokens"]), sharding.replicated(mesh))

        def trunk(tokens: Array, noise: Array) -> Array:
            return nnx.merge(self._abstract[0], {**weights, "tokens": table})(tokens, noise, context)

        return Factored(trunk, _project, output, sharding.batch_shards(mesh))

    def _module(self, key: PRNGKeyArray) -> Transformer:
        return Transformer(self.states, self.architecture, self.placement, nnx.Rngs(key))

    @functools.cached_property
    def _abstract(self) -> tuple:
        return nnx.split(nnx.eval_shape(lambda: self._module(jax.random.key(0))))


def check_heads(heads: int, tensor: int) -> None:
    if heads % tensor:
        raise InputError(f"mesh.tensor={tensor} does not divide model.heads={heads}: choose a divisor")


def _project(output: Weights, features: Array) -> Array:
    rows = jnp.matmul(features, output["kernel"], preferred_element_type=jnp.float32)
    return rows + jnp.broadcast_to(output["bias"], rows.shape)
