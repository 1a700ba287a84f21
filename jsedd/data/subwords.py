"""Subword tokenizers: SentencePiece models and `tokenizers` files."""

import abc
import collections
import functools
import io
import json
import re
from collections.abc import Iterable
from typing import Any, ClassVar, Self

import numpy as np
import sentencepiece
import tokenizers
from etils import epath

from jsedd import console, storage
from jsedd.data.base_tokenizer import Tokenizer
from jsedd.data.readers import cut
from jsedd.data.textfile import reading
from jsedd.errors import InputError

SAMPLE = 4_000_000  # The most characters that SentencePiece is trained on.
_RESERVED = 258  # The 256 bytes, the unknown token and the end-of-text.
_SPACE_MARK = "▁"


class SubwordTokenizer(Tokenizer):
    """A tokenizer defined by a model file. It may lose text, so each encoding is decoded again and compared."""

    file_name: ClassVar[str]
    model: bytes
    _warned = False

    @abc.abstractmethod
    def __init__(self, model: bytes) -> None: ...

    @classmethod
    def from_file(cls, path: epath.Path) -> Self:
        with reading(path):
            model = path.read_bytes()
        try:
            return cls(model)
        except (RuntimeError, ValueError) as error:
            raise InputError(
                f"{path} is not a tokenizer ({' '.join(str(error).split())[:100]}):"
                " give an intact SentencePiece .model or tokenizer.json file"
            ) from None

    @classmethod
    def restore(cls, folder: epath.Path, record: dict[str, Any]) -> Self:
        tokenizer = cls.from_file(folder / cls.file_name)
        if tokenizer.vocab_size != record["vocab_size"]:
            raise InputError(f"{folder / cls.file_name} has been replaced: restore it from a copy of the folder")
        tokenizer.end_of_text = record["end_of_text"]
        return tokenizer

    def adds_space(self) -> bool:
        try:
            ids = np.asarray(self._encode("a")).tolist()
        except InputError:
            return False
        return self._decode(ids + ids) == "a a"

    @functools.cached_property
    def word_openers(self) -> np.ndarray | None:
        before = self.vocab_size // 2  # Any ordinary token: a decoder may drop the space at the very start.
        skipped = len(self._decode([before]))
        texts = [self._decode([before, token])[skipped:] for token in range(self.vocab_size)]
        glued = any(text.startswith(" ") and text.strip() for text in texts)
        return np.array([text.startswith(" ") for text in texts]) if glued else None

    def _store(self, folder: epath.Path) -> dict[str, Any]:
        storage.write_whole(folder / self.file_name, self.model)
        return {"vocab_size": self.vocab_size, "end_of_text": self.end_of_text}

    def _keeps(self, text: str, ids: np.ndarray) -> bool:
        decoded = self._decode(ids.tolist())
        if decoded != text and not self._warned:
            self._warned = True
            at = next(i for i in range(len(text) + 1) if text[i : i + 1] != decoded[i : i + 1])
            near = slice(max(0, at - 10), at + 20)
            console.say(
                f"warning: the tokenizer loses text ({text[near]!r} comes back as {decoded[near]!r}),"
                " so bits per byte are not reported for it"
            )
        return decoded == text


class SentencePieceTokenizer(SubwordTokenizer):
    kind = "sentencepiece"
    file_name = "sentencepiece.model"

    def __init__(self, model: bytes) -> None:
        self.model = model
        self._processor = processor = sentencepiece.SentencePieceProcessor()
        processor.LoadFromSerializedProto(model)
        self.vocab_size = processor.get_piece_size()
        self.end_of_text = processor.eos_id() if processor.eos_id() >= 0 else None
        # SentencePiece writes a space as this mark, so a real one survives only as bytes.
        mark = [processor.piece_to_id(f"<0x{byte:02X}>") for byte in _SPACE_MARK.encode()]
        self._mark = mark if all(map(processor.is_byte, mark)) else []

    def _encode(self, text: str) -> list[int]:
        first, *others = text.split(_SPACE_MARK) if self._mark else [text]
        ids = self._processor.encode(first)
        for other in others:
            ids += self._mark + self._processor.encode(other)
        return ids

    def _decode(self, ids: list[int]) -> str:
        return self._processor.decode(ids) if ids else ""


class JsonTokenizer(SubwordTokenizer):
    """A tokenizer.json of the `tokenizers` library, such as GPT-2's BPE or BERT's WordPiece."""

    kind = "tokenizers"
    file_name = "tokenizer.json"
    _END_NAMES = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "[EOS]", "[SEP]")

    def __init__(self, model: bytes) -> None:
        self.model = model
        definition = model.decode("utf-8-sig")
        self._compiled = self._encoder = tokenizers.Tokenizer.from_str(definition).compile()
        if isinstance((parsed := json.loads(definition))["model"]["vocab"], list):
            self._encoder = _unigram_encoder(parsed)
        self.vocab_size = max(self._compiled.get_vocab().values()) + 1
        special = {token.content: id_ for id_, token in self._compiled.added_tokens.items() if token.special}
        self.end_of_text = next((special[name] for name in self._END_NAMES if name in special), None)

    def _encode(self, text: str) -> Any:
        try:
            return self._encoder.encode(
                text, add_special_tokens=False, encode_special_tokens=True, padding=None, truncation=None
            ).ids
        except ValueError as error:
            raise InputError(f"the tokenizer cannot encode this text ({error}): use another data.tokenizer") from None

    def _decode(self, ids: list[int]) -> str:
        return self._compiled.decode(ids, skip_special_tokens=False)


def _unigram_encoder(definition: dict[str, Any]) -> Any:
    """A unigram model, such as T5's, also lists its special tokens as pieces, which text would match.

    Renaming them keeps every id. The new names end in U+FFFF, which Unicode keeps out of text.
    """
    special = [token for token in definition.get("added_tokens", []) if token["special"]]
    names = {token["content"] for token in special}
    for token in special:
        token["content"] += "\uffff"
    for piece in definition["model"]["vocab"]:
        if piece[0] in names:
            piece[0] += "\uffff"
    return tokenizers.Tokenizer.from_str(json.dumps(definition)).compile()


def train_sentencepiece(texts: Iterable[str], vocab_size: int) -> SentencePieceTokenizer:
    """Learn a lossless BPE of at most `vocab_size` ids. The same texts give the same model."""
    if vocab_size < _RESERVED + 8:
        raise InputError(
            f"data.vocab_size is {vocab_size}, too few for SentencePiece, which keeps {_RESERVED} ids for bytes and"
            f" special tokens: use {_RESERVED + 8} or more, or data.tokenizer=char"
        )
    sample = _sample(texts)
    # Each character seen takes an id. Rare ones are left to their bytes, so that Japanese has room for words.
    counts = collections.Counter("".join(sample))
    common = "".join(character for character, _ in counts.most_common((vocab_size - _RESERVED) * 3 // 4))
    runs = re.compile(f"[{re.escape(common)}]+")
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([" a", *(run for text in sample for run in runs.findall(text))]),
        model_writer=model,
        model_type="bpe",
        vocab_size=vocab_size,
        hard_vocab_limit=False,
        character_coverage=1.0,
        byte_fallback=True,
        normalization_rule_name="identity",
        add_dummy_prefix=False,
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        bos_id=-1,
        eos_id=1,
        num_threads=1,
        minloglevel=2,
    )
    tokenizer = SentencePieceTokenizer(model.getvalue())
    if tokenizer.vocab_size < vocab_size:
        console.say(f"the text yields {tokenizer.vocab_size:,} SentencePiece tokens of the {vocab_size:,} asked for")
    return tokenizer


def _sample(texts: Iterable[str]) -> list[str]:
    """Short passages, evenly spread over a stream of unknown length. SentencePiece skips long ones."""
    kept, size, stride = [], 0, 1
    for index, passage in enumerate(piece.text for text in texts for piece in cut([text], "", size=1000)):
        if index % stride == 0:
            kept.append(passage)
            size += len(passage)
            if size > SAMPLE:
                kept, stride = kept[::2], 2 * stride
                size = sum(map(len, kept))
    return kept
