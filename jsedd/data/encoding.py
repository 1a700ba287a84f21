"""Streaming a source through a tokenizer into a file of raw ids."""

import bisect
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from jsedd.data.arrays import counted, read_ids
from jsedd.data.protocols import GROUP, pack
from jsedd.data.readers import Piece
from jsedd.data.shards import Shards
from jsedd.data.sources import Source
from jsedd.data.tokenizers import IdTokenizer, Tokenizer
from jsedd.errors import InputError

T = TypeVar("T")
Runs = Iterator[tuple[np.ndarray, int | None]]  # Ids, each with the bytes that they stand for, or None if any are lost.

_MARK_EVERY = 2**16


@dataclass(frozen=True)
class Encoded:
    """Ids that have been written."""

    ids: np.ndarray | Shards
    marks: list[tuple[int, int]] | None  # (tokens, bytes) so far, now and then and at the end; None without exact text.

    def bytes_from(self, start: int, tokenizer: Tokenizer) -> int | None:
        """The UTF-8 bytes that `ids[start:]` stand for. Only the ids up to the next mark are decoded."""
        if self.marks is None:
            return None
        mark, bytes_before = self.marks[bisect.bisect_left(self.marks, (start, 0))]
        ids = self.ids[start:mark]
        text = tokenizer.decode(ids[counted(ids, tokenizer.end_of_text)] if ids.ndim == 2 else ids)
        whole = text.lstrip("\ufffd")  # A start inside a character leaves one of these for each byte.
        return len(text) - len(whole) + len(whole.encode()) + self.marks[-1][1] - bytes_before


def narrowest_dtype(vocab_size: int) -> np.dtype:
    """
    >>> narrowest_dtype(256).name, narrowest_dtype(50257).name
    ('uint8', 'uint16')
    """
    return np.min_scalar_type(vocab_size - 1).newbyteorder("<")


def encode_source(source: Source, tokenizer: Tokenizer, path: Path, length: int) -> Encoded:
    """Write every token of `source` to `path`, or under a protocol its blocks of `length`."""
    if source.holds_ids():
        runs = _given_ids(source, tokenizer)
    elif source.protocol:
        runs = packed_text(source.pieces("tokenising"), tokenizer, length)
    else:
        runs = joined_text(source.pieces("tokenising"), tokenizer)
    return write_runs(runs, narrowest_dtype(tokenizer.vocab_size), path, no_tokens(source, length))


def write_runs(runs: Runs, dtype: np.dtype, path: Path, if_empty: InputError) -> Encoded:
    count, num_bytes, exact, marks = 0, 0, True, [(0, 0)]
    with path.open("wb") as file:
        for ids, size in runs:
            file.write(ids.astype(dtype).tobytes())
            count, num_bytes, exact = count + len(ids), num_bytes + (size or 0), exact and size is not None
            if (count - marks[-1][0]) * math.prod(ids.shape[1:]) >= _MARK_EVERY:
                marks.append((count, num_bytes))
    if not count:
        raise if_empty
    stored = np.memmap(path, dtype, "r", shape=(count, *ids.shape[1:]))
    return Encoded(stored, [*marks, (count, num_bytes)] if exact else None)


def no_tokens(source: Source, length: int) -> InputError:
    if not source.protocol:
        return InputError(f"{source}: the tokenizer drops all of its text; use another data.tokenizer")
    return InputError(
        f"{source} is too short for {source.protocol}: no {GROUP:,} rows of it fill a block of {length:,} tokens;"
        " give more text, or leave out the protocol"
    )


def _given_ids(source: Source, tokenizer: Tokenizer) -> Runs:
    cure = "use ids made with the model's tokenizer"
    if isinstance(tokenizer, IdTokenizer):
        cure = "fix the ids, or train with a larger data.vocab_size"
    return ((slab, None) for slab in read_ids(source.files(), tokenizer.vocab_size, cure))


def joined_text(pieces: Iterable[Piece], tokenizer: Tokenizer, follows: bool = False) -> Runs:
    """Every token, with a separator between documents. `follows` says that other text came before."""
    between = separator(tokenizer)
    for index, (piece, (ids, exact)) in enumerate(encode_pieces(pieces, tokenizer, tokenizer.encode_checked)):
        if piece.first and (index or follows) and between.size:
            yield between, 1
        yield ids, len(piece.text.encode()) if exact else None


def packed_text(pieces: Iterable[Piece], tokenizer: Tokenizer, length: int) -> Runs:
    """A protocol's blocks. It rewrites text and drops some, so they stand for no bytes of the source."""
    runs = ((ids, piece.first) for piece, ids in encode_pieces(pieces, tokenizer, tokenizer.encode_unchecked))
    return ((blocks, None) for blocks in pack(runs, separator(tokenizer), length))


def encode_pieces(
    pieces: Iterable[Piece], tokenizer: Tokenizer, encode: Callable[[str], T]
) -> Iterator[tuple[Piece, T]]:
    """Each piece with what `encode`, a method of `tokenizer`, makes of it as a part of its document."""
    adds_space = tokenizer.adds_space()
    for piece in pieces:
        try:
            yield piece, encode(piece.text.removeprefix(" ") if adds_space and not piece.first else piece.text)
        except InputError as error:
            raise InputError(f"{piece.place}: {error}") from None


def separator(tokenizer: Tokenizer) -> np.ndarray:
    """What goes between documents: the end-of-text, or else the line feed that it reads as, or else nothing."""
    if tokenizer.end_of_text is not None:
        return np.array([tokenizer.end_of_text])
    try:
        return tokenizer.encode("\n")
    except InputError:
        return np.array([], np.int32)
