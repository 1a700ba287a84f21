"""The tokenizers that need no model file, and finding any tokenizer by name or in a folder."""

import difflib
import re
from typing import Any

import numpy as np
from etils import epath

from jsedd import hub, storage
from jsedd.data.base_tokenizer import RECORD, VERSION, Tokenizer
from jsedd.data.subwords import JsonTokenizer, SentencePieceTokenizer
from jsedd.errors import InputError, suggest

__all__ = ["ByteTokenizer", "CharTokenizer", "IdTokenizer", "Tokenizer", "load_tokenizer", "named_tokenizer"]

LEARNED = ("char", "sentencepiece")  # These are made from a corpus.


class CharTokenizer(Tokenizer):
    """An id for each of `characters`, in code-point order, and then one for the end-of-text if `separated`.

    >>> CharTokenizer("abn").encode("banana").tolist()
    [1, 0, 2, 0, 2, 0]
    """

    kind = "char"

    def __init__(self, characters: str, separated: bool = False) -> None:
        self.characters = "".join(sorted(set(characters)))
        self.vocab_size = len(self.characters) + separated
        self.end_of_text = len(self.characters) if separated else None
        # The last entry stands for every code point above the known ones.
        self._ids = np.full(ord(self.characters[-1]) + 2, -1, np.int32)
        self._ids[_code_points(self.characters)] = np.arange(len(self.characters))

    def _encode(self, text: str) -> np.ndarray:
        ids = self._ids.take(_code_points(text), mode="clip")
        if (ids < 0).any():
            unseen = text[ids.argmin()]
            raise InputError(
                f"the character {unseen!r} (U+{ord(unseen):04X}) was not in the model's training text:"
                " remove it, or train with data.tokenizer=byte or sentencepiece, which take any text"
            )
        return ids

    def _decode(self, ids: list[int]) -> str:
        return "".join(self.characters[id_] for id_ in ids)

    def _store(self, folder: epath.Path) -> dict[str, Any]:
        return {"characters": self.characters, "separated": self.end_of_text is not None}


def _code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le"), "<u4")


class ByteTokenizer(Tokenizer):
    """The bytes of UTF-8, and an end-of-text."""

    kind = "byte"
    vocab_size = 257
    end_of_text = 256

    def _encode(self, text: str) -> np.ndarray:
        return np.frombuffer(text.encode(), np.uint8)

    def _decode(self, ids: list[int]) -> str:
        return bytes(ids).decode(errors="replace")


class IdTokenizer(Tokenizer):
    """For a model without a tokenizer: its text is the ids themselves.

    >>> IdTokenizer(10).encode("3 1 4").tolist()
    [3, 1, 4]
    """

    kind = "ids"

    def __init__(self, vocab_size: int) -> None:
        self.vocab_size = int(vocab_size)

    def _encode(self, text: str) -> list[int]:
        words = text.split()
        for word in words:
            if not re.fullmatch(r"-?[0-9]{1,30}", word):
                raise InputError(
                    f"{word[:30]!r} is not a token id, and this model has no tokenizer: give integers between spaces"
                )
            if not 0 <= int(word) < self.vocab_size:
                raise InputError(f"token id {word} is out of range: use ids from 0 to {self.vocab_size - 1}")
        return [int(word) for word in words]

    def _decode(self, ids: list[int]) -> str:
        return " ".join(map(str, ids))

    def _keeps(self, text: str, ids: np.ndarray) -> bool:
        return False  # The digits are not the text that the ids stand for.

    def _store(self, folder: epath.Path) -> dict[str, Any]:
        return {"vocab_size": self.vocab_size}


_CLASSES: list[type[Tokenizer]] = [CharTokenizer, ByteTokenizer, IdTokenizer, SentencePieceTokenizer, JsonTokenizer]
_KINDS = {cls.kind: cls for cls in _CLASSES}


def load_tokenizer(folder: epath.Path) -> Tokenizer:
    """Read what `Tokenizer.save` wrote."""
    folder = storage.as_path(folder)
    record = storage.read_record(folder / RECORD, VERSION)
    try:
        return _KINDS[record.pop("kind")].restore(folder, record)
    except InputError:
        raise
    except (LookupError, TypeError, ValueError):
        raise InputError(f"{folder / RECORD} is damaged: restore it from a copy of the folder") from None


def named_tokenizer(name: str) -> Tokenizer:
    """A tokenizer that needs no corpus: "byte", a SentencePiece or tokenizer.json file, or a Hub id."""
    if name == "byte":
        return ByteTokenizer()
    if name in LEARNED:
        raise InputError(f"the {name} tokenizer is made from a corpus: use byte, a tokenizer file or a Hub id here")
    path = storage.as_path(name)
    if name and path.exists():
        return _from_path(path)
    if name.lower().endswith((".model", ".json")) or name.startswith((".", "/", "~")) or name.count("/") > 1:
        raise InputError(f"tokenizer file {name} does not exist: check the path in data.tokenizer")
    if "/" not in name:
        words = ["byte", *LEARNED]
        nearest = difflib.get_close_matches(name.lower(), words, n=1, cutoff=0.5)
        raise InputError(
            f"unknown tokenizer {name!r}: {suggest(nearest[0] if nearest else '', words)}"
            " (or give a tokenizer file, or a Hub id with its owner, such as openai-community/gpt2)"
        )
    return _from_path(hub.fetch(name, JsonTokenizer.file_name))


def _from_path(path: epath.Path) -> Tokenizer:
    if path.is_dir():
        if (path / RECORD).exists():
            return load_tokenizer(path)
        path = path / JsonTokenizer.file_name
    return (JsonTokenizer if path.suffix.lower() == ".json" else SentencePieceTokenizer).from_file(path)
