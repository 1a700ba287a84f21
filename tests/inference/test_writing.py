import json
from dataclasses import replace

import numpy as np
import pytest

from jsedd.data.tokenizers import CharTokenizer
from jsedd.formats.exports import export
from jsedd.inference.prompts import encode_prompt
from jsedd.inference.writing import Manner, write
from tests.support import random_model


@pytest.fixture(scope="module")
def model():
    """Of length 16, and its last token is an end-of-text."""
    return replace(random_model(scale=1), tokenizer=CharTokenizer("abcd", separated=True))


@pytest.fixture(scope="module")
def folder(model, tmp_path_factory):
    export(model, folder := tmp_path_factory.mktemp("export"))
    return folder


def test_a_model_of_length_128_writes_1000_tokens():
    (sample,) = random_model({"data.length": 128}).sample("abc", length=1000, steps=4)
    assert len(sample.tokens) == len(sample.text) == 1000 and sample.text.startswith("abc")
    assert len({sample.text[start : start + 64] for start in range(0, 1000, 64)}) == 16


@pytest.mark.parametrize("objective", ["score_entropy", "autoregressive"])
def test_a_window_continues_the_overlap_and_sees_nothing_before_it(objective):
    """At temperature zero, in one step, a window is a function of its overlap."""
    model, greedy = random_model({"diffusion.objective": objective}, scale=1), {"temperature": 0, "steps": 1}
    (long,) = model.sample("abcde", length=40, overlap=4, **greedy)
    windows = [model.sample(start, **greedy)[0].text for start in ("abcde", long.text[12:16], long.text[24:28])]
    assert [long.text[start : start + 16] for start in (0, 12, 24)] == windows


def test_given_text_stays_in_every_window(model):
    (sample,) = model.sample("ab{30}" + "cd" * 12 + "{5}a")
    assert (len(sample.text), sample.text[:2], sample.text[32:56], sample.text[-1]) == (62, "ab", "cd" * 12, "a")


def test_stopping_cuts_the_same_sample_at_its_first_end_of_text(model):
    whole, stopped = (model.sample("ab", num=8, length=1000, stop=stop) for stop in (False, True))
    assert [each.text for each in stopped] == [each.text.partition("\n")[0] for each in whole]
    assert len({len(each.text) for each in stopped}) > 1 and stopped.network_calls < whole.network_calls / 2


def test_what_cannot_be_done_is_refused(model, refused):
    with refused("overlap is 16", "15"):
        model.sample(overlap=16)
    with refused("no end-of-text"):
        random_model().sample(stop=True)


@pytest.mark.parametrize("name", ["prompts.txt", "prompts.jsonl"])
def test_a_file_of_prompts_is_answered_in_order_whatever_the_batch(model, folder, tmp_path, cli, name):
    texts = ["ab", "c{3}d", "dddd", "a", "bc"]
    lines = texts if name.endswith("txt") else [json.dumps({"id": 1, "prompt": text}) for text in texts]
    (tmp_path / name).write_text("\n".join(lines))
    out = cli("sample", folder, "--prompts", tmp_path / name, "--num", 2, "--batch-size", 8).out
    records = [json.loads(line) for line in out.splitlines()]
    prompts = [encode_prompt(text, model.tokenizer, None, model.blueprint) for text in np.repeat(texts, 2).tolist()]
    assert [record["tokens"] for record in records] == [each.tokens for each in write(model, prompts, Manner())]
    assert [record["prompt"] for record in records] == np.repeat(texts, 2).tolist()
    assert all(each["text"] == each["prompt"].partition("{")[0] + each["response"] for each in records)


def test_a_bad_prompt_is_named_before_any_is_answered(folder, tmp_path, cli):
    (file := tmp_path / "prompts.txt").write_text("a\n" * 20 + "a{\n")
    cli("sample", folder, "--prompts", file, "--batch-size", 8, code=2, says=["line 21", "{{"])
    cli("sample", folder, "--prompts", file, "--json", code=2, says=["leave out --json"])
    file.write_text("\n")
    cli("sample", folder, "--prompts", file, code=2, says=["no prompts"])
