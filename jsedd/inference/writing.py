"""From prompts to samples of any length. A text longer than the model is written a window at a time."""

import itertools
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from jsedd import console
from jsedd.data.tokenizers import Tokenizer
from jsedd.diffusion import Draw
from jsedd.errors import InputError
from jsedd.inference import sampling
from jsedd.inference.prompts import Prompt

if TYPE_CHECKING:
    from jsedd.inference.model import Model

MASK_SIGN = "░"
_GOLDEN = 0x9E3779B1  # Spreads a seed's windows far from other small seeds.


@dataclass(frozen=True)
class Sample:
    text: str
    tokens: list[int]

    def __str__(self) -> str:
        return self.text


class Samples(list[Sample]):
    def __init__(self, samples: Iterable[Sample], network_calls: int, steps: int | None = None) -> None:
        super().__init__(samples)
        self.network_calls, self.steps = network_calls, steps


@dataclass(frozen=True)
class Manner:
    """How to sample. None leaves a choice to the model."""

    sampler: str | None = None
    draw: Draw = Draw()  # noqa: RUF009
    steps: int | None = None  # For each window.
    seed: int = 0
    batch_size: int | None = None
    stop: bool = False
    overlap: int | None = None


def write(
    model: "Model",
    prompts: Sequence[Prompt],
    manner: Manner,
    watch: Callable[[list[str]], None] | None = None,
    first_index: int = 0,
) -> Samples:
    """One sample for each prompt. They are numbered from `first_index`, and their randomness follows from that."""
    blueprint, end = model.blueprint, model.tokenizer.end_of_text
    sampler, longest = blueprint.make_sampler(manner.sampler, manner.draw), blueprint.length
    overlap, stop = longest // 2 if manner.overlap is None else manner.overlap, manner.stop or blueprint.padded
    _check(model, prompts, overlap, stop)
    # A model of padded documents knows only rows of its own length.
    texts = [prompt.extended(longest if blueprint.padded else 0) for prompt in prompts]
    # Prompts of about the same length share one compiled loop.
    width = min(longest, max(64, 1 << (max(len(text.free) for text in texts) - 1).bit_length()))
    most_free = min(longest, max(int(text.free.sum()) for text in texts))
    steps, calls = manner.steps or blueprint.discrete_steps or max(128, most_free), 0

    with console.progress("sampling", sum(int(text.free.sum()) for text in texts), hidden=watch is not None) as bar:
        for turn in itertools.count():
            if not any(text.free.any() for text in texts):
                break
            windows = [_next_window(text, longest, overlap) for text in texts]

            def show(first: int, rows: list[np.ndarray], windows: list[slice] = windows) -> None:
                parts = zip(texts[first:], windows[first:], rows, strict=False)
                watch([_shown(np.r_[text.tokens[: at.start], row], model.tokenizer) for text, at, row in parts])  # type: ignore[misc]

            rows, made = sampling.generate(
                model.network,
                sampler,
                model.weights,
                [Prompt(*(part[at] for part in text)) for text, at in zip(texts, windows, strict=True)],
                width=width,
                steps=steps,
                seed=(manner.seed + turn * _GOLDEN) % 2**32,
                first_index=first_index,
                batch_size=manner.batch_size or model.batch_size(width),
                openers=model.tokenizer.word_openers if any(text.opens.any() for text in texts) else None,
                report=bar.update,
                watch=show if watch else None,
            )
            calls += made
            for text, prompt, at, row in zip(texts, prompts, windows, rows, strict=True):
                text.tokens[at], text.free[at] = row, False
                if stop and _size(text.tokens[: at.stop], prompt, end) < at.stop:
                    text.free[:] = False
    sizes = [_size(text.tokens, prompt, end if stop else None) for text, prompt in zip(texts, prompts, strict=True)]
    kept = [text.tokens[: min(size, len(p.free))] for text, p, size in zip(texts, prompts, sizes, strict=True)]
    samples = (Sample(model.tokenizer.decode(row), row.tolist()) for row in kept)
    return Samples(samples, calls, steps if sampler.takes_steps else None)


def _check(model: "Model", prompts: Sequence[Prompt], overlap: int, stop: bool) -> None:
    blueprint = model.blueprint
    if not 0 <= overlap < blueprint.length:
        raise InputError(f"the overlap is {overlap}: choose from 0 to {blueprint.length - 1}, below the model's length")
    if stop and model.tokenizer.end_of_text is None:
        raise InputError("this model's tokenizer has no end-of-text to stop at: leave out --stop")
    if blueprint.architecture.causal and any((prompt.free[:-1] > prompt.free[1:]).any() for prompt in prompts):
        raise InputError("an autoregressive model cannot see text after a gap: give a prefix, or use a diffusion model")
    conditions = blueprint.diffusion.process.masks or blueprint.architecture.marks_given
    if not conditions and not all(prompt.free.all() and len(prompt.free) <= blueprint.length for prompt in prompts):
        warnings.warn(
            f"this {blueprint.kernel} model reads a prompt as noisy tokens, so samples will not follow its true "
            "conditional: train with diffusion.given_probability=0.5",
            stacklevel=4,
        )


def _next_window(text: Prompt, longest: int, overlap: int) -> slice:
    """It starts `overlap` before the first free position, or sooner if the text's end would leave it short."""
    if text.free[:longest].any() and text.free[longest:].all():  # A prefix that fits is read whole.
        return slice(0, min(longest, len(text.free)))
    start = max(0, min(int(text.free.argmax()) - overlap, len(text.free) - longest))
    return slice(start, min(start + longest, len(text.free)))


def _size(tokens: np.ndarray, prompt: Prompt, end: int | None) -> int:
    """Up to the first end-of-text that follows all of the prompt's own text."""
    after = 1 + np.flatnonzero(~prompt.free).max(initial=-1)
    return int(after + np.flatnonzero(tokens[after:] == end).min(initial=len(tokens) - after))


def _shown(row: np.ndarray, tokenizer: Tokenizer) -> str:
    runs = itertools.groupby(row.tolist(), lambda token: token == tokenizer.vocab_size)
    return "".join(MASK_SIGN * len(list(run)) if masked else tokenizer.decode(list(run)) for masked, run in runs)
