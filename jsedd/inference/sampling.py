"""Many samples, in sharded batches. Sample i follows from (seed, i), not from the batch."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array

from jsedd import sharding
from jsedd.diffusion import Factored
from jsedd.diffusion.numerics import NEVER
from jsedd.diffusion.samplers import LeftToRight, Sampler, State, check_finite
from jsedd.inference.prompts import Prompt
from jsedd.networks.attention import is_real
from jsedd.networks.functional import Network, Weights
from jsedd.networks.memory import Cache, empty_cache
from jsedd.networks.transformer import Context

# The compiled loop returns to the host this many times, to move the progress bar.
_PAUSES = 8

Carry = tuple[State, Cache]


class Batch(NamedTuple):
    """Prompts, padded to one width."""

    tokens: Any
    free: Any
    opens: Any
    lengths: Any


@functools.partial(jax.jit, static_argnums=(0, 1))
def start(mesh: Mesh, sampler: Sampler, seed: Array, steps: Array, index: Array, tokens: Array, free: Array) -> State:
    keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(seed), index)
    return _placed(sampler.start(keys, tokens, free, steps), mesh)


@functools.partial(jax.jit, static_argnums=(0, 1))
def start_cache(network: Network, prompted: bool, weights: Weights, tokens: Array) -> Cache:
    """A causal network's KV cache, with the prompts read. Any other network has none."""
    if not network.architecture.causal:
        return {}
    cache = empty_cache(network.architecture, len(tokens), tokens.shape[1], network.placement.dtype)
    return _cache_placed(network.remember(weights, tokens, cache) if prompted else cache, network.placement.mesh)


@functools.partial(jax.jit, static_argnums=(0, 1), donate_argnums=3)
def run_until(
    network: Network, sampler: Sampler, weights: Weights, carry: Carry, batch: Batch, bans: Array, calls: Array
) -> tuple[Carry, tuple[Array, Array, Array]]:
    """Sample on, to the end or to so many network calls. The second result is for every host to read."""
    mesh = network.placement.mesh
    context = Context(batch.lengths, given=~batch.free & is_real(batch.lengths, batch.free.shape[1]))
    bound = _with_bans(network.bind(weights, context), batch.opens, bans)
    next_rows = network.bind_cached(weights)

    def advance(carry: Carry) -> Carry:
        state, cache = carry
        if not isinstance(sampler, LeftToRight):
            return _placed(sampler.advance(bound, state), mesh), cache
        rows, cache = next_rows(state.tokens, sampler.position(state), cache)
        rows = _banned(rows, batch.opens[:, sampler.position(state)], bans)
        return _placed(sampler.write(state, rows), mesh), _cache_placed(cache, mesh)

    state, cache = jax.lax.while_loop(lambda at: at[0].pending.any() & (at[0].network_calls < calls), advance, carry)
    seen = jax.lax.with_sharding_constraint(
        (state.tokens, state.pending, state.network_calls), sharding.replicated(mesh)
    )
    return (_placed(state, mesh), _cache_placed(cache, mesh)), seen


def _with_bans(network: Factored, opens: Array, bans: Array) -> Factored:
    """The network, but where a word `opens`, `bans` are added to its rows."""
    return replace(
        network,
        trunk=lambda tokens, noise: (network.trunk(tokens, noise), opens),  # type: ignore[arg-type, return-value]
        head=lambda weights, features: _banned(network.head(weights, features[0]), features[1], bans),
    )


def _banned(rows: Array, opens: Array, bans: Array) -> Array:
    return rows + jnp.where(opens[..., None], jnp.broadcast_to(bans, rows.shape), 0)


def lower(network: Network, sampler: Sampler, batch: int, length: int) -> Any:
    """The loop as a program to inspect, without weights or devices."""
    mesh, weights = network.placement.mesh, network.shapes
    count = jax.ShapeDtypeStruct((), np.int32, sharding=sharding.replicated(mesh))
    x, free, lengths = (
        jax.ShapeDtypeStruct(shape, dtype, sharding=sharding.by_batch(mesh))
        for shape, dtype in [((batch, length), np.int32), ((batch, length), bool), ((batch,), np.int32)]
    )
    state = start.eval_shape(mesh, sampler, count, count, lengths, x, free)
    carry = (state, start_cache.eval_shape(network, False, weights, x))
    bans = jax.ShapeDtypeStruct((network.states,), np.float32, sharding=sharding.replicated(mesh))

    def whole(weights: Weights, *others: Any) -> Any:
        return run_until(network, sampler, network.for_sampling(weights), *others)

    return jax.jit(whole, donate_argnums=1).lower(weights, carry, Batch(x, free, free, lengths), bans, count)


def _cache_placed(cache: Cache, mesh: Mesh) -> Cache:
    return jax.lax.with_sharding_constraint(cache, NamedSharding(mesh, PartitionSpec(None, sharding.BATCH)))


def _placed(state: State, mesh: Mesh) -> State:
    shardings = jax.tree.map(lambda leaf: (sharding.by_batch if jnp.ndim(leaf) else sharding.replicated)(mesh), state)
    return jax.lax.with_sharding_constraint(state, shardings)


def generate(
    network: Network,
    sampler: Sampler,
    weights: Weights,
    prompts: Sequence[Prompt],
    *,
    width: int,
    steps: int,
    seed: int,
    first_index: int,
    batch_size: int,
    openers: np.ndarray | None,
    report: Callable[[int], object],
    watch: Callable[[int, list[np.ndarray]], None] | None,
) -> tuple[list[np.ndarray], int]:
    """A row of tokens for each prompt, and the network calls made. Prompts are padded to `width`.

    `report` is told of newly written tokens. `watch` is given a batch's first number and rows after every call.
    """
    mesh = network.placement.mesh
    batch_size = sharding.fit_batch(mesh, min(batch_size, len(prompts)))
    own, bans = sharding.own_rows(mesh, batch_size), np.zeros(network.states, np.float32)
    if openers is not None:
        bans[np.flatnonzero(~openers)] = NEVER

    samples, total_calls, readied = [], 0, network.for_sampling(weights)
    for first in range(0, len(prompts), batch_size):
        chosen = prompts[first : first + batch_size]
        whole = _stacked(chosen, batch_size, width)
        rows = ((first_index + first + own).astype(np.int32), Batch(*(part[own] for part in whole)))
        index, batch = sharding.from_own_rows(rows, mesh, batch_size)
        state = start(mesh, sampler, np.uint32(seed), np.int32(steps), index, batch.tokens, batch.free)
        carry = (state, start_cache(network, not all(each.free.all() for each in chosen), weights, batch.tokens))
        gaps, most_calls = int(whole.free.sum()), min(steps, max(whole.free.sum(1).max(), 128))
        calls, written, pending = 0, 0, np.ones(1, bool)
        while pending.any():
            until = np.int32(calls + (1 if watch else -(-most_calls // _PAUSES)))
            carry, seen = run_until(network, sampler, readied, carry, batch, bans, until)
            drawn, pending, calls = jax.tree.map(np.array, seen)
            check_finite(drawn)
            done = gaps - int(pending.sum()) if sampler.diffusion.process.masks else gaps * int(calls) // steps
            report(done - written)
            written, so_far = done, [row[: len(each.free)] for row, each in zip(drawn, chosen, strict=False)]
            if watch:
                watch(first, so_far)
        samples += so_far
        total_calls += int(calls)
    return samples, total_calls


def _stacked(prompts: Sequence[Prompt], rows: int, width: int) -> Batch:
    """Spare rows have nothing to fill."""
    tokens, free, opens = (np.zeros((rows, width), dtype) for dtype in (np.int32, bool, bool))
    lengths = np.ones(rows, np.int32)
    for row, prompt in enumerate(prompts):
        lengths[row] = size = len(prompt.tokens)
        tokens[row, :size], free[row, :size], opens[row, :size] = prompt
    return Batch(tokens, free, opens, lengths)
