import itertools
import json

import numpy as np
import pytest
import safetensors.numpy
from scipy.special import log_softmax

import jsedd
from tests.bert import BEGIN, END, MASK, PADDING, VOCAB, plain_bert, write_bert
from tests.support import flags

POSSIBLE = [PADDING, *range(4, VOCAB)]


@pytest.fixture
def folder(tmp_path):
    return write_bert(tmp_path / "model", "roberta")


@pytest.mark.parametrize("kind", ["bert", "roberta"])
def test_logits_follow_the_formulas_whatever_padding_follows(tmp_path, kind):
    model = jsedd.load(write_bert(tmp_path, kind))
    rows = model([[4, VOCAB, 7, 5, 6], [VOCAB, 8, 4, 4, 4]], 0.0, lengths=[5, 2])
    for row, ids in zip(rows, ([4, MASK, 7, 5, 6], [MASK, 8]), strict=True):
        np.testing.assert_allclose(row[: len(ids), POSSIBLE], plain_bert(tmp_path, kind, ids)[:, POSSIBLE], atol=1e-4)
    assert model.blueprint.length == 12


def test_the_bound_is_the_mean_over_orders_and_scores_no_end(folder, tmp_path):
    x, totals = np.array([4, 7, 5]), []
    for order in itertools.permutations(range(3)):
        z = [np.where(np.isin(range(3), order[done:]), MASK, x) for done in range(3)]
        rows = [log_softmax(plain_bert(folder, "roberta", ids)[at, POSSIBLE]) for ids, at in zip(z, order, strict=True)]
        totals.append(-sum(row[POSSIBLE.index(x[at])] for row, at in zip(rows, order, strict=True)))
    (tmp_path / "text").write_text("a bb")
    result = jsedd.load(folder).evaluate(tmp_path / "text", draws=2000)
    assert abs(result.nats_per_token - np.mean(totals) / 3) < 4 * result.stderr < 0.1
    assert (result.tokens, result.bits_per_byte) == (3, pytest.approx(result.nats_per_token * 3 / 4 / np.log(2)))


def test_a_gap_s_first_token_brings_its_space_and_no_end_is_drawn(folder):
    samples = jsedd.load(folder).sample("a {3}b {1}", num=200)
    tokens = np.array([sample.tokens for sample in samples])
    assert tokens.shape == (200, 6) and not np.isin(tokens, [BEGIN, END, MASK]).any()
    assert set(tokens[:, 1]) | set(tokens[:, 5]) <= {6, 7, 8} and {4, 5} & set(tokens[:, 2])
    assert all(sample.text.startswith("a ") for sample in samples)


@pytest.mark.slow
def test_it_fine_tunes_and_exports(folder, tmp_path, cli):
    (text := tmp_path / "text").write_text("a a a a b " * 100)
    command = ["train", "--config", f"finetune:{folder}", "--workdir", tmp_path / "run", "--data", text]
    tuned = {"data.length": 12, "train.steps": 30, "optimizer.learning_rate": 0.01, "train.checkpoint_every": 0}
    cli(*command, *flags({**tuned, "data.length": 13}), code=2, says=["12 positions"])
    cli(*command, *flags(tuned))
    cli("export", tmp_path / "run", tmp_path / "out")
    before, after = (jsedd.load(model).evaluate(text).nats_per_token for model in (folder, tmp_path / "out"))
    assert after < 0.6 * before


@pytest.mark.parametrize(
    ("change", "phrases"),
    [
        ({"model_type": "distilbert"}, ["'distilbert' is not supported", "gpt2, bert, roberta, mdlm"]),
        ({"hidden_act": "relu"}, ["hidden_act"]),
        ({"num_hidden_layers": 3}, ["lacks the tensor encoder.layer.2."]),
        ({"type_vocab_size": None}, ["token_type"]),
        ({"pad_token_id": "one"}, ["damaged"]),
    ],
)
def test_another_architecture_is_refused(folder, refused, change, phrases):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | change))
    with refused(*phrases):
        jsedd.load(folder)


def test_a_missing_head_or_tokenizer_is_named(folder, refused):
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    safetensors.numpy.save_file({k: v for k, v in tensors.items() if "lm_head" not in k}, folder / "model.safetensors")
    with refused("lacks the tensor head."):
        jsedd.load(folder)
    (folder / "tokenizer.json").unlink()
    with refused("tokenizer.json"):
        jsedd.load(folder)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["google-bert/bert-base-uncased", "FacebookAI/roberta-base"])
def test_published_weights_give_the_logits_of_transformers(oracle, name):
    text, model = "It is a truth universally acknowledged, that a single man", jsedd.load(name)
    ids = model.tokenizer.encode(text)[None]
    ids[0, [3, 8]] = model.blueprint.vocab_size
    expected, banned = oracle(
        f"""
        import transformers
        tokenizer = transformers.AutoTokenizer.from_pretrained("{name}")
        ids = tokenizer("{text}", return_tensors="pt").input_ids
        ids[0, [4, 9]] = tokenizer.mask_token_id
        logits = transformers.AutoModelForMaskedLM.from_pretrained("{name}")(ids).logits.detach()
        out = [logits[:, 1:-1], [tokenizer.cls_token_id, tokenizer.sep_token_id, tokenizer.mask_token_id]]
        """
    )
    ours = np.asarray(model(ids, 0.0))[..., :-1]
    np.testing.assert_allclose(np.delete(ours, banned, -1), np.delete(expected, banned, -1), rtol=0, atol=1e-3)
    assert ours[..., banned].max() < -1000
