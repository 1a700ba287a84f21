"""The bound on a whole corpus, in sharded batches. Noise follows from (seed, term, draw, block), not from the batch."""

import functools
import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jsedd import console, sharding
from jsedd.data.corpus import Tokens
from jsedd.data.pipeline import Blocks
from jsedd.diffusion import Objective, corrupt_batch
from jsedd.diffusion.bounds import replicate, summarize
from jsedd.diffusion.losses import sequence_losses
from jsedd.errors import NonFiniteError
from jsedd.networks.attention import is_real
from jsedd.networks.functional import Network, Weights
from jsedd.networks.transformer import Context


@dataclass(frozen=True)
class Evaluation:
    """An upper bound on the negative log-likelihood. `stderr` is its Monte Carlo error, in nats a token."""

    nats_per_token: float
    stderr: float | None  # None for one draw of one block.
    perplexity: float
    bits_per_byte: float | None  # None for token ids, and for a tokenizer that loses text.
    tokens: int
    terms: dict[str, float]
    draws: int

    def __str__(self) -> str:
        error = "" if self.stderr is None else f" ± {self.stderr:.4f}"
        per_byte = "" if self.bits_per_byte is None else f", {self.bits_per_byte:.3f} bits a byte"
        return (
            f"{self.nats_per_token:.4f}{error} nats a token ({self.nats_per_token / math.log(2):.3f} bits){per_byte}, "
            f"perplexity {self.perplexity:,.2f}, on {self.tokens:,} tokens"
        )


@functools.partial(jax.jit, static_argnums=(0, 1))
def batch_losses(
    network: Network, term: Objective, weights: Weights, keys: Array, levels: Array, x: Array, lengths: Array
) -> Array:
    """The evaluation step: one draw of one term for each block. `keys` is their key data."""
    corrupted = corrupt_batch(jax.random.wrap_key_data(keys), levels, term, x, is_real(lengths, x.shape[1]))
    losses = sequence_losses(term, network.bind(weights, Context(lengths)), x, corrupted)
    return jax.lax.with_sharding_constraint(losses, sharding.replicated(network.placement.mesh))


def evaluate(
    network: Network,
    objective: Objective,
    weights: Weights,
    tokens: Tokens,
    *,
    length: int,
    draws: int,
    seed: int,
    batch_size: int,
    most_blocks: int | None = None,
) -> Evaluation:
    """Score every token, or those of `most_blocks` evenly spaced blocks."""
    mesh, blocks = network.placement.mesh, Blocks(tokens, length)
    chosen = np.linspace(0, len(blocks) - 1, min(len(blocks), most_blocks or len(blocks))).round().astype(np.int64)
    terms = objective.bound_terms()
    # The reconstruction term is small, and so is its variance.
    repeats = {name: draws if name == "diffusion" else min(draws, max(2, draws // 4)) for name in terms}
    batch_size = sharding.fit_batch(mesh, min(batch_size, draws * len(chosen)))
    own = sharding.own_rows(mesh, batch_size)

    losses = {}
    with console.progress("evaluating", sum(repeats.values()) * len(chosen) * blocks.width) as bar:
        for index, (name, term) in enumerate(terms.items()):
            keys, levels = jax.device_get(_draw(jax.random.key(seed), index, repeats[name], len(chosen)))
            results = []
            for start in range(0, len(levels), batch_size):
                # The last batch is filled up with blocks of no tokens.
                items = np.minimum(start + own, len(levels) - 1)
                x, lengths = blocks.take(chosen[items % len(chosen)])
                batch = (keys[items], levels[items], x, np.where(start + own < len(levels), lengths, 0))
                results.append(batch_losses(network, term, weights, *sharding.from_own_rows(batch, mesh, batch_size)))
                jax.block_until_ready(results[-2:-1])  # One batch behind: the devices stay busy and the bar honest.
                bar.update(min(batch_size, len(levels) - start) * blocks.width)
            losses[name] = np.concatenate(jax.device_get(results))[: len(levels)].reshape(repeats[name], -1)

    counts = _count_tokens(blocks, chosen, objective.diffusion.process.vocab_size)
    prior = counts @ np.asarray(_prior_table(objective), np.float64)
    bound = jax.device_get(jax.jit(summarize)(losses, prior, float(counts.sum())))
    parts = {name: float(getattr(bound, name)) for name in ("diffusion", "prior", "reconstruction")}
    nats = sum(parts.values())
    if not nats < 700:  # Past that, the perplexity is infinite too.
        raise NonFiniteError(f"the bound is {nats}: the model has diverged, so try an earlier checkpoint")
    return Evaluation(
        nats_per_token=nats,
        stderr=float(bound.stderr) if np.isfinite(bound.stderr) else None,
        perplexity=math.exp(nats),
        bits_per_byte=nats * tokens.ids.size / tokens.num_bytes / math.log(2) if tokens.num_bytes else None,
        tokens=int(counts.sum()),
        terms=parts,
        draws=draws,
    )


@functools.partial(jax.jit, static_argnums=(2, 3))
def _draw(key: Array, term: int, draws: int, blocks: int) -> tuple[Array, Array]:
    keys, levels = jax.vmap(lambda key: replicate(key, blocks))(jax.random.split(jax.random.fold_in(key, term), draws))
    return jax.random.key_data(keys.ravel()), levels.ravel()


@functools.partial(jax.jit, static_argnums=0)
def _prior_table(objective: Objective) -> Array:
    return objective.prior_loss(jnp.arange(objective.diffusion.process.vocab_size))


def _count_tokens(blocks: Blocks, chosen: np.ndarray, vocab_size: int) -> np.ndarray:
    counts = np.zeros(vocab_size, np.int64)
    for start in range(0, len(chosen), 1024):
        x, lengths = blocks.take(chosen[start : start + 1024])
        counts += np.bincount(x[np.arange(blocks.width) < lengths[:, None]], minlength=vocab_size)
    return counts
