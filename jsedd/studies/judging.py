"""Texts as an autoregressive judge sees them. This says how plausible they are, and bounds nothing."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jsedd import console, sharding
from jsedd.data.documents import Document, DocumentBlocks
from jsedd.diffusion.numerics import entry
from jsedd.diffusion.rows import map_rows
from jsedd.errors import InputError
from jsedd.inference.model import Model
from jsedd.inference.writing import Sample
from jsedd.networks.attention import is_real
from jsedd.networks.functional import Network, Weights
from jsedd.networks.transformer import Context


class Reading(NamedTuple):
    """One entry a text."""

    ids: list[np.ndarray]  # In the judge's tokens.
    nats: np.ndarray  # Of all tokens but the first.
    features: np.ndarray  # The last token's, after the final norm.


def read(judge: Model, texts: Sequence[Sample], length: int) -> Reading:
    """Read the first `length` tokens of each text that has two or more."""
    ids = [row[:length] for text in texts if len(row := _tokens(judge, text)) > 1]
    if not ids:
        raise InputError("no text has two tokens or more, so there is nothing to judge: give longer ones")
    mesh, blocks = judge.network.placement.mesh, DocumentBlocks([Document(row, 0, None) for row in ids], length)
    # Texts of about the same length share one compilation.
    width = min(judge.blueprint.length, blocks.width + -blocks.width % 64)
    size = sharding.fit_batch(mesh, min(len(ids), judge.batch_size(width)))
    results = []
    with console.progress("judging", len(ids), unit="text") as bar:
        for start in range(0, len(ids), size):
            x, lengths = blocks.take(np.minimum(start + sharding.own_rows(mesh, size), len(ids) - 1))
            batch = sharding.from_own_rows((np.pad(x, [(0, 0), (0, width - blocks.width)]), lengths), mesh, size)
            results.append(jax.device_get(_read_batch(judge.network, judge.weights, *batch)))
            bar.update(min(size, len(ids) - start))
    return Reading(ids, *(np.concatenate(parts)[: len(ids)] for parts in zip(*results, strict=True)))


def _tokens(judge: Model, text: Sample) -> np.ndarray:
    """A sample's own tokens, if they are the judge's: encoding its text again would lose each end-of-text."""
    tokenizer = judge.tokenizer
    same = text.tokens and max(text.tokens) < tokenizer.vocab_size and tokenizer.decode(text.tokens) == text.text
    return np.array(text.tokens) if same else tokenizer.encode(text.text)


@functools.partial(jax.jit, static_argnums=0)
def _read_batch(network: Network, weights: Weights, x: Array, lengths: Array) -> tuple[Array, Array]:
    def surprise(rows: Array, x: Array) -> Array:
        return -entry(jax.nn.log_softmax(rows[:, :-1]), x)

    bound, width = network.bind(weights, Context(lengths, unstarted=True)), x.shape[1]
    features = bound.trunk(x, jnp.zeros(len(x)))
    nats = map_rows(surprise, bound, features, x, is_real(lengths, width).at[:, 0].set(False)).sum(1)
    # Features stand one place after their token, and the very last wraps around.
    last = jnp.take_along_axis(features, (lengths % width)[:, None, None], 1)[:, 0].astype(jnp.float32)
    return jax.lax.with_sharding_constraint((nats, last), sharding.replicated(network.placement.mesh))


def perplexities(reading: Reading) -> dict[str, Any]:
    """Repetitive text has a low perplexity too, so the entropy of each text's tokens goes with it."""
    nats, counts = np.asarray(reading.nats, np.float64), np.array([len(row) - 1 for row in reading.ids])
    mean = nats.sum() / counts.sum()
    # The standard error of a ratio of sums.
    error = np.std(nats - mean * counts, ddof=1) * math.sqrt(len(nats)) / counts.sum() if len(nats) > 1 else None
    shares = (np.unique(row, return_counts=True)[1] / len(row) for row in reading.ids)
    return {
        "samples": len(nats),
        "generative_perplexity": math.exp(mean),
        "generative_perplexity_stderr": None if error is None else math.exp(mean) * float(error),
        "mean_sample_perplexity": float(np.exp(nats / counts).mean()),
        "token_entropy": float(np.mean([-share @ np.log(share) for share in shares])),
    }
