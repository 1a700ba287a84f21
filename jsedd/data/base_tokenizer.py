"""What every tokenizer does, and the record that it is stored in."""

import abc
import hashlib
import tempfile
from typing import Any, ClassVar, Self

import numpy as np
from etils import epath
from numpy.typing import ArrayLike

from jsedd import storage
from jsedd.data.textfile import SURROGATE
from jsedd.errors import InputError

RECORD = "vocabulary.json"
VERSION = 1


class Tokenizer(abc.ABC):
    """Text to ids in `range(vocab_size)`, and back. A kernel's mask is not one of these ids."""

    kind: ClassVar[str]
    vocab_size: int
    end_of_text: int | None = None

    def encode(self, text: str) -> np.ndarray:
        """The int32 ids of `text`. No special token is added, and text that spells one stays text."""
        return self.encode_checked(text)[0]

    def encode_checked(self, text: str) -> tuple[np.ndarray, bool]:
        """The ids, and whether they stand for exactly the bytes of `text`."""
        ids = self.encode_unchecked(text)
        return ids, self._keeps(text, ids)

    def encode_unchecked(self, text: str) -> np.ndarray:
        """The ids, sooner, since nobody is warned if they lose text."""
        if not text.isascii() and (half := SURROGATE.search(text)):
            raise InputError(f"{half[0]!a} is a stray byte, not a character: give the text as UTF-8")
        return np.asarray(self._encode(text), np.int32)

    def decode(self, ids: ArrayLike) -> str:
        """The text of `ids`. An end-of-text is a line feed, and bytes that form no character are U+FFFD."""
        ids = np.asarray(ids, np.int64)
        if (outside := ids[(ids < 0) | (ids >= self.vocab_size)]).size:
            raise InputError(f"token id {outside[0]} is out of range: use ids from 0 to {self.vocab_size - 1}")
        first, *others = np.split(ids, np.flatnonzero(ids == self.end_of_text))
        return "\n".join(self._decode(run.tolist()) for run in [first, *(run[1:] for run in others)])

    def adds_space(self) -> bool:
        """Whether `encode` acts as if a space came before its text, as T5's and Llama's tokenizers do."""
        return False

    @property
    def word_openers(self) -> np.ndarray | None:
        """Which tokens bring a space before them, where a space is usually part of the next token."""
        return None

    def save(self, folder: epath.Path) -> None:
        """Write the files that `load_tokenizer` reads."""
        folder = storage.as_path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        storage.write_record(folder / RECORD, VERSION, {"kind": self.kind, **self._store(folder)})

    def digest(self) -> str:
        """The SHA-256 of what `save` writes."""
        with tempfile.TemporaryDirectory() as folder:
            self.save(epath.Path(folder))
            files = sorted(epath.Path(folder).iterdir())
            return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()

    @classmethod
    def restore(cls, folder: epath.Path, record: dict[str, Any]) -> Self:
        """The inverse of `_store`."""
        return cls(**record)

    def _store(self, folder: epath.Path) -> dict[str, Any]:
        """Write any model file, and return the rest for the record."""
        return {}

    def _keeps(self, text: str, ids: np.ndarray) -> bool:
        return True

    @abc.abstractmethod
    def _encode(self, text: str) -> ArrayLike: ...

    @abc.abstractmethod
    def _decode(self, ids: list[int]) -> str:
        """The text of ids that are in range, none of them the end-of-text."""
