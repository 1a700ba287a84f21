"""Documents kept apart, each perhaps after a prompt, and cut into blocks of their own."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from jsedd.data.arrays import read_ids
from jsedd.data.encoding import encode_pieces
from jsedd.data.sources import Source
from jsedd.data.tokenizers import Tokenizer


@dataclass(frozen=True)
class Document:
    ids: np.ndarray
    given: int  # So many of the ids, at the start, are its prompt.
    num_bytes: int | None  # Of the rest, unless the tokenizer lost text.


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


@dataclass(frozen=True)
class DocumentBlocks:
    """As `Blocks`, but none spans two documents. A prompt that leaves too little room loses its start.

    >>> blocks = DocumentBlocks([Document(np.arange(1, 9), 3, None), Document(np.array([9]), 0, None)], 4)
    >>> blocks.take(np.arange(3))[0].tolist(), blocks.given.tolist(), blocks.owners.tolist()
    ([[2, 3, 4, 5], [6, 7, 8, 0], [9, 0, 0, 0]], [2, 0, 0], [0, 0, 1])
    """

    documents: list[Document]
    length: int

    @functools.cached_property
    def _table(self) -> np.ndarray:
        """A row a block: its document, its start there, its size, and how much of it is given."""
        table = []
        for owner, document in enumerate(self.documents):
            size = len(document.ids)
            kept = min(document.given, max(self.length // 2, self.length - (size - document.given)))
            for start in range(document.given - kept, size, self.length):
                table.append((owner, start, min(self.length, size - start), max(0, document.given - start)))
        return np.array(table, np.int32).reshape(-1, 4)

    def __len__(self) -> int:
        return len(self._table)

    @property
    def owners(self) -> np.ndarray:
        return self._table[:, 0]

    @property
    def given(self) -> np.ndarray:
        return self._table[:, 3]

    @functools.cached_property
    def width(self) -> int:
        return int(self._table[:, 2].max(initial=1))

    def take(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ids = np.zeros((len(indices), self.width), np.int32)
        for row, (owner, start, size, _) in zip(ids, self._table[indices], strict=True):
            row[:size] = self.documents[owner].ids[start : start + size]
        return ids, self._table[indices, 2]
