import json
import shlex
import shutil
import signal
import subprocess
import sys
import time

import pytest

from jsedd.data import corpus as corpora
from jsedd.data import tfds
from tests.support import TEXT, flags, losses


@pytest.fixture
def ptb(tmp_path, tfds_dir, cli):
    (tmp_path / "ptb").mkdir()
    (tmp_path / "ptb/train.txt").write_text(TEXT)
    (tmp_path / "ptb/valid.txt").write_text(TEXT[::-1])
    options = ["--tokenizer=byte", "--length=16", "--workers=2", "--json"]
    return cli("prepare", "ptb", "--from", tmp_path / "ptb", *options).json


def test_a_data_set_goes_from_preparation_to_training(ptb, cli, tmp_path, tfds_dir, monkeypatch):
    assert list(ptb["splits"]) == ["tfds:ptb:train", "tfds:ptb:validation"]
    settings = flags({"data.tokenizer": "byte", "data.protocol": "sedd-ptb", "train.steps": 2})
    with monkeypatch.context() as patch:
        patch.delattr(tfds.Split, "pieces")  # No text is read from here on.
        data = ["--data=tfds:ptb", "--valid=tfds:ptb:validation"]
        cli(
            "train",
            "--workdir",
            tmp_path / "run",
            *data,
            *settings,
            says=[f"{ptb['splits']['tfds:ptb:train']['tokens']:,} training"],
        )
        assert not list((tmp_path / "run").rglob("*.bin"))

        monkeypatch.setenv("TFDS_DATA_DIR", str(shutil.move(tfds_dir, tmp_path / "moved")))
        patch.delattr(corpora, "open_corpus")  # Only the loop, which has its own name for it, opens the tokens.
        cli("train", "--workdir", tmp_path / "run", "--config.train.steps=4", says=["resuming"])
    assert [step for step, _ in losses(tmp_path / "run")] == [1, 2, 3, 4]
    assert cli("eval", tmp_path / "run", "--data=tfds:ptb:validation[:9]", "--draws=1", "--json").json["tokens"] > 100


def test_another_tokenizer_gets_the_command_that_prepares_its_tokens(ptb, cli, tmp_path):
    train = ["train", "--workdir", tmp_path / "run", "--data=tfds:ptb", *flags({"train.steps": 1})]
    error = cli(*train, code=2, says=["another tokenizer than char"]).err
    assert not (tmp_path / "run/run.json").exists()
    assert "--config.data.tokenizer=char" in cli(*shlex.split(error.split("`")[1])[1:]).out
    cli(*train)


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_preparation_leaves_no_worker_and_keeps_its_shards(tmp_path, tfds_dir, cli, stop):
    (path := tmp_path / "a.jsonl").write_text((json.dumps({"text": TEXT[:99]}) + "\n") * 200_000)
    arguments = ["prepare", "mine", f"--from={path}", "--tokenizer=byte", "--workers=2"]
    with subprocess.Popen([sys.executable, "-m", "jsedd", *arguments], stdout=subprocess.PIPE) as process:
        while not (notes := list(tfds_dir.glob("jsedd-tokens/*/*/0*.json"))) and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(stop)
        process.communicate(timeout=30)  # A worker would hold the pipe open.
    assert process.returncode == -stop
    before = [note.with_suffix(".bin").stat().st_ino for note in notes]
    assert cli(*arguments, "--json").json["splits"]["tfds:mine:train"]["tokens"] == 100 * 200_000 - 1
    assert [note.with_suffix(".bin").stat().st_ino for note in notes] == before
    assert not list(tfds_dir.rglob("*.partial"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "origin", "split", "tokens", "vocab_size"),
    [
        ("text8", "text8.head", "validation", 627_492, 27),
        ("lambada", "lambada_test.jsonl", "test", 415 * 1024, 50257),
        ("wikitext103", "wikitext2_raw", "test", 267 * 1024, 50257),
        ("ptb", "ptb/test.txt", "test", 86 * 1024, 50257),
    ],
)
def test_real_files_give_the_papers_tokens(shared, tfds_dir, cli, name, origin, split, tokens, vocab_size):
    record = cli("prepare", name, "--from", shared / "data" / origin, "--json").json
    assert (record["splits"][f"tfds:{name}:{split}"]["tokens"], record["vocab_size"]) == (tokens, vocab_size)


@pytest.mark.slow
def test_one_billion_words_trains_with_berts_word_pieces(shared, tfds_dir, cli, tmp_path):
    lines = shared / "data/lm1b_heldout_00000.txt"
    cli("prepare", "lm1b", f"--from=train={lines}", f"--from={lines}")
    settings = {"data.tokenizer": "google-bert/bert-base-uncased", "data.protocol": "sedd-lm1b", "data.length": 128}
    cli("train", "--workdir", tmp_path / "run", "--data=tfds:lm1b", *flags(settings | {"train.steps": 1}))
    corpus = corpora.open_corpus(tmp_path / "run/data")
    assert (corpus.tokenizer.vocab_size, corpus.tokenizer.end_of_text, corpus.train.ids.shape[1]) == (30522, 102, 128)
    assert corpus.tokenizer.decode(corpus.train.ids[:1][0]).split()[0] == lines.read_text().split()[0].lower()
    assert len(list(tfds_dir.glob("jsedd-tokens/*/*/tokens.json"))) == 2
    assert json.loads((tmp_path / "run/data/corpus.json").read_text())["format_version"] == 2
