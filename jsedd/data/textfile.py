"""From a file's bytes to checked text: gzip, byte-order marks, encodings and line ends."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any

from etils import epath

from jsedd.errors import InputError

CHUNK = 2**16  # Characters read at a time.
LONGEST_ROW = 2**26  # Characters in a JSONL or CSV row, which has to be held whole.
SURROGATE = re.compile("[\ud800-\udfff]")

# UTF-32 comes first because its little-endian mark starts with that of UTF-16.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


@contextmanager
def reading(path: epath.Path) -> Iterator[None]:
    """Turn a failure to read `path` into one line."""
    try:
        yield
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is a truncated or damaged gzip file ({error}): copy or download it again") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror or error}): check the path and its access") from None


class TextFile:
    """A file to be read as text. `advance` is told how many more of its bytes have been read."""

    def __init__(self, path: epath.Path, encoding: str, advance: Callable[[int], object]) -> None:
        self.path = path
        self._encoding = encoding
        self._advance = advance
        self._furthest = 0

    def place(self, line: int) -> str:
        return f"{self.path}, line {line}"

    def reached(self, position: int) -> None:
        if position > self._furthest:
            self._advance(position - self._furthest)
            self._furthest = position

    def chunks(self) -> Iterator[str]:
        """The text, in parts of bounded size, with every kind of line end as a line feed."""
        line = 1
        with reading(self.path), self.path.open("rb") as raw, self._decoded(raw) as text:
            try:
                while chunk := text.read(CHUNK):
                    self._check(chunk, line, text.encoding)
                    line += chunk.count("\n")
                    self.reached(raw.tell())
                    yield chunk
            except UnicodeError as error:
                raise InputError(
                    f"{self.path} is not {text.encoding} text ({error}): save it as UTF-8, or give its --encoding"
                ) from None

    def lines(self) -> Iterator[str]:
        """Whole lines, each with its line feed if it has one."""
        number, size, parts = 1, 0, []
        for part in self.line_parts():
            parts.append(part)
            size += len(part)
            if size > LONGEST_ROW:
                raise InputError(
                    f"{self.place(number)}: the row has over {LONGEST_ROW:,} characters; split it into several rows"
                )
            if part.endswith("\n"):
                yield "".join(parts)
                number, size, parts = number + 1, 0, []
        if parts:
            yield "".join(parts)

    def line_parts(self) -> Iterator[str]:
        """Lines, of which some come in several parts. Only a line's last part ends with a line feed."""
        for chunk in self.chunks():
            yield from io.StringIO(chunk)

    def _decoded(self, raw: IO[bytes]) -> io.TextIOWrapper:
        stream: Any = gzip.open(raw) if _head(raw).startswith(b"\x1f\x8b") else raw  # noqa: SIM115
        head = _head(stream)
        encoding = next((name for mark, name in _MARKS.items() if head.startswith(mark)), self._encoding or "utf-8")
        try:
            # Bad bytes come through as surrogates, so that `_check` can give their line.
            return io.TextIOWrapper(stream, encoding, errors="surrogateescape")
        except LookupError:
            raise InputError(
                f"unknown encoding {encoding!r}: give --encoding a name such as latin-1, cp1252 or shift_jis"
            ) from None

    def _check(self, chunk: str, line: int, encoding: str) -> None:
        if "\0" in chunk:
            raise InputError(
                f"{self.path} is a binary file, not text: convert it or leave it out"
                " (UTF-16 without a byte-order mark needs --encoding utf-16-le)"
            )
        if not chunk.isascii() and (bad := SURROGATE.search(chunk)):
            place = self.place(line + chunk.count("\n", 0, bad.start()))
            raise InputError(
                f"{place}: byte 0x{ord(bad[0]) & 0xFF:02X} is not {encoding.upper().removesuffix('-SIG')};"
                " name the file's encoding, as in --encoding latin-1 (or cp1252, shift_jis, ...)"
            )


def _head(stream: IO[bytes]) -> bytes:
    head = stream.read(4)
    stream.seek(0)
    return head
