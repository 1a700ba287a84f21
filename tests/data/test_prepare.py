import json
import shutil
import tarfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import tensorflow_datasets as tfds

from jsedd.data import builder, prepared
from jsedd.data.corpus import build_corpus, open_corpus, tokenize
from jsedd.data.jobs import Runner
from jsedd.data.pipeline import Blocks, train_batches
from jsedd.data.prepare import prepare as prepare_anywhere
from jsedd.data.sources import Source
from jsedd.data.tokenizers import ByteTokenizer

pytestmark = pytest.mark.usefixtures("tfds_dir")
ROWS = ["" if i % 9 == 4 else f"row {i} is N é" for i in range(3500)]


@pytest.fixture(autouse=True)
def small_shards(monkeypatch):
    monkeypatch.setattr(builder, "SHARD_ROWS", 1300)
    monkeypatch.setattr(prepared, "SHARD_TEXT", 10_000)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # Other processes would not see these sizes.


@pytest.fixture
def rows(write):
    return write("rows.jsonl", "".join(json.dumps({"text": row}) + "\n" for row in ROWS))


def prepare(name, *origins, **options):
    return prepare_anywhere(name, [str(origin) for origin in origins], **{"tokenizer": "byte", **options})


def texts(spec):
    return [piece.text for piece in Source(spec).pieces()]


def corpus_of(folder, train, valid="", protocol="", tokenizer="byte"):
    sources = [Source(spec, protocol=protocol) if spec else None for spec in (train, valid)]
    build_corpus(folder, *sources, tokenizer=tokenizer, vocab_size=0, length=32, valid_fraction=0.3)
    return open_corpus(folder)


def test_tfds_opens_what_is_prepared(rows, tfds_dir):
    prepare("lambada", rows)
    made = tfds.builder_from_directory(tfds_dir / "lambada/2.0.0")
    assert made.info.splits["test"].shard_lengths == [1300, 1300, 900]
    assert [row["text"].decode() for row in made.as_data_source("test")] == ROWS
    source = tfds.data_source("lambada:2.0.0", split="test", data_dir=tfds_dir, download=False)
    assert source[3499]["text"].decode() == ROWS[3499]


@pytest.mark.parametrize("protocol", ["", "sedd-ptb"])
def test_shards_give_the_tokens_and_batches_of_one_pass_over_the_file(rows, tmp_path, protocol):
    assert prepare("mine", rows, protocol=protocol, length=32)["splits"]["tfds:mine:train"]["shards"] > 3
    sharded, plain = (corpus_of(tmp_path / a, b, "", protocol) for a, b in (("a", "tfds:mine"), ("b", rows)))
    assert not (tmp_path / "a/train.bin").exists()
    np.testing.assert_array_equal(sharded.token_counts(), plain.token_counts())
    for ours, theirs in ((sharded.train, plain.train), (sharded.valid, plain.valid)):
        np.testing.assert_array_equal(ours.ids, theirs.ids)
        assert ours.num_bytes == theirs.num_bytes
        every = np.arange(len(Blocks(theirs, 21)))
        np.testing.assert_equal(Blocks(ours, 21).take(every), Blocks(theirs, 21).take(every))
    options = {"length": 32, "batch_size": 2000, "seed": 1, "start_step": 3, "rows": slice(None), "random_crops": True}
    with closing(train_batches(sharded.train, **options)) as a, closing(train_batches(plain.train, **options)) as b:
        np.testing.assert_array_equal(next(a), next(b))


def test_text8_is_one_stream_of_27_characters_cut_90_5_5(write, tmp_path, refused):
    text = "".join(np.random.default_rng(0).choice(list("abcdefghijklmnopqrstuvwxy "), 199_999)) + "z"
    assert prepare("text8", write("text8", text), tokenizer=None)["vocab_size"] == 27
    corpus = corpus_of(tmp_path / "data", "tfds:text8", "tfds:text8:validation", tokenizer="char")
    test = tokenize(Source("tfds:text8:test"), corpus.tokenizer)
    decoded = [corpus.tokenizer.decode(part.ids) for part in (corpus.train, corpus.valid, test)]
    assert decoded == [text[:180_000], text[180_000:190_000], text[190_000:]]
    assert (corpus.tokenizer.vocab_size, corpus.valid.num_bytes) == (27, 10_000)
    assert not list((tmp_path / "data").glob("*.bin"))
    with refused("running text", "--protocol"):
        prepare("text8", protocol="sedd-ptb")


def test_openwebtext_holds_out_its_last_documents_across_files(tmp_path):
    (tmp_path / "in").mkdir()
    documents = [f"document\n{i}" for i in range(100)]
    for index, part in enumerate([documents[:50], documents[50:94], documents[94:]]):
        pyarrow.parquet.write_table(pyarrow.table({"text": part}), tmp_path / f"in/{index}.parquet")
    prepare("openwebtext", tmp_path / "in", length=16)
    assert (texts("tfds:openwebtext"), texts("tfds:openwebtext:validation")) == (documents[:90], documents[90:])


def test_lm1b_does_not_train_on_the_held_out_file_that_is_named_like_training_data(write, tmp_path):
    for name, text in {
        "README": "no",
        "training-monolingual.tokenized.shuffled/news.en-00002-of-00100": "second\n",
        "training-monolingual.tokenized.shuffled/news.en-00001-of-00100": "first\n",
        "heldout-monolingual.tokenized.shuffled/news.en-00000-of-00100": "held out\n",
        "heldout-monolingual.tokenized.shuffled/news.en.heldout-00000-of-00050": "held out\n",
    }.items():
        write(f"benchmark/{name}", text)
    with tarfile.open(tmp_path / "lm1b.tar.gz", "w:gz") as tar:
        tar.add(tmp_path / "benchmark", "benchmark")
    prepare("lm1b", tmp_path / "lm1b.tar.gz", length=4)
    assert (texts("tfds:lm1b"), texts("tfds:lm1b:test")) == (["first", "second"], ["held out"])


@pytest.mark.parametrize(("module", "job"), [(builder, "_write_part"), (prepared, "_write_shard")])
def test_preparing_continues_where_it_was_stopped(rows, monkeypatch, tmp_path, module, job):
    work, done = getattr(module, job), []

    def stopping_once(*arguments):
        if len(done) == 1:
            done.append(None)
            raise KeyboardInterrupt
        done.append(repr(arguments))
        work(*arguments)

    monkeypatch.setattr(module, job, stopping_once)
    with pytest.raises(KeyboardInterrupt):
        prepare("mine", rows, rows)
    prepare("mine", rows, rows)
    prepare("mine", rows, rows)
    assert len(done) == len(set(done)) > 2
    corpus = corpus_of(tmp_path / "data", "tfds:mine", rows)
    assert corpus.tokenizer.decode(corpus.train.ids) == "\n".join(filter(None, ROWS * 2))


def test_a_digest_follows_the_text_and_not_the_folder(rows, write, tfds_dir, refused):
    prepare("mine", rows)
    digest, other = Source("tfds:mine").digest(), write("b.jsonl", Path(rows).read_text().replace("row", "bow"))
    with refused("made from other files", "--overwrite"):
        prepare("mine", other)
    prepare("mine", other, overwrite=True)
    assert Source("tfds:mine").digest() != digest
    shutil.rmtree(tfds_dir)
    prepare("mine", write("c.ndjson", Path(rows).read_text() + "\n"))
    assert Source("tfds:mine").digest() == digest


def test_a_damaged_shard_is_made_again_by_the_command_in_the_message(rows, tmp_path, tfds_dir, cli):
    prepare("mine", rows)
    expected = corpus_of(tmp_path / "data", "tfds:mine").train.ids[:]
    min(tfds_dir.glob("jsedd-tokens/**/*.bin")).write_bytes(b"cut")
    with pytest.raises(ValueError, match="missing or damaged") as caught:
        open_corpus(tmp_path / "data")
    cli(*str(caught.value).split("`")[1].split()[1:])
    np.testing.assert_array_equal(open_corpus(tmp_path / "data").train.ids, expected)


def test_the_papers_rules_see_the_same_rows_in_a_data_set_as_in_its_file(write):
    path = write("wiki.valid.raw", " \n = Title = \n \n A 1 @,@ 000 ( b ) . \n" * 600)
    prepare("wikitext2", path, length=32)
    direct, stored = (Source(spec, protocol="sedd-wikitext") for spec in (path, "tfds:wikitext2:validation"))
    np.testing.assert_array_equal(*(tokenize(source, ByteTokenizer(), 32).ids for source in (direct, stored)))


def test_bad_input_gets_its_cure(rows, write, refused):
    for arguments, options, phrases in [
        (["txt8"], {}, ["did you mean 'text8'", "--from"]),
        ([rows], {}, ["cannot name a data set", "--from"]),
        (["ptb", rows], {}, ["named for a split", "--from SPLIT="]),
        (["mine", "absent.txt"], {}, ["does not exist"]),
        (["mine", write("blank.txt", " \n")], {}, ["would be empty"]),
        (["text8", write("short", "abc")], {}, ["would be empty"]),
        (["mine", write("cut.parquet", "PAR1")], {}, ["not Parquet"]),
        (["mine", write("bad.jsonl", '{"text": "a"}\n{"text": 1}')], {}, ["bad.jsonl, line 2"]),
        (["mine", write("deep.jsonl", '{"a": ' + "[" * 10**6)], {}, ["nested too deeply"]),
        (["mine", rows], {"field": "body"}, ["no field 'body' among 'text'"]),
        (["mine", rows], {"length": 0}, ["--length"]),
        (["tfds:mine", rows], {}, ["leave out --from"]),
        (["tfds:mine"], {}, ["not prepared"]),
        (["mine", rows], {"protocol": "sedd-ptb", "length": 10**6}, ["too short"]),
    ]:
        with refused(*phrases):
            prepare(*arguments, **options)


def test_json_may_be_nested_as_deeply_as_the_manual_says(write):
    assert texts(write("a.jsonl", '{"text": "a", "b": ' + "[" * 500 + "]" * 500 + "}")) == ["a"]


def test_beam_writes_the_same_shards(rows, tfds_dir):
    pytest.importorskip("apache_beam")
    shards = []
    for runner in (Runner(), Runner(beam=("--runner=BundleBasedDirectRunner",))):
        shutil.rmtree(tfds_dir, ignore_errors=True)
        prepare("mine", rows, runner=runner)
        shards.append({path: path.read_bytes() for path in tfds_dir.glob("**/*.bin")})
    assert shards[0] and shards[0] == shards[1]
