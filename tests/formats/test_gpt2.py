import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
from scipy.special import log_softmax

import jsedd
from tests.gpt2 import CONFIG, END, plain_gpt2, surprises
from tests.support import flags

IDS = np.random.default_rng(0).integers(0, 5, 30).tolist()
TEXT = "".join("abcde"[token] for token in IDS)


@pytest.fixture
def folder(small_gpt2, tmp_path):
    return shutil.copytree(small_gpt2, tmp_path / "gpt2")


def test_every_token_is_scored_exactly_after_an_end_of_text(small_gpt2, tmp_path, cli):
    (tmp_path / "text").write_text(TEXT)
    result = cli("eval", small_gpt2, "--data", tmp_path / "text", "--json").json
    nats = sum(surprises(small_gpt2, [END, *IDS[start : start + 12]]).sum() for start in (0, 12, 24))
    assert result["nats_per_token"] == pytest.approx(nats / 30, rel=1e-5)
    assert (result["kind"], result["stderr"], result["tokens"], result["draws"]) == ("exact", 0, 30, 1)
    assert "bound" not in cli("eval", small_gpt2, "--data", tmp_path / "text").out


def test_a_protocol_leaves_each_block_s_first_token_unscored(small_gpt2, tmp_path, cli):
    (tmp_path / "text").write_text(f"{TEXT[:15]}\n{TEXT[15:]}\n")
    result = cli("eval", small_gpt2, "--data", tmp_path / "text", "--protocol", "sedd-ptb", "--json").json
    packed = [*IDS[:15], END, *IDS[15:], END]
    means = np.array([surprises(small_gpt2, packed[start : start + 12]).mean() for start in (0, 12)])
    assert result["perplexity"] == pytest.approx(np.exp(means.mean()), rel=1e-5)
    assert result["mean_block_perplexity"] == pytest.approx(np.exp(means).mean(), rel=1e-5)
    assert (result["tokens"], result["protocol"], len(result["data_digest"])) == (22, "sedd-ptb", 64)


def test_greedy_decoding_with_the_cache_follows_the_formulas(small_gpt2):
    expected = [END, 1, 0, 3]
    while len(expected) <= 12:
        expected.append(int(plain_gpt2(small_gpt2, expected)[0][-1].argmax()))
    samples = jsedd.load(small_gpt2).sample("bad", temperature=0)
    assert (samples[0].tokens, samples.network_calls) == (expected[1:], 9)


@pytest.mark.slow
def test_it_fine_tunes_and_exports(small_gpt2, tmp_path, cli):
    (text := tmp_path / "text").write_text("abcde" * 200)
    tuned = {"init_from": small_gpt2, "data.length": 12, "train.steps": 30, "train.checkpoint_every": 0}
    command = ["train", "--workdir", tmp_path / "run", "--data", text]
    cli(*command, *flags({**tuned, "data.length": 13}), code=2, says=["12"])
    cli(*command, *flags(tuned))
    cli("export", tmp_path / "run", tmp_path / "out")
    before, after = (jsedd.load(model).evaluate(text).nats_per_token for model in (small_gpt2, tmp_path / "out"))
    assert after < 0.7 * before


@pytest.mark.parametrize(
    ("change", "phrases"),
    [
        ({"model_type": "llama"}, ["'llama' is not supported", "gpt2"]),
        ({"activation_function": "relu"}, ["activation_function"]),
        ({"n_layer": 3}, ["lacks the tensor h.2."]),
        ({"n_embd": "wide"}, ["width"]),
    ],
)
def test_another_architecture_is_refused(folder, refused, change, phrases):
    (folder / "config.json").write_text(json.dumps(CONFIG | change))
    with refused(*phrases):
        jsedd.load(folder)


def test_a_dropped_tensor_and_a_wrong_tokenizer_are_named(folder, refused):
    with refused("257 tokens and the model 6", "leave out --tokenizer"):
        jsedd.load(folder, tokenizer="byte")
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    del tensors["h.1.ln_2.bias"]
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    with refused("h.1.ln_2.bias"):
        jsedd.load(folder)


@pytest.mark.slow
def test_published_weights_give_the_logits_of_transformers(oracle):
    model = jsedd.load("distilbert/distilgpt2")
    ids = model.tokenizer.encode("It is a truth universally acknowledged, that a single man")[None]
    (expected,) = oracle(
        """
        import torch, transformers
        model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
        out = [model(torch.tensor(ids)).logits.detach()]
        """,
        ids=np.c_[50256, ids[:, :-1]],
    )
    np.testing.assert_allclose(log_softmax(model(ids, 0.0)[..., :-1], -1), log_softmax(expected, -1), atol=1e-3)


@pytest.mark.slow
def test_gpt2_reproduces_the_paper_s_ptb_cell(shared, spawn):
    test_set = ["--data", shared / "data/ptb/test.txt", "--protocol", "sedd-ptb", "--batch-size", 1]
    host = spawn.one("eval", "openai-community/gpt2", *test_set, "--json", optimised=True)
    host.process.wait()  # It takes minutes, and on a busy machine more than `end` allows.
    result = host.result()
    assert result["mean_block_perplexity"] == pytest.approx(138.43, rel=0.005)
    assert result["perplexity"] == pytest.approx(134.86, rel=0.001)
    assert result["tokens"] == 86 * 1023
