"""Making a TFDS data set out of published or local files, a file at a time on all cores.

TFDS's own builders run on one core, start over when stopped, and need TensorFlow past a gigabyte. So jsedd writes
the array_record shards itself, and TFDS describes them.
"""

import functools
import hashlib
import itertools
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import Any

from etils import epath

from jsedd import console, storage
from jsedd.data import downloads, readers, tfds
from jsedd.data.catalogue import DataSet
from jsedd.data.jobs import Runner, alone_in, writing
from jsedd.data.protocols import PROTOCOLS
from jsedd.data.sources import Source
from jsedd.data.textfile import TextFile
from jsedd.errors import InputError

RELEASE = "2.0.0"  # TFDS has an lm1b and a lambada of its own, below this version.
SHARD_BYTES = 2**26  # A shard's index is held in memory, so its bytes and rows are bounded.
SHARD_ROWS = 2**16
_INFO = "dataset_info.json"
_STAGING = "incomplete.jsedd-"


@dataclass(frozen=True)
class _Part:
    """A stretch of one file, in rows, or in characters if it is `running` text."""

    source: Source
    running: bool
    start: int = 0
    stop: int | None = None

    def rows(self) -> Iterator[tuple[str, bool]]:
        """Each row's text, and whether it continues the row before."""
        file = TextFile(storage.as_path(self.source.spec), self.source.encoding, lambda _: None)
        fields, protocol = readers.Fields(self.source.field), PROTOCOLS.get(self.source.protocol)
        if not self.running:
            rows = itertools.islice(readers.read_rows(file, fields, protocol), self.start, self.stop)
            yield from ((row.text, False) for row in rows)
            return
        before = 0
        for piece in readers.read(file, fields, None):
            end = None if self.stop is None else max(0, self.stop - before)
            if text := piece.text[max(0, self.start - before) : end]:
                yield text, not piece.first and before > self.start
            before += len(piece.text)

    def size(self) -> int:
        return sum(len(text) if self.running else 1 for text, _ in self.rows())


def build(name: str, recipe: DataSet, origins: Sequence[str], reading: Source, runner: Runner, overwrite: bool) -> None:
    """Make `tfds:name` unless it is there. An origin is `[SPLIT=]` and a source or an address.

    Of `reading`, all but the spec counts.
    """
    folder = tfds.data_dir() / name / RELEASE
    done, record = (folder / _INFO).exists(), folder / tfds.RECORD
    if done and not record.exists():
        raise InputError(f"{folder} was not made by jsedd: use another name, or run `jsedd prepare tfds:{name}`")
    if done and not origins and not overwrite:
        console.say(f"tfds:{name} is in {folder}, made from {storage.read_record(record, tfds.VERSION)['origin']}")
        return
    command = shlex.join(["jsedd", "prepare", name, *(f"--from={origin}" for origin in origins)])
    given = [_split_and_spec(origin) for origin in origins or recipe.urls]
    inputs = [(split, spec if downloads.is_address(spec) else Source(spec).digest()) for split, spec in given]
    key = hashlib.sha256(repr((inputs, reading.field, reading.encoding, reading.protocol)).encode()).hexdigest()[:16]
    with alone_in(folder.parent):
        if (folder / _INFO).exists() and not overwrite:
            if (stored := storage.read_record(record, tfds.VERSION))["key"] == key:
                return
            raise InputError(
                f"tfds:{name} was made from other files or with other flags ({stored['origin']}):"
                " add --overwrite to replace it, or leave out --from to use it"
            )
        # A download is appended to, which a bucket does not allow.
        local = Path("~/.cache").expanduser() if storage.is_url(folder) else Path(tfds.data_dir())
        fetched = local / "downloads" / "jsedd"
        files = _files(recipe, given, fetched, fetched / f"{name}-{key}", command)
        running = not all(readers.has_rows(file, bool(reading.protocol)) for _, file in files)
        parts = [(split, _Part(replace(reading, spec=os.fspath(file)), running)) for split, file in files]
        if recipe.held_out and {split for split, _ in parts} == {"train"}:
            parts = _hold_out([part for _, part in parts], recipe.held_out)
        staging = folder.parent / f"{_STAGING}{key}"
        if (folder / _INFO).exists() and staging.exists() and storage.read_record(record, tfds.VERSION)["key"] == key:
            staging.rmtree()  # Its shards have been published, and only its notes are left.
        staging.mkdir(exist_ok=True)
        shards = _write_parts(parts, staging, runner)
        origin = ", ".join(origins) or "its public address"
        _publish(name, staging, folder, shards, running, {"key": key, "origin": origin})
        shutil.rmtree(fetched / f"{name}-{key}", ignore_errors=True)
    if absent := [split for split in [*recipe.splits, *recipe.held_out] if split not in shards]:
        console.say(f"warning: tfds:{name} has no {' or '.join(absent)} split, since no file was given for it")


def _split_and_spec(origin: str) -> tuple[str, str]:
    named = re.fullmatch(r"(?:([A-Za-z]\w*)=)?(.*)", origin, re.DOTALL)
    assert named
    if not named[2] or named[2].startswith(tfds.PREFIX):
        raise InputError(f"--from {origin!r} names no files: give a file, a folder, a glob or an address")
    return named[1] or "", named[2]


def _files(
    recipe: DataSet, given: list[tuple[str, str]], fetched: Path, unpacked: Path, command: str
) -> list[tuple[str, epath.Path]]:
    """Each file to read, with its split."""

    def split_of(path: PurePath) -> str:
        name = f"{path.parent.name}/{path.name}"
        return next((split for split, pattern in recipe.splits.items() if re.search(pattern, name)), "")

    files: list[tuple[str, epath.Path]] = []
    for index, (split, spec) in enumerate(given):
        source = Source(os.fspath(downloads.download(spec, fetched, command)) if downloads.is_address(spec) else spec)
        if source.holds_ids():
            raise InputError(f"{spec} holds token ids, which need no preparing: give it to `jsedd train --data`")
        before = len(files)
        for number, file in enumerate(source.files()):
            found = [file]
            if downloads.is_archive(file):
                wanted = (lambda _: True) if split else (lambda path: bool(split_of(path)))
                found = downloads.unpack(file, unpacked / f"{index}-{number}", wanted)
            files += [(own, each) for each in found if (own := split or split_of(PurePath(each)))]
        if len(files) == before:
            raise InputError(
                f"no file of {spec} is named for a split ({', '.join(recipe.splits)}): write --from SPLIT={spec}"
            )
    return files


def _hold_out(parts: list[_Part], held_out: dict[str, tuple[int, int]]) -> list[tuple[str, _Part]]:
    """Cut splits off the end. Only as many files are measured as it takes to know their sizes."""
    sizes: list[int] = []  # Of the last files.
    while len(sizes) < len(parts) and sum(sizes) < max(one_in * most for one_in, most in held_out.values()):
        sizes.insert(0, parts[-1 - len(sizes)].size())
    lengths = {split: min(sum(sizes) // one_in, most) for split, (one_in, most) in held_out.items()}
    result, start = [("train", part) for part in parts[: -len(sizes)]], 0
    for split, length in {"train": sum(sizes) - sum(lengths.values()), **lengths}.items():
        if not length:
            raise InputError(f"the {split} split would be empty: give --from more text")
        for part, size, end in zip(parts[-len(sizes) :], sizes, itertools.accumulate(sizes), strict=True):
            if own := range(max(0, start - end + size), min(size, start + length - end + size)):
                result.append((split, replace(part, start=own.start, stop=own.stop)))
        start += length
    return result


def _write_parts(
    parts: list[tuple[str, _Part]], staging: epath.Path, runner: Runner
) -> dict[str, list[dict[str, Any]]]:
    """Write the parts that an earlier try did not, and list the shards of each split."""
    notes = {staging / f"{index}.json": each for index, each in enumerate(parts)}
    missing = [(part, note) for note, (_, part) in notes.items() if not note.exists()]
    runner.run([functools.partial(_write_part, *each) for each in missing], "storing")
    shards: dict[str, list[dict[str, Any]]] = {}
    for note, (split, _) in notes.items():
        shards.setdefault(split, []).extend(storage.read_record(note, tfds.VERSION)["shards"])
    if empty := [split for split in shards if not any(shard["bytes"] for shard in shards[split])]:
        raise InputError(f"the {empty[0]} split would be empty: give --from more text")
    return shards


def _write_part(part: _Part, note: epath.Path) -> None:
    """Write a part's shards, and then the `note` that lists them."""
    from array_record.python.array_record_module import ArrayRecordWriter
    from tensorflow_datasets.proto import tf_example_pb2

    shards: list[dict[str, Any]] = []
    rows = part.rows()
    for first in rows:
        name, count, size, digest = f"{note.stem}-{len(shards)}", 0, 0, hashlib.sha256()
        with writing(note.parent / name) as path, closing(ArrayRecordWriter(str(path), "group_size:1,zstd:1")) as file:
            for text, continues in itertools.chain([first], rows):
                example, content = tf_example_pb2.Example(), text.encode()
                example.features.feature["text"].bytes_list.value.append(content)
                if part.running:
                    example.features.feature[tfds.CONTINUES].int64_list.value.append(int(continues))
                file.write(example.SerializeToString(deterministic=True))
                digest.update(b"%d,%d:%b" % (continues, len(content), content))
                count, size = count + 1, size + len(content)
                if count == SHARD_ROWS or size >= SHARD_BYTES:
                    break
        shards.append({"name": name, "rows": count, "bytes": size, "digest": digest.hexdigest()})
    storage.write_record(note, tfds.VERSION, {"shards": shards})


def _publish(
    name: str,
    staging: epath.Path,
    folder: epath.Path,
    shards: dict[str, list[dict[str, Any]]],
    running: bool,
    record: dict[str, Any],
) -> None:
    """Give the shards TFDS's names and metadata. The data set exists once its `dataset_info.json` does."""
    import numpy as np
    import tensorflow_datasets as library

    described = epath.Path(storage.scratch_folder())
    identity = library.core.DatasetIdentity(name, library.core.Version(RELEASE), os.fspath(described), "")
    features = {"text": library.features.Text()} | ({tfds.CONTINUES: np.bool_} if running else {})
    info = library.core.DatasetInfo(
        builder=identity, features=library.features.FeaturesDict(features), disable_shuffling=True
    )
    info.set_file_format("array_record")
    template = library.core.ShardedFileTemplate(folder, dataset_name=name, filetype_suffix="array_record")
    splits, digests = [], {}
    for split, own in shards.items():
        lengths, size = [shard["rows"] for shard in own], sum(shard["bytes"] for shard in own)
        splits.append(library.core.SplitInfo(split, lengths, size, template.replace(split=split)))
        digests[split] = hashlib.sha256("".join(shard["digest"] for shard in own).encode()).hexdigest()
    info.set_splits(library.core.SplitDict(splits))
    info.write_to_directory(described)
    storage.write_record(described / tfds.RECORD, tfds.VERSION, {**record, "digests": digests})

    if (folder / _INFO).exists():
        (folder / _INFO).unlink()
        folder.rmtree()
    folder.mkdir(exist_ok=True)
    for each in splits:
        for shard, path in zip(shards[each.name], each.filenames, strict=True):
            if (staging / shard["name"]).exists():  # Otherwise a try that was stopped has moved it.
                (staging / shard["name"]).replace(folder / path)
    storage.copy_folder(described, folder, last=_INFO)
    for each in folder.parent.glob(f"{_STAGING}*"):  # Those of failed tries too.
        each.rmtree()
