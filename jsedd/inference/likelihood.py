"""The bound of many blocks, in sharded batches. Noise follows from (seed, term, draw, block), not from the batch."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jsedd import console, sharding
from jsedd.data.arrays import counted
from jsedd.data.documents import DocumentBlocks
from jsedd.data.pipeline import Blocks
from jsedd.diffusion import Objective, corrupt_batch, stratified
from jsedd.diffusion.bounds import replicate
from jsedd.diffusion.losses import sequence_losses
from jsedd.inference.evaluation import BlockLosses
from jsedd.networks.attention import is_real
from jsedd.networks.functional import Network, Weights
from jsedd.networks.transformer import Context

# When each block's own figure matters, its draws are stratified among themselves, in this many independent sets.
_REPLICATES = 4


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def batch_losses(
    network: Network,
    term: Objective,
    unstarted: bool,
    weights: Weights,
    keys: Array,
    levels: Array,
    x: Array,
    lengths: Array,
) -> Array:
    """The evaluation step: one draw of one term for each block, given its prompt. `keys` is their key data."""
    prompt, x = (x < 0).at[:, : int(unstarted)].set(True), jnp.maximum(x, ~x)
    corrupted = corrupt_batch(jax.random.wrap_key_data(keys), levels, term, x, is_real(lengths, x.shape[1]) & ~prompt)
    losses = sequence_losses(term, network.bind(weights, Context(lengths, prompt, unstarted=unstarted)), x, corrupted)
    return jax.lax.with_sharding_constraint(losses, sharding.replicated(network.placement.mesh))


def score_blocks(
    network: Network,
    objective: Objective,
    weights: Weights,
    blocks: Blocks | DocumentBlocks,
    *,
    draws: int,
    seed: int,
    batch_size: int,
    most_blocks: int | None = None,
    padding: int | None = None,
    each: bool = False,
    unstarted: bool = False,
) -> BlockLosses:
    """Score every block, or `most_blocks` evenly spaced ones. `padding` is scored, but counts as one token a block.

    Noise levels are stratified over neighbouring blocks, which is best for the total, or with `each` over a block's
    own draws.
    """
    mesh, terms = network.placement.mesh, objective.bound_terms()
    chosen = np.linspace(0, len(blocks) - 1, min(len(blocks), most_blocks or len(blocks))).round().astype(np.int64)
    draws = 1 if objective.exact else draws
    batch_size = sharding.fit_batch(mesh, min(batch_size, draws * len(chosen)))
    own = sharding.own_rows(mesh, batch_size)
    # The reconstruction term is small, and so is its variance.
    counts = {name: draws if name == "diffusion" else min(draws, max(2, draws // 4)) for name in terms}
    sets = {name: min(count, _REPLICATES) if each else count for name, count in counts.items()}
    shapes = {name: (sets[name], count // sets[name], len(chosen)) for name, count in counts.items()}

    losses = {}
    with console.progress("evaluating", sum(int(np.prod(shape)) for shape in shapes.values()) * blocks.width) as bar:
        for index, (name, term) in enumerate(terms.items()):
            keys, levels = jax.device_get(_draw(jax.random.key(seed), index, *shapes[name]))
            results = []
            for start in range(0, len(levels), batch_size):
                # The last batch is filled up with blocks of no tokens.
                items = np.minimum(start + own, len(levels) - 1)
                x, lengths = blocks.take(chosen[items % len(chosen)])
                rows = (keys[items], levels[items], x, np.where(start + own < len(levels), lengths, 0))
                batch = sharding.from_own_rows(rows, mesh, batch_size)
                results.append(batch_losses(network, term, unstarted, weights, *batch))
                jax.block_until_ready(results[-2:-1])  # One batch behind: the devices stay busy and the bar honest.
                bar.update(min(batch_size, len(levels) - start) * blocks.width)
            losses[name] = np.concatenate(jax.device_get(results))[: len(levels)].reshape(shapes[name]).mean(1)
    prior, tokens = _priors(objective, blocks, chosen, padding, unstarted)
    return BlockLosses(losses, prior, tokens, int(np.prod(shapes["diffusion"][:2])), objective.exact)


@functools.partial(jax.jit, static_argnums=(2, 3, 4))
def _draw(key: Array, term: int, replicates: int, strata: int, blocks: int) -> tuple[Array, Array]:
    """Key data and levels, for [replicates, strata, blocks] in a line."""
    keys = jax.random.split(jax.random.fold_in(key, term), replicates)
    keys, levels = jax.vmap(lambda key: replicate(key, strata * blocks))(keys)
    if strata > 1:
        first = jax.vmap(jax.random.fold_in, (0, None))(keys[:, :blocks].ravel(), 2**31 - 1)
        levels = jax.vmap(lambda key: stratified(key, strata))(first).reshape(replicates, blocks, strata).mT
    return jax.random.key_data(keys.ravel()), levels.ravel()


@functools.partial(jax.jit, static_argnums=0)
def _prior_table(objective: Objective) -> Array:
    return objective.prior_loss(jnp.arange(objective.diffusion.process.vocab_size))


def _priors(
    objective: Objective, blocks: Blocks | DocumentBlocks, chosen: np.ndarray, padding: int | None, unstarted: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Each block's prior term, and the number of tokens that it scores."""
    table, positions, priors, counts = np.float64(_prior_table(objective)), np.arange(blocks.width), [], []
    for which in np.array_split(chosen, -(-len(chosen) // 1024)):
        x, lengths = blocks.take(which)
        scored = (x >= 0) & (unstarted <= positions) & (positions < lengths[:, None])
        priors.append(np.sum(np.take(table, x), 1, where=scored))
        counts.append(np.sum(scored & counted(x, padding), 1))
    return np.concatenate(priors), np.concatenate(counts)
