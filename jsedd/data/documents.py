"""Documents kept apart, each perhaps after a prompt, and cut into blocks of their own."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from jsedd import console
from jsedd.data.arrays import read_ids
from jsedd.data.encoding import Runs, encode_pieces
from jsedd.data.sources import Source
from jsedd.data.tokenizers import Tokenizer
from jsedd.errors import InputError


@dataclass(frozen=True)
class Document:
    ids: np.ndarray
    given: int  # So many of the ids, at the start, are its prompt.
    num_bytes: int | None  # Of the rest, unless the tokenizer lost text.

    def ended(self, end_of_text: int) -> "Document":
        num_bytes = None if self.num_bytes is None else self.num_bytes + 1
        return replace(self, ids=np.append(self.ids, end_of_text), num_bytes=num_bytes)

    def blocks(self, length: int) -> list[np.ndarray]:
        """With each id of the prompt as ~id. A prompt that leaves too little room loses its start.

        >>> [block.tolist() for block in Document(np.arange(1, 9), 3, None).blocks(4)]
        [[-3, -4, 4, 5], [6, 7, 8]]
        """
        ids = self.ids.astype(np.int32)
        ids[: self.given] = ~ids[: self.given]
        kept = min(self.given, max(length // 2, length - (len(ids) - self.given)))
        return [ids[start : start + length] for start in range(self.given - kept, len(ids), length)]


def read_documents(source: Source, tokenizer: Tokenizer) -> Iterator[Document]:
    """Of an array of ids, each row is a document."""
    if source.holds_ids():
        slabs = list(read_ids(source.files(), tokenizer.vocab_size, "use ids made with the model's tokenizer"))
        yield from (Document(row, 0, None) for row in np.atleast_2d(np.concatenate(slabs)))
        return
    parts: list = []
    for piece, (ids, exact) in encode_pieces(source.pieces("tokenising"), tokenizer, tokenizer.encode_checked):
        if piece.first and parts:
            yield _joined(parts)
            parts = []
        parts.append((ids, piece.prompt, len(piece.text.encode()) if exact else None))
    yield _joined(parts)


def _joined(parts: list[tuple[np.ndarray, bool, int | None]]) -> Document:
    sizes = [size for _, prompt, size in parts if not prompt]
    given = sum(len(ids) for ids, prompt, _ in parts if prompt)
    return Document(np.concatenate([part[0] for part in parts]), given, None if None in sizes else sum(sizes))  # type: ignore[arg-type]


def _stacked(blocks: list[np.ndarray], width: int, filler: int) -> np.ndarray:
    rows = np.full((len(blocks), width), filler, np.int32)
    for row, block in zip(rows, blocks, strict=True):
        row[: len(block)] = block
    return rows


def padded_rows(source: Source, tokenizer: Tokenizer, length: int) -> Runs:
    """Each document's blocks, the last one filled up with end-of-text."""
    if source.protocol or source.holds_ids():
        raise InputError(f"{source} is read as {'packed text' if source.protocol else 'ids'}: leave out data.padded")
    if (end := tokenizer.end_of_text) is None:
        raise InputError(
            "padding needs an end-of-text, and the tokenizer has none: give several documents (a plain text file is"
            " one; a row of JSONL or CSV, or a FASTA record, is one too), or use data.tokenizer=byte"
        )
    count, cut, longest = 0, 0, 0
    for document in (each.ended(end) for each in read_documents(source, tokenizer)):
        count, cut, longest = count + 1, cut + (len(document.ids) > length), max(longest, len(document.ids))
        yield _stacked(document.blocks(length), length, end), document.num_bytes
    if cut:
        console.say(
            f"warning: {cut:,} of {count:,} documents do not fit data.length={length:,}, so they are cut into several"
            f" rows, and samples may be fragments; the longest needs {longest:,}"
        )


@dataclass(frozen=True)
class DocumentBlocks:
    """As `Blocks`, but none spans two documents. With `padding`, all are filled up with that token."""

    documents: list[Document]
    length: int
    padding: int | None = None

    @functools.cached_property
    def _blocks(self) -> list[tuple[int, np.ndarray]]:
        return [(owner, block) for owner, each in enumerate(self.documents) for block in each.blocks(self.length)]

    def __len__(self) -> int:
        return len(self._blocks)

    @property
    def owners(self) -> np.ndarray:
        return np.array([owner for owner, _ in self._blocks])

    @functools.cached_property
    def width(self) -> int:
        return max(len(block) for _, block in self._blocks) if self.padding is None else self.length

    def take(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        blocks = [self._blocks[index][1] for index in indices]
        sizes = [len(block) if self.padding is None else self.length for block in blocks]
        return _stacked(blocks, self.width, self.padding or 0), np.array(sizes, np.int32)
