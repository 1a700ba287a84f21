"""What `jsedd.load` and `jsedd.train` return."""

import functools
import numbers
import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from jsedd import sharding
from jsedd.data.corpus import tokenize
from jsedd.data.documents import DocumentBlocks, read_documents
from jsedd.data.pipeline import Blocks
from jsedd.data.sources import Source
from jsedd.data.tokenizers import Tokenizer
from jsedd.diffusion import Diffusion, Draw
from jsedd.diffusion.numerics import is_known
from jsedd.errors import InputError
from jsedd.inference import likelihood
from jsedd.inference.blueprint import Blueprint
from jsedd.inference.evaluation import Evaluation, by_document, mean_block_perplexity, overall
from jsedd.inference.prompts import encode_prompt
from jsedd.inference.writing import Manner, Samples, write
from jsedd.networks.functional import Network, Weights
from jsedd.networks.transformer import Context
from jsedd.storage import PathLike

_TOKENS_PER_DEVICE = 8192


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A trained model. `step` is the number of updates it has had, if that is known."""

    blueprint: Blueprint
    network: Network
    weights: Weights
    tokenizer: Tokenizer
    step: int | None = None

    def __repr__(self) -> str:
        blueprint, size = self.blueprint, sum(leaf.size for leaf in jax.tree.leaves(self.weights))
        kind = f"{blueprint.kernel} process, {blueprint.schedule} schedule, {blueprint.output} output"
        return (
            f"Model({'autoregressive' if blueprint.architecture.causal else kind}, "
            f"{size:,} parameters, {blueprint.vocab_size:,} tokens, length {blueprint.length:,}, step {self.step})"
        )

    @property
    def diffusion(self) -> Diffusion:
        return self.blueprint.diffusion

    @property
    def padding(self) -> int | None:
        """The token that fills up a document's row, for a model that was trained so."""
        return self.tokenizer.end_of_text if self.blueprint.padded else None

    def __call__(self, tokens: ArrayLike, total_noise: ArrayLike, lengths: ArrayLike | None = None) -> Array:
        """The network's own rows, which makes a model a network for `jsedd.diffusion`."""
        tokens, states = jnp.asarray(tokens), self.diffusion.process.num_states
        if tokens.ndim != 2 or not tokens.size or not jnp.issubdtype(tokens.dtype, jnp.integer):
            raise InputError(f"the tokens are {tokens.dtype}{list(tokens.shape)}: give integers, [batch, length]")
        if is_known(tokens) and not 0 <= (ids := np.asarray(tokens)).min() <= ids.max() < states:
            raise InputError(f"token ids run from {ids.min()} to {ids.max()}: use 0 to {states - 1}")
        noise = _per_sequence(total_noise, len(tokens), "total_noise")
        lengths = None if lengths is None else _per_sequence(lengths, len(tokens), "lengths")
        return _rows(self.network, self.weights, tokens, noise, lengths)

    def log_score(
        self,
        tokens: Int[ArrayLike, "batch length"],
        total_noise: Float[ArrayLike, " batch"],
        lengths: Int[ArrayLike, " batch"] | None = None,
    ) -> Float[Array, "batch length states"]:
        """log p(tokens with y at i) / p(tokens). Positions from `lengths` on are padding, and change nothing."""
        rows = self(tokens, total_noise, lengths)
        noise = _per_sequence(total_noise, len(rows), "total_noise")
        return self.diffusion.log_score(rows, jnp.asarray(tokens), noise[:, None])

    def sample(
        self,
        prompt: str = "",
        *,
        num: int = 1,
        length: int | None = None,
        steps: int | None = None,
        sampler: str | None = None,
        seed: int = 0,
        temperature: float = 1.0,
        top_k: int = 0,
        top_p: float = 1.0,
        gumbel32: bool = False,
        batch_size: int | None = None,
        stop: bool = False,
        overlap: int | None = None,
        watch: Callable[[list[str]], None] | None = None,
    ) -> Samples:
        """Fill in the prompt's gaps, or continue it. `watch` is given a batch's texts after every network call.

        Past the model's length, each window keeps `overlap` tokens of the last. `stop` ends at an end-of-text.
        """
        check_counts(seed, num=num, length=length, steps=steps, batch_size=batch_size)
        prompts = [encode_prompt(prompt, self.tokenizer, length, self.blueprint)] * num
        draw = Draw(temperature, top_k, top_p, gumbel32)
        return write(self, prompts, Manner(sampler, draw, steps, seed, batch_size, stop, overlap), watch)

    def evaluate(
        self,
        source: PathLike,
        *,
        draws: int | None = None,
        seed: int = 0,
        normalize: bool = False,
        field: str = "",
        encoding: str = "",
        batch_size: int | None = None,
        protocol: str = "",
        per_document: bool = False,
        prompt_field: str = "",
    ) -> Evaluation:
        """Bound the negative log-likelihood of every token of a source, or of the tokens that a protocol keeps.

        With `per_document` or `prompt_field`, each document is scored by itself, given the text in that field.
        """
        check_counts(seed, draws=draws, batch_size=batch_size)
        if not os.fspath(source):
            raise InputError("the path of the data is empty: name a file, a folder or a glob")
        if protocol and (per_document or prompt_field or self.blueprint.padded):
            raise InputError("a protocol packs documents together, and here they are scored apart: leave it out")
        blueprint, data = self.blueprint, Source(os.fspath(source), field, encoding, protocol, prompt_field)
        objective = replace(blueprint.loss, diffusion=self.diffusion.normalized()) if normalize else blueprint.loss
        each, unstarted = bool(per_document or protocol), bool(protocol) and not blueprint.knows_start
        if blueprint.prompt_field and not prompt_field:
            warnings.warn("this model was trained on pairs: name their prompts with --prompt-field", stacklevel=2)
        blocks, bytes_per_token = self._blocks(data, per_document or bool(prompt_field) or blueprint.padded)
        losses = likelihood.score_blocks(
            self.network,
            objective,
            self.weights,
            blocks,
            draws=draws or (64 if each else 8),
            seed=seed,
            batch_size=batch_size or self.batch_size(blocks.width),
            padding=self.padding,
            each=each,
            unstarted=unstarted,
        )
        result = replace(overall(losses, bytes_per_token), protocol=protocol or None, data_digest=data.digest())
        if isinstance(blocks, DocumentBlocks) and per_document:
            return replace(result, documents=by_document(losses, blocks.owners, len(blocks.documents)))
        return replace(result, mean_block_perplexity=mean_block_perplexity(losses)) if protocol else result

    def _blocks(self, source: Source, apart: bool) -> tuple[Blocks | DocumentBlocks, float | None]:
        """The blocks to score, and the bytes that a scored token stands for."""
        if not apart:
            tokens = tokenize(source, self.tokenizer, self.blueprint.length)
            return Blocks(tokens, self.blueprint.length), tokens.bytes_per_token()
        documents = list(read_documents(source, self.tokenizer))
        if self.padding is not None:
            documents = [document.ended(self.padding) for document in documents]
        if not (count := sum(len(document.ids) - document.given for document in documents)):
            raise InputError(f"{source} has no token to score: check --field, and the tokenizer")
        sizes = [document.num_bytes for document in documents if document.num_bytes is not None]
        blocks = DocumentBlocks(documents, self.blueprint.length, self.padding)
        return blocks, sum(sizes) / count if len(sizes) == len(documents) else None

    def batch_size(self, length: int) -> int:
        """The sequences of that length to take at a time, unless told."""
        return max(1, _TOKENS_PER_DEVICE // length) * sharding.batch_shards(self.network.placement.mesh)


@functools.partial(jax.jit, static_argnums=0)
def _rows(network: Network, weights: Weights, tokens: Array, noise: Array, lengths: Array | None) -> Array:
    order = np.arange(sharding.fit_batch(network.placement.mesh, len(tokens))) % len(tokens)
    context = Context(None if lengths is None else lengths[order])
    return network.bind(weights, context)(tokens[order], noise[order])[: len(tokens)]


def _per_sequence(values: ArrayLike, batch: int, name: str) -> Array:
    values = jnp.asarray(values)
    if values.shape not in ((), (batch,)):
        raise InputError(f"{name} has shape {list(values.shape)}: give one number, or one for each of {batch} rows")
    return jnp.broadcast_to(values, (batch,))


def check_counts(seed: int, **counts: int | None) -> None:
    if not (isinstance(seed, numbers.Integral) and 0 <= seed < 2**32):
        raise InputError(f"the seed is {seed!r}: give an integer from 0 to {2**32 - 1}")
    for name, count in counts.items():
        if count is not None and not (isinstance(count, numbers.Integral) and 0 < count < 2**31):
            raise InputError(f"{name} is {count!r}: give a positive integer")
