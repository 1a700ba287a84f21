"""Streaming a source through a tokenizer into a file of raw ids."""

import bisect
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from jsedd.data.arrays import read_ids
from jsedd.data.sources import Source
from jsedd.data.tokenizers import IdTokenizer, Tokenizer
from jsedd.errors import InputError

_MARK_EVERY = 2**16


@dataclass(frozen=True)
class Encoded:
    """A written file of ids."""

    ids: np.ndarray
    marks: list[tuple[int, int]] | None  # (tokens, bytes) so far, now and then and at the end; None without exact text.

    def bytes_from(self, start: int, tokenizer: Tokenizer) -> int | None:
        """The UTF-8 bytes that `ids[start:]` stand for. Only the ids up to the next mark are decoded."""
        if self.marks is None:
            return None
        mark, bytes_before = self.marks[bisect.bisect_left(self.marks, (start, 0))]
        text = tokenizer.decode(self.ids[start:mark])
        whole = text.lstrip("\ufffd")  # A start inside a character leaves one of these for each byte.
        return len(text) - len(whole) + len(whole.encode()) + self.marks[-1][1] - bytes_before


def narrowest_dtype(vocab_size: int) -> np.dtype:
    """
    >>> narrowest_dtype(256).name, narrowest_dtype(50257).name
    ('uint8', 'uint16')
    """
    return np.min_scalar_type(vocab_size - 1).newbyteorder("<")


def encode_source(source: Source, tokenizer: Tokenizer, path: Path) -> Encoded:
    """Write every token of `source` to `path`."""
    dtype = narrowest_dtype(tokenizer.vocab_size)
    runs = _given_ids(source, tokenizer) if source.holds_ids() else _encoded_text(source, tokenizer)
    count, num_bytes, exact, marks = 0, 0, True, [(0, 0)]
    with path.open("wb") as file:
        for ids, size in runs:
            file.write(ids.astype(dtype).tobytes())
            count, num_bytes, exact = count + len(ids), num_bytes + (size or 0), exact and size is not None
            if count - marks[-1][0] >= _MARK_EVERY:
                marks.append((count, num_bytes))
    if not count:
        raise InputError(f"{source}: the tokenizer drops all of its text; use another data.tokenizer")
    stored = np.memmap(path, dtype, "r", shape=(count, *ids.shape[1:]))
    return Encoded(stored, [*marks, (count, num_bytes)] if exact else None)


def _given_ids(source: Source, tokenizer: Tokenizer) -> Iterator[tuple[np.ndarray, int | None]]:
    cure = "use ids made with the model's tokenizer"
    if isinstance(tokenizer, IdTokenizer):
        cure = "fix the ids, or train with a larger data.vocab_size"
    return ((slab, None) for slab in read_ids(source.files(), tokenizer.vocab_size, cure))


def _encoded_text(source: Source, tokenizer: Tokenizer) -> Iterator[tuple[np.ndarray, int | None]]:
    """Runs of ids, each with the number of bytes that it stands for, or None if it lost any."""
    separator, adds_space = _separator(tokenizer), tokenizer.adds_space()
    for index, piece in enumerate(source.pieces("tokenising")):
        if piece.first and index and separator.size:
            yield separator, 1
        text = piece.text.removeprefix(" ") if adds_space and not piece.first else piece.text
        try:
            ids, exact = tokenizer.encode_checked(text)
        except InputError as error:
            raise InputError(f"{piece.place}: {error}") from None
        yield ids, len(piece.text.encode()) if exact else None


def _separator(tokenizer: Tokenizer) -> np.ndarray:
    """What goes between documents: the end-of-text, or else the line feed that it reads as, or else nothing."""
    if tokenizer.end_of_text is not None:
        return np.array([tokenizer.end_of_text])
    try:
        return tokenizer.encode("\n")
    except InputError:
        return np.array([])
