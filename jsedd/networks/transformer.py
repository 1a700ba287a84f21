"""The paper's network: a bidirectional transformer whose norms are modulated by the noise level, as in DiT.

Without the time input and with causal attention it is the autoregressive twin; with learned positions too, GPT-2.
BERT differs from that in where its norms stand.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jsedd import sharding
from jsedd.networks import attention
from jsedd.networks.memory import Memory
from jsedd.networks.specs import REMAT, Architecture, Placement

TIME_FEATURES = 256
_LONGEST_PERIOD = 10_000

Stream = Float[Array, "batch length width"]
Time = Float[Array, "batch time_width"] | None
# As in a fused norm or activation, only the input is kept for the backward pass. No matrix product is redone.
fused = functools.partial(jax.checkpoint, prevent_cse=False)


class Context(NamedTuple):
    """What a call may bring besides tokens and noise."""

    lengths: attention.Lengths = None  # Positions from here on are padding.
    given: Bool[Array, "batch length"] | None = None
    dropout_keys: PRNGKeyArray | None = None  # One a sequence; without them there is no dropout.
    unstarted: bool = False  # A causal network is shown no start, so that its first row means nothing.


def frequencies(count: int) -> np.ndarray:
    return (_LONGEST_PERIOD ** -(np.arange(count) / count)).astype(np.float32)


def rotate(heads: attention.Heads, memory: Memory | None = None) -> attention.Heads:
    """Rotary positions, which pair the first half of a head with the second."""
    first, second = jnp.split(heads, 2, -1)
    length = memory.cache["key"].shape[3] if memory else heads.shape[1]
    angles = np.outer(np.arange(length), frequencies(first.shape[-1]))[None, :, None]
    cos, sin = (_from_here(wave(angles).astype(np.float32), heads.shape[1], memory) for wave in (np.cos, np.sin))
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], -1).astype(heads.dtype)


def _from_here(table: Any, count: int, memory: Memory | None) -> Array:
    """The entries, along the second axis, for the positions of this call."""
    return jax.lax.dynamic_slice_in_dim(table, memory.position, count, 1) if memory else table[:, :count]


def _unit_rms(heads: attention.Heads) -> attention.Heads:
    squares = jnp.square(heads.astype(jnp.float32)).mean(-1, keepdims=True)
    return (heads * jax.lax.rsqrt(squares + 1e-6)).astype(heads.dtype)


def _linear(inputs: int, outputs: int, *, bias: bool = True, zero: bool = False, **options: Any) -> nnx.Linear:
    """Initialised uniformly within ±1/√inputs, as the paper's layers are, or at zero."""
    initializer = nnx.initializers.zeros if zero else nnx.initializers.variance_scaling(1 / 3, "fan_in", "uniform")
    return nnx.Linear(inputs, outputs, use_bias=bias, kernel_init=initializer, **options)


class Norm(nnx.Module):
    """LayerNorm. Given the time, it is shifted and scaled, and may also yield a gate."""

    def __init__(self, architecture: Architecture, placement: Placement, rngs: nnx.Rngs, gated: bool) -> None:
        width, time_width = architecture.width, architecture.time_width
        self.dtype, self.epsilon = placement.dtype, architecture.norm_epsilon
        self.weight = nnx.Param(jnp.ones(width))
        if architecture.biases:
            self.bias = nnx.Param(jnp.zeros(width))
        if time_width:
            self.modulation = _linear(time_width, (2 + gated) * width, zero=True, dtype=self.dtype, rngs=rngs)

    def __call__(self, x: Stream, time: Time) -> tuple[Stream, Array | float]:
        scale, gates = self.weight[...][None, None], []
        shift = self.bias[...][None, None] if hasattr(self, "bias") else jnp.zeros(())
        if time is not None:
            vectors = self.modulation(time).astype(jnp.float32)[:, None]
            shift, stretch, *gates = jnp.split(vectors, vectors.shape[-1] // x.shape[-1], -1)
            scale = scale * (1 + stretch)
        return fused(self._normalize)(x, scale, shift), gates[0] if gates else 1.0

    def _normalize(self, x: Stream, scale: Array, shift: Array) -> Stream:
        centred = x - x.mean(-1, keepdims=True)
        unit = centred * jax.lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + self.epsilon)
        return (unit * scale + shift).astype(self.dtype)


class Block(nnx.Module):
    def __init__(self, architecture: Architecture, placement: Placement, rngs: nnx.Rngs) -> None:
        self.architecture, self.placement = architecture, placement
        width, linear = architecture.width, functools.partial(_linear, dtype=placement.dtype, rngs=rngs)
        # A block starts as the identity: by its gates, or without a time input by its last projections.
        ungated = not architecture.time_width
        if architecture.convolution:
            self.convolution = nnx.Param(jnp.zeros((architecture.convolution, width)))
        self.attention_norm = Norm(architecture, placement, rngs, gated=True)
        self.query, self.key, self.value = (linear(width, width, bias=architecture.biases) for _ in range(3))
        self.combine = linear(width, width, bias=architecture.biases, zero=ungated)
        self.mlp_norm = Norm(architecture, placement, rngs, gated=True)
        self.expand = linear(width, 4 * width)
        self.contract = linear(4 * width, width, zero=ungated)

    def __call__(self, x: Stream, time: Time, context: Context, memory: Memory | None) -> Stream:
        lengths, dropout_keys = context.lengths, context.dropout_keys
        if self.architecture.convolution:
            x = x + self._mix_neighbours(x, lengths, memory)
        attend = functools.partial(self._attend, lengths=lengths, memory=memory)
        sublayers: list[tuple[Norm, Any]] = [(self.attention_norm, attend), (self.mlp_norm, self._mlp)]
        for site, (norm, sublayer) in enumerate(sublayers):
            if self.architecture.bert:
                x = norm(self._add(x, 1.0, sublayer(x), dropout_keys, site), None)[0].astype(x.dtype)
            else:
                normed, gate = norm(x, time)
                x = self._add(x, gate, sublayer(normed), dropout_keys, site)
        return x

    def _mlp(self, x: Stream) -> Stream:
        hidden = sharding.constrain(self.expand(x), self.placement.mesh, None, "tensor")
        return fused(lambda hidden: self.contract(jax.nn.gelu(hidden, not self.architecture.bert)))(hidden)

    def _mix_neighbours(self, x: Stream, lengths: attention.Lengths, memory: Memory | None) -> Stream:
        taps, length = self.convolution[...], x.shape[1]
        if lengths is not None:
            x = jnp.where(attention.is_real(lengths, length)[..., None], x, 0)
        before = len(taps) - 1 if self.architecture.causal else len(taps) // 2
        if memory:
            x = _from_here(memory.extend("stream", x[:, :, None], before)[:, :, 0], before + length, memory)
        else:
            x = jnp.pad(x, [(0, 0), (before, len(taps) - 1 - before), (0, 0)])
        return sum((x[:, shift : shift + length] * tap[None, None] for shift, tap in enumerate(taps)), jnp.zeros(()))

    def _attend(self, x: Stream, lengths: attention.Lengths, memory: Memory | None) -> Stream:
        mesh, shape = self.placement.mesh, (*x.shape[:2], self.architecture.heads, -1)
        q, k, v = (
            sharding.constrain(project(x).reshape(shape), mesh, None, "tensor")
            for project in (self.query, self.key, self.value)
        )
        if self.architecture.qk_norm:
            q, k = fused(_unit_rms)(q), fused(_unit_rms)(k)
        if self.architecture.rotary:
            q, k = rotate(q, memory), rotate(k, memory)
        if memory:
            k, v = memory.extend("key", k), memory.extend("value", v)
            mixed = attention.xla(q, k, v, None, mesh, True, memory.position)
        else:
            mixed = attention.KERNELS[self.placement.attention](q, k, v, lengths, mesh, self.architecture.causal)
        return self.combine(mixed.reshape(x.shape))

    def _add(self, x: Stream, gate: Array | float, update: Stream, keys: PRNGKeyArray | None, site: int) -> Stream:
        keep = 1 - self.architecture.dropout
        if keys is not None and keep < 1:
            kept = jax.vmap(lambda key: jax.random.bernoulli(jax.random.fold_in(key, site), keep, x.shape[1:]))(keys)
            update, gate = jnp.where(kept, update, 0), gate / keep
        return sharding.constrain(x + fused(lambda gate, update: gate * update)(gate, update), self.placement.mesh)


class Transformer(nnx.Module):
    """A call gives each position's features. `output` maps those to rows, and is applied by whoever reads them."""

    def __init__(self, states: int, architecture: Architecture, placement: Placement, rngs: nnx.Rngs) -> None:
        self.architecture, self.placement = architecture, placement
        width, time_width = architecture.width, architecture.time_width
        limit = math.sqrt(3 if architecture.unit_embeddings else 1 / width)
        uniform = functools.partial(jax.random.uniform, minval=-limit, maxval=limit)
        self.tokens = nnx.Embed(states, width, embedding_init=uniform, rngs=rngs)
        if architecture.positions:
            self.positions = nnx.Param(uniform(rngs.params(), (architecture.positions, width)))
        if architecture.marks_given:
            self.given = nnx.Param(uniform(rngs.params(), (width,)))
        if time_width:
            self.time_in = _linear(TIME_FEATURES, time_width, rngs=rngs)
            self.time_out = _linear(time_width, time_width, rngs=rngs)
        # One block, with a leading axis on every weight.
        stack = nnx.vmap(lambda key: Block(architecture, placement, nnx.Rngs(key)))
        self.blocks = stack(jax.random.split(rngs.params(), architecture.blocks))
        self.final_norm = Norm(architecture, placement, rngs, gated=False)
        self.output = _linear(width, states, zero=True, rngs=rngs)
        if architecture.bert:
            self.first_norm = Norm(architecture, placement, rngs, gated=False)
            self.transform = _linear(width, width, dtype=placement.dtype, rngs=rngs)

    def __call__(
        self,
        tokens: Int[Array, "batch length"],
        noise: Float[Array, " batch"],
        context: Context,
        memory: Memory | None = None,
        layers: list | None = None,
    ) -> Stream:
        """With `layers`, each block's own weights, the blocks are written out and not one loop."""
        x = self.tokens(tokens)
        if self.architecture.positions:
            x = x + _from_here(self.positions[...][None], tokens.shape[1], memory)
        if self.architecture.marks_given and context.given is not None:
            x = x + context.given[..., None] * self.given[...][None, None]
        time = self._embed_time(noise) if self.architecture.time_width else None
        if self.architecture.bert:
            x = self.first_norm(x, None)[0].astype(x.dtype)
        x = self._run_blocks(sharding.constrain(x, self.placement.mesh), time, context, memory, layers)
        if self.architecture.bert:
            x = jax.nn.gelu(self.transform(x).astype(x.dtype), approximate=False)
        return self.final_norm(x, time)[0]

    def _embed_time(self, noise: Float[Array, " batch"]) -> Time:
        noise = jnp.zeros(noise.shape) if self.architecture.frozen_time else noise
        angles = noise.astype(jnp.float32)[:, None] * frequencies(TIME_FEATURES // 2)[None]
        features = jnp.concatenate([jnp.cos(angles), jnp.sin(angles)], -1)
        return nnx.silu(self.time_out(nnx.silu(self.time_in(features))))

    def _run_blocks(
        self, x: Stream, time: Time, context: Context, memory: Memory | None, layers: list | None
    ) -> Stream:
        placement, keys = self.placement, context.dropout_keys
        graph, stacked = nnx.split(self.blocks)

        def run_block(carry: tuple, layer: tuple) -> tuple[tuple, None]:
            (x, cache), (index, weights) = carry, layer
            own_keys = None if keys is None else jax.vmap(jax.random.fold_in, (0, None))(keys, index)
            own = Memory(cache, memory.position, index) if memory else None
            x = nnx.merge(graph, weights)(x, time, context._replace(dropout_keys=own_keys), own)
            return (x, own.cache if own else {}), None

        if placement.remat != "none":
            run_block = jax.checkpoint(run_block, policy=REMAT[placement.remat], prevent_cse=not placement.scan)
        carry = (x, memory.cache if memory else {})
        if layers is None:
            carry, _ = jax.lax.scan(run_block, carry, (jnp.arange(self.architecture.blocks), nnx.to_pure_dict(stacked)))
        for index, weights in enumerate(layers or []):
            carry, _ = run_block(carry, (jnp.int32(index), weights))
        if memory:
            memory.cache = carry[1]
        return carry[0]
