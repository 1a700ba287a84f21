import itertools
import json

import numpy as np
import pytest
from scipy.special import log_softmax

import jsedd
from tests.gpt2 import END, surprises
from tests.support import random_model


@pytest.fixture
def pairs(tmp_path):
    def write(*rows):
        (tmp_path / "rows.jsonl").write_text("".join(json.dumps({"q": q, "text": a}) + "\n" for q, a in rows))
        return tmp_path / "rows.jsonl"

    return write


def ids(text):
    return ["abcde".index(letter) for letter in text]


def by_enumeration(model, prompt, text):
    """A time-free denoiser's bound: the mean, over the orders of the tokens, of their cross-entropy."""
    x, totals = np.array(ids(prompt + text)), []
    for order in itertools.permutations(range(len(prompt), len(x))):
        z = np.array([np.where(np.isin(np.arange(len(x)), order[done:]), 5, x) for done in range(len(order))])
        rows = log_softmax(np.float64(model(z, 0.0))[..., :5], -1)
        totals.append(-rows[np.arange(len(order)), order, x[list(order)]].sum())
    return np.mean(totals)


def test_each_document_has_its_own_bound_given_its_prompt(pairs):
    model, rows = random_model(scale=1), [("ab", "cde"), ("", "eeba"), ("dddd", "a")]
    result = model.evaluate(pairs(*rows), per_document=True, prompt_field="q", field="text", draws=2000)
    for document, row in zip(result.documents, rows, strict=True):
        assert document["tokens"] == len(row[1])
        assert document["nats"] == pytest.approx(by_enumeration(model, *row), rel=0.02)
    assert result.nats_per_token == pytest.approx(sum(document["nats"] for document in result.documents) / 8)
    assert result.bits_per_byte == pytest.approx(result.nats_per_token / np.log(2))


def test_a_document_s_standard_error_is_the_spread_of_its_estimate(pairs):
    documents = random_model(scale=1).evaluate(pairs(*[("", "abcdeabc")] * 300), per_document=True, draws=16).documents
    spread = np.std([document["nats_per_token"] for document in documents])
    assert np.mean([document["stderr"] ** 2 for document in documents]) ** 0.5 == pytest.approx(spread, rel=0.15)


def test_long_documents_lose_no_token_and_long_prompts_their_start(small_gpt2, pairs, cli):
    long = "abcde" * 3
    data = pairs(("", long), (long, "ed"))
    flags = ["--data", data, "--per-document", "--prompt-field", "q"]
    first, second = cli("eval", small_gpt2, *flags, "--json").json["documents"]
    blocks = [surprises(small_gpt2, [END, *ids(part)]) for part in (long[:12], long[12:], long[5:] + "ed")]
    assert (first["tokens"], first["nats"]) == (15, pytest.approx(blocks[0].sum() + blocks[1].sum(), rel=1e-5))
    assert (second["tokens"], second["nats"]) == (2, pytest.approx(blocks[2][-2:].sum(), rel=1e-5))
    assert f"document 2: {second['nats']:.2f} nats on 2 tokens" in cli("eval", small_gpt2, *flags).out


def test_a_protocol_and_documents_exclude_each_other(small_gpt2, pairs, refused):
    with refused("protocol packs documents"):
        jsedd.load(small_gpt2).evaluate(pairs(("a", "b")), protocol="sedd-ptb", per_document=True)
