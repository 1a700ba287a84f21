"""A file of prompts, read and answered a batch at a time."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from jsedd.data import readers
from jsedd.data.sources import Source
from jsedd.data.textfile import TextFile
from jsedd.errors import InputError
from jsedd.inference.model import Model
from jsedd.inference.prompts import Prompt, encode_prompt
from jsedd.inference.writing import Manner, write


def answer(model: Model, source: Source, manner: Manner, num: int, length: int | None) -> Iterator[dict[str, Any]]:
    """`num` records for each prompt, in order. Every prompt is checked before the first is answered."""
    source = replace(source, field=source.field or model.blueprint.prompt_field)
    if not sum(1 for _ in _prompts(model, source, length)):
        raise InputError(f"{source} has no prompts: give one a line, or one a row")
    wanted = (each for each in _prompts(model, source, length) for _ in range(num))
    size = manner.batch_size or model.batch_size(model.blueprint.length)
    for first in itertools.count(0, size):
        if not (batch := list(itertools.islice(wanted, size))):
            return
        samples = write(model, [prompt for _, prompt in batch], manner, first_index=first)
        for (text, prompt), sample in zip(batch, samples, strict=True):
            # From the first gap on. What precedes it is decoded the same with or without what follows.
            given = sample.tokens[: np.flatnonzero(prompt.free).min(initial=len(prompt.free))]
            start = len(model.tokenizer.decode(given).rstrip("\ufffd"))
            yield {"prompt": text, "response": sample.text[start:], "text": sample.text, "tokens": sample.tokens}


def _prompts(model: Model, source: Source, length: int | None) -> Iterator[tuple[str, Prompt]]:
    for place, text in _texts(source):
        try:
            yield text, encode_prompt(text, model.tokenizer, length, model.blueprint)
        except InputError as error:
            raise InputError(f"{place}: {error}") from None


def _texts(source: Source) -> Iterator[tuple[str, str]]:
    """A document each; but of a plain text file, a line each."""
    if source.is_tfds() or not all(readers.is_plain(path) for path in source.files()):
        for place, pieces in itertools.groupby(source.pieces("reading prompts"), lambda piece: piece.place):
            yield place, "".join(piece.text for piece in pieces)
        return
    for file in (TextFile(path, source.encoding, lambda _: None) for path in source.files()):
        yield from ((file.place(n), line.removesuffix("\n")) for n, line in enumerate(file.lines(), 1) if line.strip())
