"""The token cache: what it holds, the validation split, and arrays of ids."""

import json
import pickle
import tracemalloc

import numpy as np
import pytest

from jsedd.data import corpus as corpus_module
from jsedd.data.corpus import open_corpus, tokenize
from jsedd.data.sources import Source
from jsedd.data.tokenizers import ByteTokenizer, CharTokenizer

TEXT = "The cat sat on the 猫 mat.\n" * 40


@pytest.fixture
def save(tmp_path):
    def save(name, array):
        np.save(tmp_path / name, array)
        return str(tmp_path / name)

    return save


def whole_text(corpus):
    return corpus.tokenizer.decode(np.concatenate([corpus.train.ids, corpus.valid.ids]))


@pytest.mark.parametrize("tokenizer", ["char", "byte", "sentencepiece"])
def test_the_two_parts_are_the_whole_text(write, build, tokenizer):
    corpus = build(write("a.txt", TEXT), tokenizer=tokenizer, vocab_size=300)
    assert whole_text(corpus) == TEXT
    assert len(corpus.valid.ids) == round(0.1 * (len(corpus.train.ids) + len(corpus.valid.ids)))
    assert corpus.train.num_bytes + corpus.valid.num_bytes == len(TEXT.encode())
    assert isinstance(corpus.train.ids, np.memmap)


@pytest.mark.parametrize("held_out", [1, 2, 3, 100_000])
def test_bytes_are_counted_when_the_split_is_inside_a_character(write, build, held_out):
    corpus = build(write("a.txt", "猫" * 100_000), tokenizer="byte", valid_fraction=held_out / 300_000)
    assert (corpus.train.num_bytes, corpus.valid.num_bytes) == (300_000 - held_out, held_out)


def test_validation_is_capped(write, build, monkeypatch):
    monkeypatch.setattr(corpus_module, "MOST_HELD_OUT", 7)
    assert len(build(write("a.txt", TEXT)).valid.ids) == 7


def test_given_validation_text_is_in_the_alphabet_and_not_in_training(write, build, capsys):
    corpus = build(write("a.txt", "abba"), write("b.txt", "é"))
    assert (corpus.tokenizer.decode(corpus.train.ids), corpus.tokenizer.decode(corpus.valid.ids)) == ("abba", "é")
    assert corpus.token_counts().tolist() == [2, 2, 0]
    assert corpus.valid.num_bytes == 2
    assert corpus.valid_digest not in ("", corpus.digest)
    assert "warning" not in capsys.readouterr().err


def test_a_validation_file_inside_the_training_folder_is_named(write, build, tmp_path, capsys):
    write("data/train.txt", TEXT)
    build(tmp_path / "data", write("data/valid.txt", "cat"))
    assert "valid.txt is both training and validation data" in capsys.readouterr().err


def test_an_end_of_text_goes_between_documents_and_nowhere_else(write, build):
    path = write("a.jsonl", '{"text": "a<|endoftext|>\\n"}\n{"text": "b"}\n')
    tokens = tokenize(Source(path), ByteTokenizer())
    assert tokens.ids.tolist() == [*b"a<|endoftext|>\n", 256, *b"b"]
    assert tokens.num_bytes == len(tokens.ids)
    assert build(path).tokenizer.end_of_text is not None
    assert build(write("a.txt", TEXT)).tokenizer.end_of_text is None


@pytest.mark.parametrize(("characters", "expected"), [("ab\n", "a\nb"), ("ab", "ab")])
def test_documents_for_a_tokenizer_without_an_end_of_text(write, characters, expected):
    tokenizer = CharTokenizer(characters)
    assert tokenizer.decode(tokenize(Source(write("a.csv", "text\na\nb\n")), tokenizer).ids) == expected


def test_a_short_file_can_be_scored_but_not_trained_on(write, build, refused):
    path = write("a.txt", "a")
    assert tokenize(Source(path), ByteTokenizer()).ids.tolist() == [97]
    with refused("a.txt is too short", "lower data.length"):
        build(path)
    with refused("9 tokens to train on after 1 of 10 are held out"):
        build(write("a.txt", "a" * 10), length=10)


@pytest.mark.parametrize(
    "option", [{"valid_fraction": 0}, {"valid_fraction": 1}, {"valid_fraction": float("nan")}, {"vocab_size": -1}]
)
def test_a_bad_option_is_named(write, build, refused, option):
    with refused(f"data.{next(iter(option))} is", "use"):
        build(write("a.txt", TEXT), **option)


def test_the_cache_works_after_a_move_and_without_its_source(write, build, tmp_path):
    build(write("a.txt", TEXT), folder=tmp_path / "old", tokenizer="sentencepiece", vocab_size=300)
    (tmp_path / "a.txt").unlink()
    assert whole_text(open_corpus((tmp_path / "old").rename(tmp_path / "new"))) == TEXT


def test_format_version_1_stays_readable(write, tmp_path):
    parts = {"train": {"shape": [2], "num_bytes": None}, "valid": {"shape": [1], "num_bytes": None}}
    write("corpus.json", json.dumps({"format_version": 1, "digest": "d", "valid_digest": "", **parts}))
    write("vocabulary.json", json.dumps({"format_version": 1, "kind": "ids", "vocab_size": 300}))
    write("train.bin", b"\x01\x00\x02\x01")
    write("valid.bin", b"\x03\x00")
    assert whole_text(open_corpus(tmp_path)) == "1 258 3"


@pytest.mark.parametrize(
    ("name", "content", "cure"),
    [
        ("train.bin", "abc", "restore it"),
        ("corpus.json", '{"format_version": 1}', "restore it"),
        ("corpus.json", '{"format_version": 3}', "upgrade jsedd"),
        ("vocabulary.json", '{"format_version": 1, "kind": "char"}', "restore it"),
    ],
)
def test_a_damaged_or_newer_cache_is_refused(write, build, refused, tmp_path, name, content, cure):
    build(write("a.txt", TEXT), folder=tmp_path / "cache")
    write(f"cache/{name}", content)
    with refused(name, cure):
        open_corpus(tmp_path / "cache")


@pytest.mark.parametrize(("dtype", "largest"), [("u1", 255), ("<i2", 256), (">i4", 65535), ("u8", 65536)])
def test_a_stream_of_ids(save, build, dtype, largest):
    ids = [*range(9), largest]
    corpus = build(save("a.npy", np.array(ids, dtype)))
    assert (corpus.train.ids.tolist(), corpus.valid.ids.tolist()) == (ids[:9], ids[9:])
    assert (corpus.tokenizer.vocab_size, corpus.train.num_bytes) == (largest + 1, None)


def test_rows_of_ids_stay_rows(save, build, tmp_path):
    rows = np.arange(60).reshape(20, 3)
    save("a.npy", np.asfortranarray(rows[:7]))
    save("b.npy", rows[7:])
    corpus = build(tmp_path / "*.npy", vocab_size=100)
    assert (corpus.train.ids.tolist(), corpus.valid.ids.tolist()) == (rows[:18].tolist(), rows[18:].tolist())
    assert corpus.token_counts().tolist() == [1] * 54 + [0] * 46


def test_ids_with_a_named_tokenizer(save, build, refused):
    assert whole_text(build(save("a.npy", list(b"some bytes")), tokenizer="byte")) == "some bytes"
    with refused("token id 257", "the model's tokenizer"):
        tokenize(Source(save("a.npy", [257])), ByteTokenizer())


@pytest.mark.parametrize(
    ("array", "cause", "cure"),
    [
        (np.arange(11), "token id 10, out of range", "data.vocab_size"),
        (np.arange(-1, 9), "negative token id -1", "remove padding"),
        (np.zeros(10), "float64", "save integers"),
        (np.zeros(0, int), "is empty", "at least one"),
        (np.zeros((2, 2, 2), int), "(2, 2, 2)", "1-D stream"),
        (np.zeros((9, 5), int), "rows of 5 tokens", "raise data.length"),
        (np.zeros((1, 4), int), "too short", "more rows"),
        (np.array([[1], [2, 3]], object), "pickled", "numpy.save"),
    ],
)
def test_a_bad_array_gets_its_cause_and_cure(save, build, refused, array, cause, cure):
    with refused("a.npy", cause, cure):
        build(save("a.npy", array), vocab_size=10)


def test_files_that_are_not_whole_arrays_are_refused(save, write, build, refused, tmp_path):
    save("a.npy", np.arange(100))
    for content in (b"", b"1 2 3", pickle.dumps([1]), (tmp_path / "a.npy").read_bytes()[:-8]):
        with refused("b.npy", "numpy.save"):
            build(write("b.npy", content))


def test_unlike_files_are_not_mixed(save, write, build, refused, tmp_path):
    save("a.npy", np.arange(10))
    save("b.npy", np.zeros((5, 2), int))
    with refused("b.npy has shape (5, 2)", "only streams"):
        build(tmp_path / "*.npy")
    write("c.txt", TEXT)
    with refused("mixes token ids", "glob"):
        build(tmp_path / "*.*")


@pytest.mark.parametrize(
    ("name", "header", "unit"),
    [
        ("a.txt", "", "no-spaces-or-line-ends-" * 200),
        ("a.jsonl", "", json.dumps({"text": "word " * 1000}) + "\n"),
        ("a.csv", "id,text\n", f"1,{'word ' * 1000}\n"),
        ("a.fasta", ">one chromosome on one line\n", "ACGT" * 1000),
    ],
    ids=["text", "jsonl", "csv", "fasta"],
)
def test_memory_does_not_grow_with_the_file(write, build, name, header, unit):
    def peak(size):
        path = write(name, header + unit * (size // len(unit)))
        tracemalloc.start()
        try:
            build(path)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    small = peak(2_500_000)
    assert peak(10_000_000) < small + 1_000_000


@pytest.mark.parametrize("tokenizer", ["char", "byte", pytest.param("sentencepiece", marks=pytest.mark.slow)])
def test_real_japanese(shared, build, tokenizer):
    path = shared / "data/soseki_wagahai_wa_neko_de_aru.txt"
    text, corpus = path.read_text("utf-8"), build(path, tokenizer=tokenizer)
    assert whole_text(corpus) == text
    assert corpus.train.num_bytes + corpus.valid.num_bytes == len(text.encode())


def test_real_proteins_have_an_end_between_sequences(shared, build):
    corpus = build(shared / "data/ecoli_proteins.fasta")
    assert corpus.tokenizer.vocab_size <= 27
    assert whole_text(corpus).count("\n") == 4351
