"""A tokenised corpus: built once, then memory-mapped."""

import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from etils import epath

from jsedd import console, storage
from jsedd.data import prepared, vocabulary
from jsedd.data.arrays import counted, slabs
from jsedd.data.documents import padded_rows
from jsedd.data.encoding import Encoded, encode_source, narrowest_dtype, no_tokens, write_runs
from jsedd.data.jobs import Runner
from jsedd.data.shards import Shards
from jsedd.data.sources import Source
from jsedd.data.tokenizers import Tokenizer, load_tokenizer
from jsedd.errors import InputError

RECORD = "corpus.json"
VERSION = 2
MOST_HELD_OUT = 5_000_000
_SIGNED = np.dtype("<i4")  # For rows with a prompt, whose ids are stored as ~id.


@dataclass(frozen=True)
class Tokens:
    ids: np.ndarray | Shards  # A 1-D stream, or 2-D with one sequence a row.
    num_bytes: int | None  # Of the text in UTF-8, an end-of-text as one. None for ids, a protocol or lost text.

    def bytes_per_token(self, padding: int | None = None) -> float | None:
        if not self.num_bytes:
            return None
        size = self.ids.size if padding is None else sum(int(counted(slab, padding).sum()) for slab in slabs(self.ids))
        return self.num_bytes / size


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
            counts += np.bincount(slab[slab >= 0], minlength=len(counts))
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
    padded: bool = False,
) -> None:
    """Write the tokens and their tokenizer into the local `folder`. Without `valid`, hold out the end of `train`."""
    if valid is None and not 0 < valid_fraction < 1:
        raise InputError(f"data.valid_fraction is {valid_fraction}: use a number above 0 and below 1, or --valid")
    vocabulary.check_size(vocab_size)
    record: dict[str, Any] = {"digest": train.digest(), "valid_digest": valid.digest() if valid else ""}
    same = {train.spec} if train.is_tfds() and record["digest"] == record["valid_digest"] else set()
    if valid and (both := same or set(map(str, train.files())) & set(map(str, valid.files()))):
        console.say(f"warning: {min(both)} is both training and validation data, so the validation bound is too good")
    if isinstance(tokenizer, str):
        name = tokenizer
        tokenizer = vocabulary.make_tokenizer(name, [train, valid] if valid else [train], vocab_size)
        if not padded:
            _check_prepared(train, tokenizer, length, name, vocab_size)

    folder.mkdir(parents=True, exist_ok=True)
    whole, where = _encode(train, tokenizer, folder / "train.bin", length, padded)
    end = len(whole.ids) - (0 if valid else _held_out(whole.ids, valid_fraction))
    _check_trainable(train, whole.ids, end, length)
    total, after = whole.bytes_from(0, tokenizer), whole.bytes_from(end, tokenizer)
    kept = None if total is None or after is None else total - after
    record["train"] = {"shape": (end, *whole.ids.shape[1:]), "num_bytes": kept, **where}
    if valid:
        given, where = _encode(valid, tokenizer, folder / "valid.bin", length, padded)
        record["valid"] = {"shape": given.ids.shape, "num_bytes": given.bytes_from(0, tokenizer), **where}
    else:
        tail = whole.ids[end:]
        record["valid"] = {"shape": tail.shape, "num_bytes": after} | ({} if "shards" in where else where)
        tail.tofile(folder / "valid.bin")
        if "shards" not in where:
            os.truncate(folder / "train.bin", whole.ids[:end].nbytes)
    tokenizer.save(epath.Path(folder))
    # Earlier releases can still open a corpus that has nothing new.
    version = VERSION if {"shards", "signed"} & {*record["train"], *record["valid"]} else 1
    storage.write_record(epath.Path(folder) / RECORD, version, record)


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


def _check_prepared(source: Source, tokenizer: Tokenizer, length: int, name: str, vocab_size: int) -> None:
    """Tokens that were prepared with another tokenizer suggest a slip, which would cost hours on a large data set."""
    if source.is_tfds() and (tokens := prepared.Prepared(source, tokenizer, length)).has_only_other_tokenizers():
        flags = tokens.flags() + ([f"--vocab-size={vocab_size}"] if vocab_size else [])
        # `jsedd prepare` cannot make an alphabet that takes in other validation text, so training must.
        if name == "char" and vocabulary.make_tokenizer(name, [source], 0).digest() != tokenizer.digest():
            return
        raise InputError(
            f"{source} was prepared with another tokenizer than {name}:"
            f" correct data.tokenizer, or run `{prepared.command(flags, name)}`"
        )


def _encode(source: Source, tokenizer: Tokenizer, path: Path, length: int, padded: bool) -> tuple[Encoded, dict]:
    """The tokens, and what else it takes to open them. Packed ones of a TFDS data set stay in their shards."""
    if padded:
        dtype = _SIGNED if source.prompt_field else narrowest_dtype(tokenizer.vocab_size)
        rows = write_runs(padded_rows(source, tokenizer, length), dtype, path, no_tokens(source, length))
        return rows, {"signed": True} if source.prompt_field else {}
    if not source.is_tfds():
        return encode_source(source, tokenizer, path, length), {}
    tokens = prepared.Prepared(source, tokenizer, length)
    record = tokens.build(Runner())
    ids = prepared.open_shards(tokens.name, tuple(record["shape"]), narrowest_dtype(tokenizer.vocab_size), "")
    marks = None if record["num_bytes"] is None else [(0, 0), (len(ids), record["num_bytes"])]
    return Encoded(ids, marks), {"shards": {"name": tokens.name, "flags": tokens.flags()}}


def _open_tokens(
    path: epath.Path,
    dtype: np.dtype,
    shape: list[int],
    num_bytes: int | None,
    shards: dict[str, Any] | None = None,
    signed: bool = False,
) -> Tokens:
    dtype = _SIGNED if signed else dtype
    if shards:
        cure = prepared.command(shards["flags"], os.fspath(path.parent))
        return Tokens(prepared.open_shards(shards["name"], tuple(shape), dtype, cure), num_bytes)
    size, expected = path.stat().length if path.exists() else 0, math.prod(shape) * dtype.itemsize
    if size != expected:
        raise InputError(
            f"{path} is missing, truncated or damaged ({size:,} bytes, not {expected:,}):"
            " restore it from a copy of the folder"
        )
    return Tokens(np.memmap(storage.on_disk(path), dtype, "r", shape=tuple(shape)), num_bytes)


def _held_out(ids: np.ndarray | Shards, fraction: float) -> int:
    """How many tokens, or rows, go to validation."""
    return max(1, min(round(len(ids) * fraction), MOST_HELD_OUT // math.prod(ids.shape[1:])))


def _check_trainable(source: Source, ids: np.ndarray | Shards, end: int, length: int) -> None:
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
