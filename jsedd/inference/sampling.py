"""Many samples of one prompt, in sharded batches. Sample i follows from (seed, i), not from the batch."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array

from jsedd import console, sharding
from jsedd.diffusion.samplers import Sampler, State, check_finite
from jsedd.inference.prompts import Prompt
from jsedd.networks.attention import is_real
from jsedd.networks.functional import Network, Weights
from jsedd.networks.transformer import Context

# The compiled loop returns to the host this many times, to move the progress bar.
_PAUSES = 16


@functools.partial(jax.jit, static_argnums=(0, 1))
def start(mesh: Mesh, sampler: Sampler, seed: Array, steps: Array, index: Array, tokens: Array, free: Array) -> State:
    keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(seed), index)
    return _placed(sampler.start(keys, tokens, free, steps), mesh)


@functools.partial(jax.jit, static_argnums=(0, 1))
def run_until(
    network: Network, sampler: Sampler, weights: Weights, state: State, free: Array, lengths: Array, calls: Array
) -> tuple[State, tuple[Array, Array, Array]]:
    """Sample on, to the end or to so many network calls. The second result is for every host to read."""
    mesh = network.placement.mesh
    bound = network.bind(weights, Context(lengths, given=~free & is_real(lengths, free.shape[1])))
    state = jax.lax.while_loop(
        lambda state: state.pending.any() & (state.network_calls < calls),
        lambda state: _placed(sampler.advance(bound, state), mesh),
        state,
    )
    seen = (state.tokens, state.pending, state.network_calls)
    return _placed(state, mesh), jax.lax.with_sharding_constraint(seen, sharding.replicated(mesh))


def _placed(state: State, mesh: Mesh) -> State:
    shardings = jax.tree.map(lambda leaf: (sharding.by_batch if jnp.ndim(leaf) else sharding.replicated)(mesh), state)
    return jax.lax.with_sharding_constraint(state, shardings)


def generate(
    network: Network,
    sampler: Sampler,
    weights: Weights,
    prompt: Prompt,
    *,
    width: int,
    num: int,
    steps: int,
    seed: int,
    batch_size: int,
    watch: Callable[[np.ndarray], None] | None = None,
) -> tuple[np.ndarray, int]:
    """`num` rows of tokens, and the network calls made. The prompt is padded to `width`; `watch` sees every step."""
    mesh, length, gaps = network.placement.mesh, len(prompt.tokens), int(prompt.free.sum())
    batch_size = sharding.fit_batch(mesh, min(batch_size, num))
    own = sharding.own_rows(mesh, batch_size)
    tokens, free = (np.tile(np.pad(row, (0, width - length)), (len(own), 1)) for row in prompt)
    stride = 1 if watch else -(-min(steps, max(gaps, 128)) // _PAUSES)

    samples, total_calls = [], 0
    with console.progress("sampling", num * gaps, hidden=watch is not None) as bar:
        for first in range(0, num, batch_size):
            index, count = (first + own).astype(np.int32), min(batch_size, num - first)
            rows = (index, tokens, free & (index < num)[:, None], np.full(len(own), length, np.int32))
            index, given, open_, lengths = sharding.from_own_rows(rows, mesh, batch_size)
            state = start(mesh, sampler, np.uint32(seed), np.int32(steps), index, given, open_)
            calls, pending = 0, np.ones(1, bool)
            while pending.any():
                state, seen = run_until(network, sampler, weights, state, open_, lengths, np.int32(calls + stride))
                drawn, pending, calls = jax.device_get(seen)
                check_finite(drawn)
                done = (
                    count * gaps - pending.sum() if sampler.diffusion.process.masks else count * gaps * calls // steps
                )
                bar.update(first * gaps + int(done) - bar.n)
                if watch:
                    watch(drawn[:count, :length])
            samples.append(drawn[:count, :length])
            total_calls += int(calls)
    return np.concatenate(samples), total_calls
