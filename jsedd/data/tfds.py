"""Reading the text of a TensorFlow Datasets split, without TensorFlow and without asking Google Cloud for anything."""

import hashlib
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from etils import epath

from jsedd import storage
from jsedd.data import readers
from jsedd.data.catalogue import DATA_SETS
from jsedd.data.protocols import Protocol
from jsedd.data.readers import Fields, Piece, Row
from jsedd.errors import InputError, one_line

PREFIX = "tfds:"
RECORD = "jsedd.json"  # Beside TFDS's own metadata, in the data sets that jsedd makes.
VERSION = 1
CONTINUES = "continues_previous_row"  # A feature of data sets whose documents are too long for one row each.

_SPEC = re.compile(r"tfds:(?P<name>[A-Za-z]\w*(?:/\w[\w.+-]*)?(?::[\d*]+\.[\d*]+\.[\d*]+)?)(?::(?P<split>.+))?")


def data_dir() -> epath.Path:
    return storage.as_path(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets")


def parse(spec: str) -> tuple[str, str]:
    """The data set and the split, which is "" if none is named.

    >>> parse("tfds:wiki40b/en:1.3.0:train[:10%]"), parse("tfds:ptb")
    (('wiki40b/en:1.3.0', 'train[:10%]'), ('ptb', ''))
    """
    if not (match := _SPEC.fullmatch(spec)):
        raise InputError(f"{spec} is not the name of a data set: write tfds:NAME[/CONFIG][:VERSION][:SPLIT]")
    return match["name"], match["split"] or ""


@dataclass(frozen=True)
class Split:
    """What it takes to read a split, in plain values that can go to another machine."""

    spec: str
    spans: tuple[tuple[str, int, int], ...]  # A file, the first of its rows to read, and how many.
    features: tuple[str, ...]
    strings: tuple[str, ...]  # The features that hold one text a row.
    num_bytes: int
    digest: str  # From the metadata: no row is read for it.

    @property
    def num_rows(self) -> int:
        return sum(count for _, _, count in self.spans)

    def choose(self, fields: Fields) -> Fields:
        if not self.strings:
            raise InputError(
                f"{self.spec} has no text field among {', '.join(map(repr, self.features[:20]))}:"
                " name a data set of text, such as the one that `jsedd prepare text8` makes"
            )
        others = [name for name in self.strings if name != fields.prompt]
        text = readers.choose_field(fields.text, self.strings, others, self.spec, "choose one with --field NAME")
        return Fields(text, readers.choose_prompt(fields.prompt, self.strings, text, self.spec))

    def pieces(self, fields: Fields, protocol: Protocol | None, rows: range) -> Iterator[Piece]:
        fields = self.choose(fields)
        if protocol and CONTINUES in self.features:
            raise InputError(
                f"{self.spec} is running text, without rows for a protocol:"
                " leave that out, or run `jsedd prepare NAME --from FILES --protocol PROTOCOL`"
            )
        for place, example in self._examples(rows):
            text, prompt = (_text(example, name, place) if name else "" for name in fields)
            if CONTINUES in self.features:
                yield Piece(text, place, first=not example[CONTINUES].int64_list.value[0])
            else:
                yield from readers.row_pieces([Row(text, place, prompt)], protocol)

    def _examples(self, rows: range) -> Iterator[tuple[str, Any]]:
        """TFDS's own decoding would spend its time on every other feature, images too."""
        from array_record.python.array_record_module import ArrayRecordReader
        from tensorflow_datasets.proto import tf_example_pb2

        before = 0
        for path, skip, count in self.spans:
            if wanted := range(max(rows.start, before), min(rows.stop, before + count)):
                try:
                    with closing(ArrayRecordReader(path, "readahead_buffer_size:1M,max_parallelism:1")) as reader:
                        reader.seek(skip + wanted.start - before)
                        for row in wanted:
                            example = tf_example_pb2.Example.FromString(reader.read())
                            yield f"{self.spec}, row {row + 1}", example.features.feature
                except (RuntimeError, IndexError) as error:
                    cure = f"delete its folder, and {_making(parse(self.spec)[0])}"
                    raise InputError(f"{path} is missing or damaged ({one_line(error)}): {cure}") from None
            before += count


def _text(example: Any, name: str, place: str) -> str:
    try:
        text = b"".join(example[name].bytes_list.value).decode()
    except UnicodeError:
        raise InputError(f"{place}: field {name!r} is not UTF-8 text; choose another with --field NAME") from None
    return readers.checked_string(text, name, place)


def split_specs(spec: str) -> list[str]:
    """Every split of the data set that `spec` is a part of, with the one for training first."""
    name, _ = parse(spec)
    splits = sorted(_builder(name).info.splits, key=lambda split: (split != "train", split))
    return [f"{PREFIX}{name}:{split}" for split in splits]


def open_split(spec: str) -> Split:
    from tensorflow_datasets.core.utils import dtype_utils, py_utils

    name, split = parse(spec)
    split, builder = split or "train", _builder(name)
    try:
        parts = builder.info.splits[split].file_instructions
    except (KeyError, ValueError, AssertionError):
        raise InputError(f"{spec} has no split {split!r}: use one of {', '.join(split_specs(spec))}") from None
    spans = tuple((part.filename, part.skip, part.take) for part in parts)
    tensors = builder.info.features.get_tensor_info()
    tensors = py_utils.flatten_nest_dict(tensors) if isinstance(tensors, dict) else {}
    strings = tuple(key for key, kind in tensors.items() if kind.shape == () and dtype_utils.is_string(kind.np_dtype))

    whole = [builder.info.splits[each] for each in builder.info.splits if re.search(rf"\b{re.escape(each)}\b", split)]
    whole = whole or list(builder.info.splits.values())  # TFDS's split "all".
    num_bytes = sum(each.num_bytes for each in whole) * sum(part.take for part in parts)
    num_bytes //= max(1, sum(each.num_examples for each in whole))
    record = storage.as_path(builder.data_dir) / RECORD
    contents = storage.read_record(record, VERSION)["digests"] if record.exists() else {}
    identity = [contents.get(each.name) or [builder.info.full_name, int(each.num_bytes)] for each in whole]
    layout = [(re.sub(r"\.array_record\b", "", os.path.basename(path)), int(a), int(b)) for path, a, b in spans]
    digest = hashlib.sha256(repr((identity, layout)).encode()).hexdigest()
    return Split(f"{PREFIX}{name}:{split}", spans, tuple(tensors), strings, int(num_bytes), digest)


def _builder(name: str) -> Any:
    """Only what is on disk counts. `tfds.builder` would also search the community's catalogue, which is in a bucket."""
    from tensorflow_datasets.core import read_only_builder, registered

    try:
        builder = read_only_builder.builder_from_files(name, data_dir=os.fspath(data_dir()))
    except (registered.DatasetNotFoundError, FileNotFoundError):
        raise InputError(
            f"{PREFIX}{name} is not prepared in {data_dir()}: set TFDS_DATA_DIR, or {_making(name)}"
        ) from None
    except Exception as error:  # TFDS raises many kinds, and protobuf its own.
        raise InputError(
            f"{PREFIX}{name} in {data_dir()} cannot be opened ({one_line(error)}): delete it, and {_making(name)}"
        ) from None
    stored = builder.info.as_proto
    if stored.file_format == "array_record":
        return builder
    if "array_record" in stored.alternative_file_formats:
        builder.info.set_file_format("array_record", override=True, override_if_initialized=True)
        return builder
    raise InputError(
        f"{PREFIX}{name} is stored as {stored.file_format or 'tfrecord'}, not array_record: where TensorFlow is, run"
        f" `tfds convert_format --dataset_version_dir={shlex.quote(builder.data_dir)} --out_file_format=array_record`"
    )


def _making(name: str) -> str:
    if name in DATA_SETS:
        return f"run `jsedd prepare {name}`"
    return (
        f"run `tfds build {shlex.quote(name)} --file_format=array_record`"
        f" (for your own files, `jsedd prepare {re.split('[/:]', name)[0]} --from FILES`)"
    )
