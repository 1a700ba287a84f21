"""What `--data` names: a file, a folder, a glob or a TFDS data set."""

import glob
import hashlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

from etils import epath

from jsedd import console, storage
from jsedd.data import readers, tfds
from jsedd.data.embedded import embedded_text
from jsedd.data.protocols import PROTOCOLS
from jsedd.data.textfile import TextFile, reading
from jsedd.errors import InputError, choose

_WILDCARD = re.compile(r"[*?\[]")


@dataclass(frozen=True)
class Source:
    """Text or token ids, and how to read them."""

    spec: str  # A file, a folder, a glob or tfds:NAME; "" is the embedded corpus.
    field: str = ""  # The JSONL field or CSV column; "" takes "text", or the only one that holds strings.
    encoding: str = ""  # For files without a byte-order mark; "" is UTF-8.
    protocol: str = ""  # A name in PROTOCOLS; "" keeps the text as it is.
    prompt_field: str = ""  # The field whose text comes first in each document, marked as its prompt.

    def __post_init__(self) -> None:
        if self.protocol:
            choose(PROTOCOLS, self.protocol, "protocol")
        if self.protocol and self.prompt_field:
            raise InputError(f"{self.protocol} packs rows into blocks, which have no prompt: leave out --prompt-field")
        if not self.spec and (self.protocol or self.prompt_field):
            raise InputError(f"{self} has no rows for a protocol or --prompt-field: name your own text with --data")

    def __str__(self) -> str:
        return self.spec or "the embedded corpus"

    def is_tfds(self) -> bool:
        return self.spec.startswith(tfds.PREFIX)

    def files(self) -> list[epath.Path]:
        """The files, in the order they are read. The embedded corpus and a TFDS data set have none."""
        if not self.spec or self.is_tfds():
            return []
        path = storage.as_path(self.spec)
        with reading(path):
            if not path.exists() and not _WILDCARD.search(self.spec):
                raise InputError(f"{self} does not exist: give the path of a file or folder, or a glob")
            roots = [path] if path.exists() else _matches(self.spec)
        files = sorted({file for root in roots for file in _walk(root)}, key=lambda file: file.parts)
        if not files:
            raise InputError(f"{self} has no files (hidden ones are skipped): check the folder or the pattern")
        return files

    def holds_ids(self) -> bool:
        """Whether these are .npy files of token ids, and not text."""
        kinds = {file.suffix.lower() == ".npy": file.name for file in self.files()}
        if len(kinds) > 1:
            raise InputError(
                f"{self} mixes token ids ({kinds[True]}) with text ({kinds[False]}): choose one kind with a glob"
            )
        if True in kinds and (self.protocol or self.prompt_field):
            raise InputError(f"{self} holds token ids, and a protocol or --prompt-field needs text: leave that out")
        return True in kinds

    def digest(self) -> str:
        """The SHA-256 of the file, or of several files' digests in order. Their paths play no part."""
        if self.is_tfds():
            return tfds.open_split(self.spec).digest
        digests = [_sha256(file) for file in self.files()] or [hashlib.sha256(embedded_text().encode()).digest()]
        return digests[0].hex() if len(digests) == 1 else hashlib.sha256(b"".join(digests)).hexdigest()

    def pieces(self, activity: str = "reading") -> Iterator[readers.Piece]:
        """All the text, as a stream, under a progress bar named `activity`.

        Under a protocol a document is a detokenised row, and an empty row is one empty piece.
        """
        if not self.spec:
            yield from readers.cut([embedded_text()], str(self))
            return
        empty = True
        for piece in self._read(activity):
            empty = empty and not piece.text
            yield piece
        if empty and self.prompt_field:
            raise InputError(f"{self} has no row with a response: fill them in, or name their field with --field")
        if empty:
            raise InputError(f"{self} is empty, or has only blanks and headers: give a file with text in it")

    def _read(self, activity: str) -> Iterator[readers.Piece]:
        fields, protocol = readers.Fields(self.field, self.prompt_field), PROTOCOLS.get(self.protocol)
        if self.is_tfds():
            split = tfds.open_split(self.spec)
            with console.progress(activity, split.num_rows, unit="row") as bar:
                for piece in split.pieces(fields, protocol, range(split.num_rows)):
                    bar.update(piece.first or tfds.CONTINUES in split.features)
                    yield piece
            return
        files = self.files()
        with console.progress(activity, sum(file.stat().length for file in files), unit="B") as bar:
            for file in files:
                yield from readers.read(TextFile(file, self.encoding, bar.update), fields, protocol)


def _matches(pattern: str) -> list[epath.Path]:
    if not storage.is_url(pattern):
        return [storage.as_path(match) for match in glob.glob(os.path.expanduser(pattern), recursive=True)]
    if "**" in pattern:
        raise InputError(f"{pattern}: a bucket cannot be searched with **; name the folder, or use one * a level")
    root = _WILDCARD.split(pattern)[0].rpartition("/")[0]
    return [path for path in storage.as_path(root).glob(pattern[len(root) + 1 :]) if not path.name.startswith(".")]


def _walk(path: epath.Path, above: frozenset[str] = frozenset()) -> Iterator[epath.Path]:
    with reading(path):
        if not path.is_dir():
            if not storage.is_url(path) and not os.path.isfile(path):
                raise InputError(f"{path} is a pipe, a device or a broken link: save the text in a plain file")
            yield path
        elif (real := os.path.realpath(path)) not in above:  # A link may lead back to a folder above it.
            for child in path.iterdir():
                if not child.name.startswith("."):
                    yield from _walk(child, above | {real})


def _sha256(path: epath.Path) -> bytes:
    digest = hashlib.sha256()
    with reading(path), path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.digest()
