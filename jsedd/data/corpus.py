"""A tokenised corpus: built once, then memory-mapped."""

import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from etils import epath

from jsedd import console, storage
from jsedd.data.arrays import read_ids, slabs
from jsedd.data.encoding import encode_source, narrowest_dtype
from jsedd.data.sources import Source
from jsedd.data.subwords import train_sentencepiece
from jsedd.data.tokenizers import LEARNED, CharTokenizer, IdTokenizer, Tokenizer, load_tokenizer, named_tokenizer
from jsedd.errors import InputError

RECORD = "corpus.json"
VERSION = 1
MOST_HELD_OUT = 5_000_000
LARGEST_VOCABULARY = 2**24
SENTENCEPIECE_SIZE = 4096


@dataclass(frozen=True)
class Tokens:
    ids: np.ndarray  # A 1-D stream, or 2-D with one sequence a row.
    num_bytes: int | None  # Of the text in UTF-8, an end-of-text as one. None for ids, a protocol or lost text.


@dataclass(frozen=True)
class Corpus:
    tokenizer: Tokenizer
    train: Tokens
    valid: Tokens
    digest: str
    valid_digest: str  # "" when `valid` was held out of the training source.

    def token_counts(self) -> np.ndarray:
        """How often each id occurs in the training tokens."""
        counts = np.zeros(self.tokenizer.vocab_size, np.int64)
        for slab in slabs(self.train.ids):
            counts += np.bincount(slab.ravel(), minlength=len(counts))
        return counts


def tokenize(source: Source, tokenizer: Tokenizer, length: int = 1024) -> Tokens:
    """Every token of `source`, or its protocol's blocks of `length`, in a file that lasts as long as the process."""
    encoded = encode_source(source, tokenizer, storage.scratch_folder() / "tokens.bin", length)
    return Tokens(encoded.ids, encoded.bytes_from(0, tokenizer))


def build_corpus(
    folder: Path,
    train: Source,
    valid: Source | None,
    *,
    tokenizer: str | Tokenizer,
    vocab_size: int,
    length: int,
    valid_fraction: float,
) -> None:
    """Write the tokens and their tokenizer into the local `folder`. Without `valid`, hold out the end of `train`."""
    if valid is None and not 0 < valid_fraction < 1:
        raise InputError(f"data.valid_fraction is {valid_fraction}: use a number above 0 and below 1, or --valid")
    if not 0 <= vocab_size <= LARGEST_VOCABULARY:
        raise InputError(f"data.vocab_size is {vocab_size}: use 0 for the default, or up to {LARGEST_VOCABULARY:,}")
    record: dict[str, Any] = {"digest": train.digest(), "valid_digest": valid.digest() if valid else ""}
    if valid and (both := set(train.files()) & set(valid.files())):
        console.say(f"warning: {min(both)} is both training and validation data, so the validation bound is too good")
    if isinstance(tokenizer, str):
        tokenizer = _make_tokenizer(tokenizer, [train, valid] if valid else [train], vocab_size)

    folder.mkdir(parents=True, exist_ok=True)
    whole = encode_source(train, tokenizer, folder / "train.bin", length)
    end = len(whole.ids) - (0 if valid else _held_out(whole.ids, valid_fraction))
    _check_trainable(train, whole.ids, end, length)
    total, after = whole.bytes_from(0, tokenizer), whole.bytes_from(end, tokenizer)
    record["train"] = _entry(whole.ids[:end], None if total is None or after is None else total - after)
    if valid:
        given = encode_source(valid, tokenizer, folder / "valid.bin", length)
        record["valid"] = _entry(given.ids, given.bytes_from(0, tokenizer))
    else:
        record["valid"] = _entry(whole.ids[end:], after)
        whole.ids[end:].tofile(folder / "valid.bin")
        os.truncate(folder / "train.bin", whole.ids[:end].nbytes)
    tokenizer.save(epath.Path(folder))
    storage.write_record(epath.Path(folder) / RECORD, VERSION, record)


def open_corpus(folder: epath.Path) -> Corpus:
    """Open what `build_corpus` wrote, wherever its files have been copied."""
    folder = storage.as_path(folder)
    record = storage.read_record(folder / RECORD, VERSION)
    tokenizer = load_tokenizer(folder)
    dtype = narrowest_dtype(tokenizer.vocab_size)
    try:
        train, valid = (_open_tokens(folder / f"{part}.bin", dtype, **record[part]) for part in ("train", "valid"))
        return Corpus(tokenizer, train, valid, record["digest"], record["valid_digest"])
    except (KeyError, TypeError):
        raise InputError(f"{folder / RECORD} is damaged: restore it from a copy of the folder") from None


def _entry(ids: np.ndarray, num_bytes: int | None) -> dict[str, Any]:
    return {"shape": ids.shape, "num_bytes": num_bytes}


def _open_tokens(path: epath.Path, dtype: np.dtype, shape: list[int], num_bytes: int | None) -> Tokens:
    size, expected = path.stat().length if path.exists() else 0, math.prod(shape) * dtype.itemsize
    if size != expected:
        raise InputError(
            f"{path} is missing, truncated or damaged ({size:,} bytes, not {expected:,}):"
            " restore it from a copy of the folder"
        )
    return Tokens(np.memmap(storage.on_disk(path), dtype, "r", shape=tuple(shape)), num_bytes)


def _make_tokenizer(name: str, sources: list[Source], vocab_size: int) -> Tokenizer:
    """`sources` starts with the one for training."""
    if name not in LEARNED:
        return named_tokenizer(name)
    if sources[0].holds_ids():
        return IdTokenizer(vocab_size or 1 + max(_largest_id(source) for source in sources if source.holds_ids()))
    if name == "sentencepiece":
        texts = (piece.text for piece in sources[0].pieces("learning subwords"))
        return train_sentencepiece(texts, vocab_size or SENTENCEPIECE_SIZE)
    characters, separated = set[str](), False
    for source in sources:
        for index, piece in enumerate([] if source.holds_ids() else source.pieces("listing characters")):
            characters.update(piece.text)
            separated |= piece.first and index > 0
    return CharTokenizer("".join(characters), separated)


def _largest_id(source: Source) -> int:
    return max(int(slab.max()) for slab in read_ids(source.files(), LARGEST_VOCABULARY, "number the tokens from 0"))


def _held_out(ids: np.ndarray, fraction: float) -> int:
    """How many tokens, or rows, go to validation."""
    return max(1, min(round(len(ids) * fraction), MOST_HELD_OUT // ids[0].size))


def _check_trainable(source: Source, ids: np.ndarray, end: int, length: int) -> None:
    held_out = f" after {len(ids) - end:,} of {len(ids):,} are held out" if end < len(ids) else ""
    if ids.ndim == 1 and end < length:
        raise InputError(
            f"{source} is too short: {end:,} tokens to train on{held_out}, and one block takes {length:,};"
            " give more text or lower data.length"
        )
    if ids.ndim == 2 and ids.shape[1] > length:
        raise InputError(
            f"{source} has rows of {ids.shape[1]:,} tokens, and data.length is {length:,}:"
            " raise data.length, or save the ids as a 1-D stream"
        )
    if end == 0:
        raise InputError(
            f"{source} is too short: no row to train on{held_out};"
            " give more rows, a lower data.valid_fraction or --valid"
        )
