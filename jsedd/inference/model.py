"""What `jsedd.load` and `jsedd.train` return."""

import functools
import itertools
import numbers
import os
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from jsedd import sharding
from jsedd.data.corpus import tokenize
from jsedd.data.sources import Source
from jsedd.data.tokenizers import Tokenizer
from jsedd.diffusion import Diffusion, Draw, make_sampler
from jsedd.diffusion.numerics import is_known
from jsedd.errors import InputError
from jsedd.inference import likelihood, sampling
from jsedd.inference.blueprint import Blueprint
from jsedd.inference.prompts import encode_prompt
from jsedd.networks.functional import Network, Weights
from jsedd.networks.transformer import Context
from jsedd.storage import PathLike

MASK_SIGN = "░"
_TOKENS_PER_DEVICE = 8192


@dataclass(frozen=True)
class Sample:
    text: str
    tokens: list[int]

    def __str__(self) -> str:
        return self.text


class Samples(list[Sample]):
    def __init__(self, samples: Iterable[Sample], network_calls: int) -> None:
        super().__init__(samples)
        self.network_calls = network_calls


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
        return (
            f"Model({blueprint.kernel} process, {blueprint.schedule} schedule, {blueprint.output} output, "
            f"{size:,} parameters, {blueprint.vocab_size:,} tokens, length {blueprint.length:,}, step {self.step})"
        )

    @property
    def diffusion(self) -> Diffusion:
        return self.blueprint.diffusion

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
        watch: Callable[[list[str]], None] | None = None,
    ) -> Samples:
        """Fill in the prompt's gaps, or continue it. `watch` is given a batch's texts after every network call."""
        _check_counts(seed, num=num, length=length, steps=steps, batch_size=batch_size)
        blueprint = self.blueprint
        encoded = encode_prompt(prompt, self.tokenizer, length, blueprint.length)
        method = make_sampler(sampler or blueprint.sampler, self.diffusion, Draw(temperature, top_k, top_p, gumbel32))
        if not (encoded.free.all() or self.diffusion.process.masks or blueprint.architecture.marks_given):
            warnings.warn(
                f"this {blueprint.kernel} model reads a prompt as noisy tokens, so samples will not follow its true "
                "conditional: train with diffusion.given_probability=0.5",
                stacklevel=2,
            )
        # Prompts of about the same length share one compiled loop.
        width = min(blueprint.length, max(64, 1 << (len(encoded.tokens) - 1).bit_length()))
        rows, calls = sampling.generate(
            self.network,
            method,
            self.weights,
            encoded,
            width=width,
            num=num,
            steps=steps or blueprint.discrete_steps or max(128, int(encoded.free.sum())),
            seed=seed,
            batch_size=batch_size or self._batch_size(width),
            watch=None if watch is None else lambda rows: watch([self._show(row) for row in rows]),
        )
        return Samples((Sample(self.tokenizer.decode(row), row.tolist()) for row in rows), calls)

    def evaluate(
        self,
        source: PathLike,
        *,
        draws: int = 8,
        seed: int = 0,
        normalize: bool = False,
        field: str = "",
        encoding: str = "",
        batch_size: int | None = None,
    ) -> likelihood.Evaluation:
        """Bound the negative log-likelihood of every token of a file, folder or glob."""
        _check_counts(seed, draws=draws, batch_size=batch_size)
        if not os.fspath(source):
            raise InputError("the path of the data is empty: name a file, a folder or a glob")
        objective = self.blueprint.loss
        if normalize:
            objective = replace(objective, diffusion=self.diffusion.normalized())
        tokens = tokenize(Source(os.fspath(source), field, encoding), self.tokenizer)
        length = min(self.blueprint.length, tokens.ids.shape[-1])
        return likelihood.evaluate(
            self.network,
            objective,
            self.weights,
            tokens,
            length=length,
            draws=draws,
            seed=seed,
            batch_size=batch_size or self._batch_size(length),
        )

    def _batch_size(self, length: int) -> int:
        return max(1, _TOKENS_PER_DEVICE // length) * sharding.batch_shards(self.network.placement.mesh)

    def _show(self, row: np.ndarray) -> str:
        runs = itertools.groupby(row.tolist(), lambda token: token == self.blueprint.vocab_size)
        return "".join(
            MASK_SIGN * len(list(run)) if masked else self.tokenizer.decode(list(run)) for masked, run in runs
        )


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


def _check_counts(seed: int, **counts: int | None) -> None:
    if not (isinstance(seed, numbers.Integral) and 0 <= seed < 2**32):
        raise InputError(f"the seed is {seed!r}: give an integer from 0 to {2**32 - 1}")
    for name, count in counts.items():
        if count is not None and not (isinstance(count, numbers.Integral) and 0 < count < 2**31):
            raise InputError(f"{name} is {count!r}: give a positive integer")
