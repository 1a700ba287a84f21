"""Many samples, in sharded batches. Sample i follows from (seed, i), not from the batch."""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array

from jsedd import console, sharding
from jsedd.diffusion.samplers import LeftToRight, Sampler, State, check_finite
from jsedd.inference.prompts import Prompt
from jsedd.networks.attention import is_real
from jsedd.networks.functional import Network, Weights
from jsedd.networks.memory import Cache, empty_cache
from jsedd.networks.transformer import Context

# The compiled loop returns to the host this many times, to move the progress bar.
_PAUSES = 16

Carry = tuple[State, Cache]


@functools.partial(jax.jit, static_argnums=(0, 1))
def start(mesh: Mesh, sampler: Sampler, seed: Array, steps: Array, index: Array, tokens: Array, free: Array) -> State:
    keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(seed), index)
    return _placed(sampler.start(keys, tokens, free, steps), mesh)


@functools.partial(jax.jit, static_argnums=(0, 1))
def start_cache(network: Network, prompted: bool, weights: Weights, tokens: Array) -> Cache:
    """A causal network's KV cache, with the prompts read. Any other network has none."""
    if not network.architecture.causal:
        return {}
    cache = empty_cache(network.architecture, *tokens.shape, network.placement.dtype)
    return _cache_placed(network.remember(weights, tokens, cache) if prompted else cache, network.placement.mesh)


@functools.partial(jax.jit, static_argnums=(0, 1), donate_argnums=3)
def run_until(
    network: Network, sampler: Sampler, weights: Weights, carry: Carry, free: Array, lengths: Array, calls: Array
) -> tuple[Carry, tuple[Array, Array, Array]]:
    """Sample on, to the end or to so many network calls. The second result is for every host to read."""
    mesh = network.placement.mesh
    bound = network.bind(weights, Context(lengths, given=~free & is_real(lengths, free.shape[1])))
    next_rows = network.bind_cached(weights)

    def advance(carry: Carry) -> Carry:
        state, cache = carry
        if not isinstance(sampler, LeftToRight):
            return _placed(sampler.advance(bound, state), mesh), cache
        rows, cache = next_rows(state.tokens, sampler.position(state), cache)
        return _placed(sampler.write(state, rows), mesh), _cache_placed(cache, mesh)

    state, cache = jax.lax.while_loop(lambda at: at[0].pending.any() & (at[0].network_calls < calls), advance, carry)
    seen = jax.lax.with_sharding_constraint(
        (state.tokens, state.pending, state.network_calls), sharding.replicated(mesh)
    )
    return (_placed(state, mesh), _cache_placed(cache, mesh)), seen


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
    batch_size: int,
    watch: Callable[[list[np.ndarray]], None] | None = None,
) -> tuple[list[np.ndarray], int]:
    """A row of tokens for each prompt, and the network calls made. Prompts are padded to `width`."""
    mesh = network.placement.mesh
    batch_size = sharding.fit_batch(mesh, min(batch_size, len(prompts)))
    own = sharding.own_rows(mesh, batch_size)

    samples, total_calls, written = [], 0, 0
    with console.progress("sampling", sum(int(each.free.sum()) for each in prompts), hidden=watch is not None) as bar:
        for first in range(0, len(prompts), batch_size):
            batch = prompts[first : first + batch_size]
            tokens, free, sizes = _stacked(batch, batch_size, width)
            rows = ((first + own).astype(np.int32), tokens[own], free[own], sizes[own])
            index, given, open_, lengths = sharding.from_own_rows(rows, mesh, batch_size)
            state = start(mesh, sampler, np.uint32(seed), np.int32(steps), index, given, open_)
            carry = (state, start_cache(network, not all(each.free.all() for each in batch), weights, given))
            gaps, stride = int(free.sum()), 1 if watch else -(-min(steps, max(free.sum(1).max(), 128)) // _PAUSES)
            calls, pending = 0, np.ones(1, bool)
            while pending.any():
                carry, seen = run_until(network, sampler, weights, carry, open_, lengths, np.int32(calls + stride))
                drawn, pending, calls = jax.tree.map(np.array, seen)
                check_finite(drawn)
                done = gaps - pending.sum() if sampler.diffusion.process.masks else gaps * int(calls) // steps
                bar.update(written + int(done) - bar.n)
                so_far = [row[:size] for row, size in zip(drawn[: len(batch)], sizes, strict=False)]
                if watch:
                    watch(so_far)
            samples += so_far
            total_calls, written = total_calls + int(calls), written + gaps
    return samples, total_calls


def _stacked(prompts: Sequence[Prompt], rows: int, width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Tokens, free positions and lengths. Spare rows have nothing to fill."""
    tokens, free, lengths = np.zeros((rows, width), np.int32), np.zeros((rows, width), bool), np.ones(rows, np.int32)
    for row, prompt in enumerate(prompts):
        lengths[row] = size = len(prompt.tokens)
        tokens[row, :size], free[row, :size] = prompt
    return tokens, free, lengths
