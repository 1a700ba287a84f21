"""The text formats. A reader turns one file into the pieces of its documents, and skips blank documents."""

import csv
import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from etils import epath

from jsedd.data.protocols import Protocol
from jsedd.data.textfile import CHUNK, LONGEST_ROW, SURROGATE, TextFile, reading
from jsedd.errors import InputError, one_line


class Piece(NamedTuple):
    """A stretch of one document, small enough to tokenise at once."""

    text: str
    place: str  # For messages: the file, and the row's line if it has rows.
    first: bool  # Whether a document starts here.
    prompt: bool = False  # Whether this is text that is given, and the rest of the document continues it.


class Row(NamedTuple):
    """A document that is held whole."""

    text: str
    place: str
    prompt: str = ""


class Fields(NamedTuple):
    text: str = ""  # "" takes "text", or the only one that holds strings.
    prompt: str = ""  # "" for none.


# Best first. Subword tokenizers do not merge across these points, so cutting there changes no token.
_CUTS = [re.compile(pattern, re.DOTALL) for pattern in (r".*\S(?= \S)", r".*\S(?=\s)", r".+")]


def cut(parts: Iterable[str], place: str, size: int = CHUNK) -> Iterator[Piece]:
    """One document as pieces of at most `size` characters, cut before a space where there is one.

    >>> [piece.text for piece in cut(["to be or n", "ot to be"], "", size=10)]
    ['to be or', ' not to be']
    """
    text, first = "", True
    for part in parts:
        text, start = text + part, 0
        while len(text) - start > size:
            match = next(filter(None, (pattern.match(text, start, start + size) for pattern in _CUTS)))
            yield Piece(match[0], place, first)
            start, first = match.end(), False
        text = text[start:]
    if text:
        yield Piece(text, place, first)


def row_pieces(rows: Iterable[Row], protocol: Protocol | None) -> Iterator[Piece]:
    """Blank rows are skipped, except under a protocol, where an empty one is one empty piece."""
    for text, place, prompt in rows:
        if protocol:
            text = protocol.detokenize(text)
            yield from cut([text], place) if text else [Piece("", place, True)]
        elif text.strip():
            yield from (piece._replace(prompt=True) for piece in cut([prompt], place))
            yield from (piece._replace(first=False) if prompt else piece for piece in cut([text], place))


def read_text(file: TextFile) -> Iterator[Piece]:
    """The whole file is one document."""
    if not all(chunk.isspace() for chunk in file.chunks()):
        yield from cut(file.chunks(), str(file.path))


def read_jsonl(file: TextFile, fields: Fields) -> Iterator[Row]:
    """A document a row. The first row settles the field."""
    field, guessing = fields.text, not fields.text
    for number, line in enumerate(file.lines(), 1):
        if not (line := line.removeprefix("\ufeff").strip()):  # Files joined by `cat` keep their marks.
            continue
        place = file.place(number)
        row = _json_object(line, place)
        if field not in row or not field:
            strings = [name for name, value in row.items() if isinstance(value, str) and name != fields.prompt]
            field = choose_field(field, list(row), strings, place, "fix the row, or choose with --field NAME")
        if guessing and field != "text" and "text" in row:
            raise InputError(
                f"{place}: has a field 'text', and the rows above only {field!r}; choose with --field NAME"
            )
        yield _row(row, field, choose_prompt(fields.prompt, list(row), field, place), place)


def _row(row: dict[str, object], field: str, prompt: str, place: str) -> Row:
    given = checked_string(row[prompt], prompt, place, "--prompt-field") if prompt else ""
    return Row(checked_string(row[field], field, place), place, given)


def checked_string(text: object, field: str, place: str, flag: str = "--field") -> str:
    if not isinstance(text, str):
        found = "null" if text is None else f"of type {type(text).__name__}"
        raise InputError(f"{place}: field {field!r} is {found}, not a string; fix the row or use {flag} NAME")
    if len(text) > LONGEST_ROW:
        raise InputError(f"{place}: the row has over {LONGEST_ROW:,} characters; split it into several rows")
    if not text.isascii() and (half := SURROGATE.search(text)):
        raise InputError(f"{place}: {half[0]!a} is half of a surrogate pair, not a character; remove it")
    return text


def _json_object(line: str, place: str) -> dict[str, object]:
    try:
        row = json.loads(line)
    except RecursionError:
        cause = "the JSON is nested too deeply"
    except json.JSONDecodeError as error:
        cause = f"broken JSON ({error.msg.removesuffix(' at')} at column {error.colno})"
    except ValueError:
        cause = "a number has too many digits"
    else:
        if isinstance(row, dict):
            return row
        cause = "the row is not a JSON object"
    example = "`jq -c '.[]'` converts an array" if line.startswith("[") else 'such as {"text": "..."}'
    raise InputError(f"{place}: {cause}; each line must be one whole object ({example})")


def read_table(file: TextFile, fields: Fields) -> Iterator[Row]:
    """CSV or TSV with a header: a document a row."""
    rows = _table_rows(file)
    head = list(itertools.islice(rows, 100))
    if len(head) < 2:
        return
    place, header = head[0][0], [name.strip() for name in head[0][1]]
    strings = [name for i, name in enumerate(header) if any(_is_words(row[i]) for _, row in head[1:])]
    if any(name and not _COLUMN_NAME.fullmatch(name) for name in header):
        strings = []  # This may be a first row of data, which a guess would drop.
    cure = "start the file with its header, and choose with --field NAME"
    field = choose_field(
        fields.text, header, [name for name in strings if not name or name != fields.prompt], place, cure
    )
    prompt = choose_prompt(fields.prompt, header, field, place)
    for name in [field, prompt] if prompt else [field]:
        if header.count(name) > 1:
            raise InputError(f"{place}: several columns are named {name!r}; rename all but one")
    column = header.index(field)
    for place, row in itertools.chain(head[1:], rows):
        yield Row(row[column], place, row[header.index(prompt)] if prompt else "")


_COLUMN_NAME = re.compile(r"[^\W\d][\w.-]{0,30}(?<!\.)( [\w-]{1,15})?")


def _is_words(cell: str) -> bool:
    return not re.fullmatch(r"[\d\s.,:/%+-]*([eE][+-]?\d+)?", cell)


def _table_rows(file: TextFile) -> Iterator[tuple[str, list[str]]]:
    """The rows that are not blank, header first, each with its place and as wide as the header."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_ROW))
    top = next((line for line in file.lines() if line.strip()), "")
    declared = re.fullmatch(r"sep=(.)\n", top)  # Excel's way to name the separator.
    separators = "\t,;|" if extension(file.path.name) == ".tsv" else ",;\t|"
    separator = declared[1] if declared else max(separators, key=re.sub(r'"[^"]*"', "", top).count)
    reader = csv.reader(
        file.lines(),
        delimiter=separator,
        strict=True,
        quoting=csv.QUOTE_MINIMAL if separator != "\t" or _has_csv_quotes(file) else csv.QUOTE_NONE,
        skipinitialspace=f"{separator} " in top,  # Under a header typed as "id, text", that space is not text.
    )
    line, width = 1, 0
    try:
        for row in reader:
            place, line = file.place(line), reader.line_num + 1
            if declared and row == ["sep=", ""]:
                declared = None
            elif any(cell.strip() for cell in row):
                width = width or len(row)
                if len(row) < width or any(cell.strip() for cell in row[width:]):
                    raise InputError(
                        f"{place}: {len(row)} columns where the header has {width};"
                        f" start the file with its header, and put quotes around text that holds {separator!r}"
                    )
                yield place, row
    except csv.Error as error:
        raise InputError(
            f'{file.place(line)}: broken CSV ({error}); close each quote, and write "" for one inside quotes'
        ) from None


def _has_csv_quotes(file: TextFile) -> bool:
    """Spreadsheets quote TSV as they do CSV. Scripts mostly do not, and then a quote is text."""
    try:
        for _ in csv.reader(file.lines(), delimiter="\t", strict=True):
            pass
    except csv.Error:
        return False
    return True


def read_parquet(file: TextFile, fields: Fields) -> Iterator[Row]:
    """A document a row."""
    import pyarrow
    import pyarrow.parquet

    with reading(file.path), file.path.open("rb") as raw:
        try:
            table = pyarrow.parquet.ParquetFile(raw, buffer_size=2**20, pre_buffer=False)
            names, place = table.schema_arrow.names, str(file.path)
            strings = [each.path for each in table.schema if each.logical_type.type == "STRING"]
            strings = [name for name in strings if name in names and name != fields.prompt]
            field = choose_field(fields.text, names, strings, place, "choose with --field NAME")
            prompt = choose_prompt(fields.prompt, names, field, place)
            batches = table.iter_batches(256, columns=[field, prompt] if prompt else [field], use_threads=False)
            for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
                yield _row(row, field, prompt, f"{file.path}, row {number}")
                file.reached(raw.tell())
        except (pyarrow.ArrowException, OSError, UnicodeError) as error:
            raise InputError(
                f"{file.path} is truncated, damaged or not Parquet ({one_line(error)}):"
                " delete it, and copy or download it again"
            ) from None


def choose_field(wanted: str, names: Sequence[str], strings: Sequence[str], place: str, cure: str) -> str:
    """The field asked for, or else "text", in any case; or else the only one that holds strings."""
    if wanted and wanted in names:
        return wanted
    matches = [name for name in names if name.strip().casefold() == (wanted or "text").casefold()]
    candidates = matches if matches or wanted else strings
    if len(set(candidates)) == 1:
        return candidates[0]
    listed = ", ".join(repr(name[:40]) for name in (candidates or names)[:20]) or "no fields"
    cause = f"no field {wanted!r}" if wanted and not matches else "cannot tell which field holds the text"
    raise InputError(f"{place}: {cause} among {listed}; {cure}")


def choose_prompt(wanted: str, names: Sequence[str], field: str, place: str) -> str:
    """The field that holds the prompt, or "" if none is wanted. `field` holds the text."""
    prompt = wanted and choose_field(wanted, names, [], place, "fix the data, or choose with --prompt-field NAME")
    if prompt and prompt == field:
        raise InputError(f"{place}: {field!r} is both the prompt and the text; change --prompt-field or --field")
    return prompt


def read_fasta(file: TextFile) -> Iterator[Piece]:
    """A document a sequence: upper-cased, without its header or line breaks."""
    for place, parts in itertools.groupby(_residues(file), key=lambda part: part[0]):
        yield from cut((letters for _, letters in parts), place)


def _residues(file: TextFile) -> Iterator[tuple[str, str]]:
    """Runs of letters, each with the place of its header. A chromosome on one line comes in parts."""
    number, header, mark = 1, "", ""
    for part in file.line_parts():
        mark = mark or part.lstrip()[:1]
        if mark == ">":
            header = file.place(number)
        elif mark != ";" and (letters := "".join(part.split())):
            if not header:
                raise InputError(f"{file.place(number)}: no FASTA header yet; put a '>name' line above each sequence")
            if odd := re.search(r"[^A-Za-z*.-]", letters):
                raise InputError(
                    f"{file.place(number)}: {odd[0]!r} is not a residue; remove it, or start a header's line with '>'"
                )
            yield header, letters.upper()
        if part.endswith("\n"):
            number, mark = number + 1, ""


def extension(name: str) -> str:
    """
    >>> extension("Reviews.CSV.gz")
    '.csv'
    """
    return PurePosixPath(name.lower().removesuffix(".gz")).suffix


_WITH_FIELDS: dict[str, Callable[[TextFile, Fields], Iterator[Row]]] = {
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], read_jsonl),
    **dict.fromkeys([".csv", ".tsv"], read_table),
    ".parquet": read_parquet,
}
_FASTA = (".fasta", ".fa", ".faa", ".fna", ".ffn", ".fas")


def is_plain(path: epath.Path) -> bool:
    return extension(path.name) not in (*_WITH_FIELDS, *_FASTA)


def has_rows(path: epath.Path, by_line: bool) -> bool:
    """Whether a file's documents are rows. Any others may be too long to hold."""
    return extension(path.name) in _WITH_FIELDS or (by_line and extension(path.name) not in _FASTA)


def read_rows(file: TextFile, fields: Fields, protocol: Protocol | None) -> Iterator[Row]:
    """The rows of a file that `has_rows`, blank ones too, not yet detokenised."""
    if reader := _WITH_FIELDS.get(extension(file.path.name)):
        return reader(file, fields)
    assert protocol
    return (Row(protocol.row(line), file.place(number)) for number, line in enumerate(file.lines(), 1))


def read(file: TextFile, fields: Fields, protocol: Protocol | None) -> Iterator[Piece]:
    """Read `file` in the format that its name gives, and as plain text if it gives none."""
    kind = extension(file.path.name)
    if fields.prompt and kind not in _WITH_FIELDS:
        raise InputError(f"{file.path} has no fields: give JSONL, CSV or Parquet, or leave out --prompt-field")
    if has_rows(file.path, bool(protocol)):
        return row_pieces(read_rows(file, fields, protocol), protocol)
    return read_fasta(file) if kind in _FASTA else read_text(file)
