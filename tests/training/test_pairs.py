"""Documents that are padded and not packed, with and without a prompt."""

import json
import math
from dataclasses import replace

import jax
import numpy as np
import pytest
from etils import epath

import jsedd
from jsedd.data.corpus import build_corpus, open_corpus
from jsedd.data.sources import Source
from jsedd.data.tokenizers import CharTokenizer
from jsedd.networks.transformer import Context
from jsedd.training.design import fine_tuned
from jsedd.training.step import Trainer
from tests.support import flags, micro_settings, random_model


def write_rows(path, rows):
    path.write_text("".join(json.dumps({"prompt": prompt, "response": response}) + "\n" for prompt, response in rows))
    return path


def test_rows_hold_a_marked_prompt_the_response_and_padding(tmp_path, capsys):
    data = write_rows(tmp_path / "rows.jsonl", [("ab", "c"), ("", "abcab"), ("c", "é"), ("a", "bb")])
    options = {"tokenizer": "char", "vocab_size": 0, "length": 4, "valid_fraction": 0.4, "padded": True}
    build_corpus(tmp_path / "corpus", Source(str(data), prompt_field="prompt"), None, **options)
    corpus = open_corpus(epath.Path(tmp_path / "corpus"))
    assert corpus.train.ids.tolist() == [[~0, ~1, 2, 4], [0, 1, 2, 0], [1, 4, 4, 4]]
    assert corpus.valid.ids.tolist() == [[~2, 3, 4, 4], [~0, 1, 1, 4]]
    assert (corpus.train.num_bytes, corpus.valid.num_bytes, corpus.valid.bytes_per_token(4)) == (8, 6, 6 / 5)
    assert "1 of 4 documents do not fit" in capsys.readouterr().err


def test_a_prompt_is_never_noised_or_scored():
    """Every token but the first is e⁻⁹ times as likely, so a scored prompt would show. A masked one would be read."""
    settings, model = micro_settings({"data.prompt_field": "q"}), random_model({"data.prompt_field": "q"}, scale=0)
    trainer = Trainer(settings, model.blueprint, model.network)
    weights = model.weights | {"output": model.weights["output"] | {"bias": np.float32([9, 0, 0, 0, 0, 0])}}
    x = np.tile(np.int32([~3] * 12 + [0] * 4), (8, 1))
    _, means = trainer.step(trainer.start(weights), x)
    assert means["loss"] == pytest.approx(math.log1p(4 * math.exp(-9)), rel=1e-2)

    weights = random_model({"data.prompt_field": "q"}).weights
    x[:, 12:] = ~0
    x[:, -1] = 0
    _, gradients = jax.jit(trainer._loss_and_gradients)(jax.random.key(0), weights, x)
    clean = np.tile([3] * 12 + [0] * 3 + [5], (1, 1))
    rows = model.network.bind(weights, Context(given=x[:1] < 0))(clean, np.zeros(1))
    expected = jax.nn.softmax(rows[0, -1, :5]) - np.eye(5)[0]
    np.testing.assert_allclose(gradients["output"]["bias"][:5], expected, atol=1e-5)


def test_padding_is_paid_for_but_counts_as_one_token(tmp_path):
    model = replace(random_model({"data.padded": True}, scale=0), tokenizer=CharTokenizer("abcd", separated=True))
    result = model.evaluate(write_rows(tmp_path / "rows.jsonl", [("", "abc"), ("", "d")]), field="response")
    assert (result.tokens, result.nats_per_token) == (6, pytest.approx(2 * 16 * math.log(5) / 6))


def test_padding_needs_documents(tmp_path, corpus, cli):
    cli("train", "--workdir", tmp_path, "--data", corpus, *flags({"data.padded": True}), code=2, says=["end-of-text"])


def test_pairs_need_responses(tmp_path, cli):
    data = ["--data", write_rows(tmp_path / "rows.jsonl", [("a", ""), ("b", " ")]), "--prompt-field", "prompt"]
    cli("train", "--workdir", tmp_path / "run", *data, *flags(), code=2, says=["no row with a response", "--field"])


def test_fine_tuning_on_pairs_adds_positions_and_a_mark_that_change_nothing_yet():
    packed, settings = random_model(), micro_settings({"data.prompt_field": "q"})
    blueprint = fine_tuned(packed.blueprint, settings)
    network = blueprint.network(packed.network.placement)
    weights = Trainer(settings, blueprint, network).start(packed.weights).weights
    assert weights.keys() - packed.weights.keys() == {"positions", "given"}
    x = np.arange(8 * 16).reshape(8, 16) % 6
    rows = jax.jit(lambda weights: network.bind(weights, Context(given=x < 2))(x, np.ones(8)))(weights)
    np.testing.assert_allclose(rows, packed(x, 1.0), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("fine_tune", [False, True])
def test_samples_of_padded_documents_have_their_own_lengths(tmp_path, cli, fine_tune):
    (data := tmp_path / "rows.fasta").write_text(">short\nMKV\n>long\nMAAGGAAGGW\n" * 100)
    run = {"data.padded": True, "model.width": 32, "train.steps": 300, "train.batch_size": 32}
    run |= {"train.checkpoint_every": 0, "optimizer.decay_fraction": 1, "optimizer.focus": 0}
    run["model.convolution"] = 0  # It would see the row's ends, and tell the position from them.
    if fine_tune:
        packed = run | {"data.padded": False, "train.steps": 20}
        cli("train", "--workdir", tmp_path / "packed", "--data", data, *flags(packed))
        run["init_from"] = tmp_path / "packed"
    cli("train", "--workdir", tmp_path / "run", "--data", data, *flags(run))
    # With nothing revealed, it must still know that position 7 is padding in half of the rows, and 12 in all.
    model = jsedd.load(tmp_path / "run")
    rows = model(np.full((1, 16), model.tokenizer.vocab_size), 5.0)[0, :, :-1]
    np.testing.assert_allclose(jax.nn.softmax(rows)[[7, 12], model.tokenizer.end_of_text], [0.5, 1], atol=0.1)
    samples = cli("sample", tmp_path / "run", "--num", 200, "--sampler", "first-hitting", "--json").json["samples"]
    texts = [sample["text"] for sample in samples]
    assert min(texts.count("MKV"), texts.count("MAAGGAAGGW")) > 70
    assert cli("eval", tmp_path / "run", "--data", data, "--json").json["nats_per_token"] < 1.3 * math.log(2) / 7.5


@pytest.mark.slow
def test_a_model_of_pairs_sorts_prompts_that_it_has_not_seen(tmp_path, spawn):
    random = np.random.default_rng(0)
    prompts = list(
        dict.fromkeys("".join(random.choice(list("0123456789"), random.integers(4, 8))) for _ in range(21000))
    )
    for name, part in {"test": prompts[:500], "train": prompts[500:]}.items():
        write_rows(tmp_path / f"{name}.jsonl", [(prompt, "".join(sorted(prompt))) for prompt in part])
    data = ["--data", tmp_path / "train.jsonl", "--prompt-field", "prompt"]
    run = ["--config.data.length=16", "--config.train.steps=1000", "--config.optimizer.decay_fraction=0.5"]
    spawn.one("train", "--workdir", tmp_path / "run", *data, *run, optimised=True).end()
    host = spawn.one("sample", tmp_path / "run", "--prompts", tmp_path / "test.jsonl", optimised=True)
    host.end()
    answers = [json.loads(line) for line in host.out.read_text().splitlines()]
    right = sum(answer["response"] == "".join(sorted(answer["prompt"])) for answer in answers)
    print(f"{right} of {len(answers)} unseen prompts are sorted")
    assert len(answers) == 500 and right >= 475
