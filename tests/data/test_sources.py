"""Reading files: each format, as people save it, and what is refused."""

import codecs
import gzip
import hashlib
import json
import os

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jsedd.data import textfile
from jsedd.data.readers import cut
from jsedd.data.sources import Source

ROWS = ["Café au lait", 'She said "no", twice;\nthen left', "The end."]
TEXT = "Café au lait\n\n  indented \nThe end.\n"
CSV = 'id,text\n1,Café au lait\n2,"She said ""no"", twice;\nthen left"\n3,The end.\n'
JSONL = "".join(json.dumps({"id": str(i), "text": row}, ensure_ascii=False) + "\n" for i, row in enumerate(ROWS))
FASTA = ">one é\nMKVL\nAGT\n>two\nMSTNP*\n"
CLEAN = {
    "a.txt": (TEXT, [TEXT]),
    "a.jsonl": (JSONL, ROWS),
    "a.csv": (CSV, ROWS),
    "a.fasta": (FASTA, ["MKVLAGT", "MSTNP*"]),
}
SAVED = {
    "utf-8": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16-le": lambda text: codecs.BOM_UTF16_LE + text.replace("\n", "\r\n").encode("utf-16-le"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
}


def documents(spec, **options):
    found = []
    for piece in Source(str(spec), **options).pieces():
        found.append(("" if piece.first else found.pop()) + piece.text)
    return found


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("name", CLEAN)
def test_files_read_the_same_however_they_were_saved(write, name, saved):
    text, expected = CLEAN[name]
    assert documents(write(name, SAVED[saved](text))) == expected
    assert documents(write(f"{name}.gz".upper(), gzip.compress(SAVED[saved](text)))) == expected


@pytest.mark.parametrize("name", CLEAN)
def test_the_size_of_a_read_changes_nothing(write, monkeypatch, name):
    monkeypatch.setattr(textfile, "CHUNK", 3)
    text, expected = CLEAN[name]
    assert documents(write(name, SAVED["crlf"](text))) == expected


@pytest.mark.parametrize("name", CLEAN)
def test_latin_1_is_named_and_then_read(write, refused, name):
    text, expected = CLEAN[name]
    path = write(name, text.encode("latin-1"))
    with refused(name, f"line {2 if name == 'a.csv' else 1}:", "0xE9", "--encoding latin-1"):
        documents(path)
    assert documents(path, encoding="latin-1") == expected


def test_a_bad_byte_far_into_a_file_has_its_line(write, refused):
    with refused("line 50001:"):
        documents(write("a.txt", b"line\n" * 50_000 + b"caf\xe9"))


def test_utf_16_without_a_mark_is_named_and_then_read(write, refused):
    path = write("a.txt", TEXT.encode("utf-16-le"))
    with refused("--encoding utf-16-le"):
        documents(path)
    assert documents(path, encoding="utf-16-le") == [TEXT]


def test_a_mark_outranks_the_given_encoding(write):
    assert documents(write("a.txt", TEXT.encode("utf-8-sig")), encoding="latin-1") == [TEXT]


def test_an_unknown_encoding_is_refused(write, refused):
    with refused("unknown encoding 'ansii'", "cp1252"):
        documents(write("a.txt", TEXT), encoding="ansii")


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "a.fasta"])
def test_blank_rows_and_the_final_newline_do_not_matter(write, name):
    text, expected = CLEAN[name]
    assert documents(write(name, text.removesuffix("\n"))) == expected
    assert documents(write(name, "\n \n" + text.replace("\n", "\n\n  \n", 1) + "\n\n")) == expected


@pytest.mark.parametrize("text", ["no final newline", "\n\nblank lines \n\n", "e\u0301\xa0\u2028\x0c"])
def test_plain_text_is_kept_as_it_is(write, text):
    assert documents(write("a.txt", text)) == [text]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'id;text\n1;a, b\n2;"c ""d"""\n'),
        ("a.csv", 'id\ttext\n1\ta, b\n2\t"c ""d"""\n'),
        ("a.csv", 'id|text\n1|a, b\n2|c "d"\n'),
        ("a.csv", 'sep=;\nid;text\n1;a, b\n2;c "d"\n'),
        ("a.csv", 'ID, Text \n1, "a, b"\n2, c "d"\n'),
        ("a.csv", '"author","TEXT"\n"x","a, b"\n,\n"y",""\n"z","c ""d""",\n'),
        ("a.csv", ',review,date\n0,"a, b",2024-01-02\n1,c "d",2024-01-03\n'),
        ("a.csv", 'text\n"a, b"\nc "d"\n'),
        ("a.tsv", 'title\ttext\n"open\ta, b\nx\tc "d"\n'),
        ("a.ndjson", '{"Text": "a, b", "url": "x"}\n{"text": " "}\n\ufeff{"text": "c \\"d\\""}\n'),
        ("a.json", '{"id": 1, "body": "a, b"}\n{"body": "c \\"d\\"", "id": 2}\n'),
    ],
)
def test_separators_and_headers(write, name, content):
    assert documents(write(name, content)) == ["a, b", 'c "d"']


@pytest.mark.parametrize(
    ("name", "content"), [("a.csv", "title,Body\nx,y\n"), ("a.jsonl", '{"title": "x", "Body": "y"}')]
)
def test_one_of_several_fields_must_be_chosen(write, refused, name, content):
    path = write(name, content)
    with refused("line 1:", "'title', 'Body'", "--field"):
        documents(path)
    with refused("no field 'bdy'", "'Body'", "--field"):
        documents(path, field="bdy")
    assert documents(path, field="body") == ["y"]


def test_fasta_comments_case_and_spaces(write):
    assert documents(write("a.fa", ";note\n>empty\n>one\nac gt\n;note\nNN-\n>one\nA")) == ["ACGTNN-", "A"]


GOOD_ROW = '{"text": "a"}\n\n'
BAD = {
    "empty.txt": ("", "is empty", "give a file with text"),
    "blank.txt": (b"\xef\xbb\xbf \r\n\n", "is empty", "give a file with text"),
    "header.csv": ("id,text\n", "only blanks and headers", "give a file with text"),
    "header.fasta": (">one\n", "only blanks and headers", "give a file with text"),
    "image.txt": (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "binary", "convert it"),
    "cut.txt.gz": (gzip.compress(TEXT.encode(), mtime=0)[:-9], "truncated", "download it again"),
    "cut.txt": (TEXT.encode("utf-16")[:-1], "not utf-16", "--encoding"),
    "broken.jsonl": (GOOD_ROW + '{"text": "b\n', "line 3: broken JSON", "one whole object"),
    "array.json": ('[{"text": "a"}]', "line 1:", "not a JSON object", "jq"),
    "deep.jsonl": ("[" * 100_000, "line 1:", "one whole object"),
    "null.jsonl": (GOOD_ROW + '{"text": null}', "line 3:", "is null", "fix the row"),
    "list.jsonl": (GOOD_ROW + '{"text": ["b"]}', "line 3:", "type list", "fix the row"),
    "lacking.jsonl": (GOOD_ROW + '{"url": "b"}', "line 3:", "no field 'text'", "fix the row"),
    "lacking-first.jsonl": ('{"url": "a"}\n{"url": "b", "text": "c"}', "line 2:", "'text'", "'url'", "--field"),
    "surrogate.jsonl": (GOOD_ROW + '{"text": "\\ud83d"}', "line 3:", "surrogate", "remove it"),
    "wide.csv": ('id,text\n1,"a\nb"\n2,c, d\n', "line 4: 3 columns", "put quotes"),
    "narrow.csv": ("id,text\n1\n", "line 2: 1 columns", "header"),
    "quote.csv": ('id,text\n1,"a\n2,b\n', "line 2: broken CSV", "close each quote"),
    "twice.csv": ("text,text\na,b\n", "several columns", "rename"),
    "headless.csv": ("1,It was good.\n2,It was bad.\n", "line 1:", "start the file with its header"),
    "title.csv": ("My report,\nid,text\n1,a\n", "line 1:", "start the file with its header"),
    "headless.fasta": ("MKV\n", "line 1: no FASTA header", ">name"),
    "numbered.fasta": (">one\nMKV\n61 LAG\n", "line 3: '6' is not a residue", "remove it"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_gets_its_cause_and_cure(write, refused, name):
    content, *phrases = BAD[name]
    with refused(name, *phrases):
        documents(write(name, content))


def test_an_endless_row_is_refused(write, refused, monkeypatch):
    monkeypatch.setattr(textfile, "LONGEST_ROW", 20)
    with refused("line 3:", "split it"):
        documents(write("a.jsonl", GOOD_ROW + json.dumps({"text": "a" * 20})))


def test_a_bad_path_gets_its_cause_and_cure(tmp_path, refused):
    with refused("missing.txt does not exist", "give the path"):
        documents(tmp_path / "missing.txt")
    with refused("has no files", "check the folder"):
        documents(tmp_path)
    with refused("*.txt has no files", "pattern"):
        documents(tmp_path / "*.txt")
    os.mkfifo(tmp_path / "fifo")
    with refused("is a pipe", "plain file"):
        documents(tmp_path / "fifo")


def test_parquet(tmp_path, refused):
    columns = {"id": [1, 2, 3], "body": pyarrow.array(["é\n", " ", "b"]).dictionary_encode(), "tags": [["x"], [], []]}
    pyarrow.parquet.write_table(pyarrow.table(columns), path := tmp_path / "a.parquet")
    assert documents(path) == ["é\n", "b"]
    pyarrow.parquet.write_table(pyarrow.table({"text": ["a", None]}), path)
    with refused("a.parquet, row 2", "null"):
        documents(path)
    path.write_bytes(path.read_bytes()[:4] + bytes(20) + path.read_bytes()[24:])
    with refused("damaged", "again"):
        documents(path)


def test_folders_and_globs(write, tmp_path):
    write("sub/c.jsonl", '{"text": "third"}')
    write("b[1].txt", "second")
    write("a.txt", "first")
    write("empty.txt", "")
    write(".DS_Store", b"\0")
    write(".git/HEAD", "hidden")
    (tmp_path / "sub/loop").symlink_to(tmp_path)
    assert documents(tmp_path) == ["first", "second", "third"]
    assert documents(tmp_path / "*.txt") == ["first", "second"]
    assert documents(tmp_path / "b[1].txt") == ["second"]
    (tmp_path / "sub/loop").unlink()
    assert documents(tmp_path / "**/*.jsonl") == ["third"]
    assert documents(tmp_path / "**") == ["first", "second", "third"]


def test_the_digest_follows_content_and_not_place(write, tmp_path):
    assert Source(write("a.txt", "x")).digest() == hashlib.sha256(b"x").hexdigest()
    for folder, texts in {"one": "xy", "copy": "xy", "swapped": "yx"}.items():
        for index, text in enumerate(texts):
            write(f"{folder}/{index}.txt", text)
    one, copy, swapped = (Source(str(tmp_path / folder)).digest() for folder in ("one", "copy", "swapped"))
    assert one == copy != swapped


def test_the_embedded_corpus_is_prose_without_repeats():
    (text,) = documents("")
    assert len(text) > 100_000
    assert text.isascii()
    assert len(set(text.splitlines())) == len(text.splitlines())


@settings(deadline=None, database=None, derandomize=True)
@given(st.lists(st.text("ab \n猫", max_size=30)), st.integers(1, 12))
def test_cutting_loses_nothing(parts, size):
    pieces = list(cut(parts, "", size))
    assert "".join(piece.text for piece in pieces) == "".join(parts)
    assert all(0 < len(piece.text) <= size and piece.first == (i == 0) for i, piece in enumerate(pieces))


@pytest.mark.parametrize("name", ["lambada_test.jsonl", "openwebtext-600.jsonl"])
def test_real_jsonl(shared, name):
    path = shared / "data" / name
    assert documents(path) == [json.loads(line)["text"] for line in path.read_bytes().splitlines()]


def test_real_proteins(shared):
    path = shared / "data/ecoli_proteins.fasta"
    expected = ["".join(record.splitlines()[1:]) for record in path.read_text().split("\n>")]
    assert len(expected) == 4352
    assert documents(path) == expected
