"""`sample` and `eval`."""

import math
import shutil
import sys

import numpy as np
import pytest

from tests.support import TEXT


def test_a_sample_is_the_prompt_filled_in(cli, trained):
    result = cli("sample", trained, "--prompt", "12{3} is{4}", "--num", 3, "--json").json
    assert [(len(s["tokens"]), s["text"][:2], s["text"][5:8]) for s in result["samples"]] == [(12, "12", " is")] * 3
    assert 1 <= result["network_calls"] <= 7
    assert cli("sample", trained, "--prompt", "12{3} is{4}").out == result["samples"][0]["text"] + "\n"


def test_fasta_has_a_record_for_each_sequence(cli, trained):
    assert cli("sample", trained, "--prompt", "12{0}", "--num", 2, "--fasta").out == ">sample_1\n12\n>sample_2\n12\n"
    assert cli("sample", trained, "--prompt", "1\n2{0}", "--fasta").out == ">sample_1_part_1\n1\n>sample_1_part_2\n2\n"


def test_watch_redraws_in_a_terminal(cli, trained, monkeypatch):
    assert "░" not in cli("sample", trained, "--watch", says=["needs a terminal"]).err
    monkeypatch.setattr(type(sys.stderr), "isatty", lambda _: True, raising=False)
    shown = cli("sample", trained, "--watch")
    assert shown.err.count("\x1b[J") > 3
    assert "░" in shown.err and "░" not in shown.out


def test_eval_scores_every_token(cli, trained, tmp_path):
    (tmp_path / "short.txt").write_text(TEXT[:37])
    result = cli("eval", trained, "--data", tmp_path / "short.txt", "--json").json
    assert (result["tokens"], result["step"]) == (37, 6)
    assert result["nats_per_token"] == pytest.approx(sum(result["terms"].values()))
    assert result["perplexity"] == pytest.approx(math.exp(result["nats_per_token"]))
    assert result["bits_per_byte"] == pytest.approx(math.log2(result["perplexity"]))
    assert 0 < result["stderr"] < 0.2
    raw = cli("eval", trained, "--data", tmp_path / "short.txt", "--raw-weights", "--json").json
    assert raw["nats_per_token"] != result["nats_per_token"]


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (["--prompt", "1" * 17], "model's length is 16"),
        (["--prompt", "é"], "U+00E9"),
        (["--sampler", "eular"], "did you mean 'euler'"),
        (["--steps", 0], "steps"),
        (["--num", -1], "num"),
        (["--seed", -1], "seed"),
        (["--top-p", 2], "top_p"),
        (["--num", "many"], "--num"),
        (["--step", 3], "2, 4, 6"),
        (["--tokenizer", "byte"], "257 tokens"),
    ],
)
def test_bad_sampling_arguments_get_one_line(cli, trained, arguments, phrase):
    assert cli("sample", trained, *arguments, code=2, says=[phrase]).err.count("\n") == 1


def test_data_that_the_model_cannot_read_is_named(cli, trained, tmp_path):
    np.save(tmp_path / "ids.npy", np.array([1, 2, 999]))
    cli("eval", trained, "--data", tmp_path / "ids.npy", code=2, says=["ids.npy", "999"])
    (tmp_path / "new.txt").write_text("12 ü")
    cli("eval", trained, "--data", tmp_path / "new.txt", code=2, says=["new.txt", "U+00FC"])


def test_what_is_not_a_model_is_named(cli, workdir, tmp_path):
    cli("sample", tmp_path / "absent", code=2, says=["absent", "does not exist"])
    cli("sample", tmp_path, code=2, says=["not a model"])
    shutil.rmtree(workdir / "checkpoints/6/d")
    cli("sample", workdir, code=2, says=["checkpoints/6", "--step"])
    shutil.rmtree(workdir / "checkpoints")
    cli("sample", workdir, code=2, says=["no checkpoint"])
    (workdir / "run.json").write_text("{")
    cli("sample", workdir, code=2, says=["run.json"])
