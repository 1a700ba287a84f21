"""The tokens of a TFDS split, in shards that are made once and that any number of runs read where they lie."""

import functools
import hashlib
import math
import os
import re
import shlex
from dataclasses import dataclass
from typing import Any

import numpy as np
from etils import epath

from jsedd import storage
from jsedd.data import tfds
from jsedd.data.encoding import joined_text, narrowest_dtype, no_tokens, packed_text
from jsedd.data.jobs import Runner, alone_in, writing
from jsedd.data.protocols import GROUP, PROTOCOLS
from jsedd.data.readers import Fields
from jsedd.data.shards import Shards
from jsedd.data.sources import Source
from jsedd.data.tokenizers import Tokenizer, load_tokenizer
from jsedd.errors import InputError

RECORD = "tokens.json"
VERSION = 1
SHARD_TEXT = 2**22  # The bytes of text in a shard, unless that would make too many.
MOST_SHARDS = 256  # Each takes a file descriptor while it is mapped.


def root() -> epath.Path:
    return storage.as_path(os.environ.get("JSEDD_TOKENS_DIR") or tfds.data_dir() / "jsedd-tokens")


@dataclass(frozen=True)
class Prepared:
    """A split as one tokenizer and protocol make it. Its `name` is the same on every machine."""

    source: Source
    tokenizer: Tokenizer
    length: int

    @functools.cached_property
    def _split(self) -> tfds.Split:
        return tfds.open_split(self.source.spec)

    @functools.cached_property
    def name(self) -> str:
        """SPLIT/TOKENIZER-PACKING under `root`, each with a digest."""
        field = self._split.choose(Fields(self.source.field)).text
        packing = f"{self.source.protocol}-{self.length}" if self.source.protocol else "stream"
        words = re.sub(r"\W+", "-", self._split.spec.removeprefix(tfds.PREFIX)).strip("-")[:100]
        text = hashlib.sha256(f"{self._split.digest}{field}".encode()).hexdigest()
        return f"{words}-{text[:16]}/{self.tokenizer.digest()[:16]}-{packing}"

    def flags(self) -> list[str]:
        """The arguments of `jsedd prepare` that make these tokens, but for the tokenizer."""
        source = self.source
        field = [f"--field={source.field}"] if source.field else []
        return [source.spec, *field, f"--protocol={source.protocol}", f"--length={self.length}"]

    def has_only_other_tokenizers(self) -> bool:
        others = [path.parent.name for path in (root() / self.name).parent.glob(f"*/{RECORD}")]
        return bool(others) and not any(name.startswith(self.tokenizer.digest()[:16]) for name in others)

    def build(self, runner: Runner) -> dict[str, Any]:
        """Write the shards that are missing, and return the record of them all."""
        folder, split, protocol = root() / self.name, self._split, self.source.protocol
        dtype = narrowest_dtype(self.tokenizer.vocab_size)
        if (folder / RECORD).exists() and not _damaged(folder, record := _read(folder / RECORD), dtype):
            return record
        # Shards end where a protocol's groups do, so they hold what one pass over the split would give.
        group, wanted = GROUP if protocol else 1, min(MOST_SHARDS, 1 + split.num_bytes // SHARD_TEXT)
        step = group * max(1, math.ceil(split.num_rows / (wanted * group)))
        parts = {f"{row:012}-{row + step:012}": range(row, row + step) for row in range(0, split.num_rows, step)}
        with alone_in(folder):
            self.tokenizer.save(folder)
            write = functools.partial(_write_shard, split, self.source, self.length, os.fspath(folder))
            missing = [name for name in parts if not _is_written(folder, name, dtype)]
            runner.run([functools.partial(write, name, parts[name]) for name in missing], f"tokenising {split.spec}")
            notes = {name: _read(folder / f"{name}.json") for name in parts}
            if not (size := sum(note["size"] for note in notes.values())):
                raise no_tokens(self.source, self.length)
            num_bytes = [note["num_bytes"] for note in notes.values()]
            record = {
                "shape": [size // self.length, self.length] if protocol else [size],
                "num_bytes": None if protocol or None in num_bytes else sum(num_bytes),
                "shards": {f"{name}.bin": note["size"] for name, note in notes.items() if note["size"]},
            }
            storage.write_record(folder / RECORD, VERSION, record)
        return record


def command(flags: list[str], tokenizer: str) -> str:
    return shlex.join(["jsedd", "prepare", *flags, f"--tokenizer={tokenizer}"])


def open_shards(name: str, shape: tuple[int, ...], dtype: np.dtype, cure: str) -> Shards:
    """The first `shape[0]` rows of the tokens called `name`. `cure` is the command that makes them."""
    folder = root() / name
    record = _read(folder / RECORD) if (folder / RECORD).exists() else None
    if record is None or _damaged(folder, record, dtype) or sum(record["shards"].values()) < math.prod(shape):
        raise InputError(f"the tokens in {folder} are missing or damaged: check TFDS_DATA_DIR, or run `{cure}`")
    files = list(record["shards"])

    def load(index: int) -> np.ndarray:
        return np.asarray(np.memmap(storage.on_disk(folder / files[index]), dtype, "r"))

    return Shards(load, list(record["shards"].values()), shape, dtype)


def _read(path: epath.Path) -> dict[str, Any]:
    return storage.read_record(path, VERSION)


def _holds(path: epath.Path, size: int, dtype: np.dtype) -> bool:
    return path.exists() and path.stat().length == size * dtype.itemsize


def _damaged(folder: epath.Path, record: dict[str, Any], dtype: np.dtype) -> bool:
    return not all(_holds(folder / name, size, dtype) for name, size in record["shards"].items())


def _is_written(folder: epath.Path, name: str, dtype: np.dtype) -> bool:
    note = folder / f"{name}.json"
    return note.exists() and _holds(folder / f"{name}.bin", _read(note)["size"], dtype)


@functools.lru_cache(1)
def _tokenizer(folder: str) -> Tokenizer:
    return load_tokenizer(storage.as_path(folder))


def _write_shard(split: tfds.Split, source: Source, length: int, folder: str, name: str, rows: range) -> None:
    """One job, for a process here or a Beam worker elsewhere."""
    tokenizer, protocol = _tokenizer(folder), PROTOCOLS.get(source.protocol)
    pieces = split.pieces(Fields(source.field), protocol, rows)
    runs = packed_text(pieces, tokenizer, length) if protocol else joined_text(pieces, tokenizer, rows.start > 0)
    dtype, size, num_bytes, exact = narrowest_dtype(tokenizer.vocab_size), 0, 0, True
    with writing(storage.as_path(folder) / f"{name}.bin") as path, path.open("wb") as file:
        for ids, stood_for in runs:
            file.write(ids.astype(dtype).tobytes())
            size, num_bytes, exact = size + ids.size, num_bytes + (stood_for or 0), exact and stood_for is not None
    note = {"size": size, "num_bytes": num_bytes if exact else None}
    storage.write_record(storage.as_path(folder) / f"{name}.json", VERSION, note)
