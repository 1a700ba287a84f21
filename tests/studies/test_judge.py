import json

import numpy as np
import pytest

import jsedd
from jsedd.data.sources import Source
from jsedd.inference.writing import Manner, Sample
from jsedd.studies import judging, quality
from jsedd.studies.mauve import frontier_area, mauve
from tests.gpt2 import plain_gpt2, surprises
from tests.support import random_model


def write(path, texts):
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return path


def letters(count, seed, kind="abcde"):
    return ["".join(row) for row in np.random.default_rng(seed).choice(list(kind), (count, 12))]


def test_a_file_s_figures_follow_their_definitions(small_gpt2, tmp_path, cli):
    rows = [[0, 1, 2, 3], [4] * 12, [0, 1] * 4]
    file = write(tmp_path / "samples.jsonl", ["abcd", "e" * 20, "ab" * 4, "a"])
    (result,) = cli("judge", "--samples", file, "--judge", small_gpt2, "--json").json["results"]
    nats = [surprises(small_gpt2, row) for row in rows]
    assert result["generative_perplexity"] == pytest.approx(np.exp(np.concatenate(nats).mean()), rel=1e-5)
    assert result["mean_sample_perplexity"] == pytest.approx(np.mean([np.exp(each.mean()) for each in nats]), rel=1e-5)
    assert result["token_entropy"] == pytest.approx((np.log(4) + 0 + np.log(2)) / 3)
    assert (result["samples"], result["mauve"]) == (3, None)
    assert "no bound" in cli("judge", "--samples", file, "--judge", small_gpt2).out

    reading = judging.read(jsedd.load(small_gpt2), [Sample(text, []) for text in ("abcd", "e" * 20)], 12)
    np.testing.assert_allclose(reading.features, [plain_gpt2(small_gpt2, row)[1][-1] for row in rows[:2]], atol=1e-4)


def test_the_output_of_sample_is_judged_as_the_model_itself_is(small_gpt2, tmp_path, cli):
    (tmp_path / "out.json").write_text(cli("sample", small_gpt2, "--num", 8, "--json").out)
    direct, saved = (
        cli("judge", *what, "--judge", small_gpt2, "--json").json["results"][0]
        for what in ([small_gpt2, "--num", 8, "--steps", "4,8"], ["--samples", tmp_path / "out.json"])
    )
    assert saved["generative_perplexity"] == direct["generative_perplexity"]
    assert (direct["sampler"], direct["steps"]) == ("left-to-right", None)


@pytest.mark.parametrize(("task", "kept"), [("prefix", [0, 1, 2, 3, 4, 5]), ("infill", [0, 1, 2, 9, 10, 11])])
def test_a_task_keeps_its_part_of_real_passages(small_gpt2, tmp_path, task, kept):
    model, real = random_model({"data.length": 12}), letters(20, 0)
    ways = quality.trials(model, Manner(), ["ancestral", "first-hitting"], [1, 2])
    options = {"task": task, "num": 24, "length": None}
    source = Source(str(write(tmp_path / "real.jsonl", real)))
    results = list(quality.judge_model(model, jsedd.load(small_gpt2), ways, source, **options))
    assert [(each["steps"], each["network_calls"]) for each in results] == [(1, 1), (2, 2), (None, 6)]
    for each in results:
        assert each["mauve_interval"][0] <= each["mauve"] <= each["mauve_interval"][1]
        for text, original in zip(each["examples"], real, strict=False):
            assert text != original and [text[at] for at in kept] == [original[at] for at in kept]


def test_mauve_tells_like_from_unlike(small_gpt2, tmp_path, cli):
    real = write(tmp_path / "real.jsonl", letters(300, 0, "ab"))
    like, unlike = (
        cli(
            "judge", "--samples", write(tmp_path / "s.jsonl", texts), "--against", real, "--judge", small_gpt2, "--json"
        )
        for texts in (letters(300, 1, "ab"), letters(300, 1, "cde"))
    )
    assert like.json["results"][0]["mauve"] > 0.9 and unlike.json["results"][0]["mauve"] < 0.1


def test_disjoint_histograms_have_the_area_of_the_integral():
    """The curve is (w⁵, (1 − w)⁵), whose area is 5 B(5, 6)."""
    assert frontier_area(np.array([1.0, 0]), np.array([0, 1.0])) == pytest.approx(1 / 252, rel=0.03)


def test_the_interval_covers_the_spread_between_data_sets():
    random = np.random.default_rng(0)
    results = [mauve(random.normal(0, 1, (150, 4)), random.normal(0.5, 1, (150, 4))) for _ in range(20)]
    centre = np.mean([result.score for result in results])
    assert sum(low <= centre <= high for _, (low, high) in results) >= 17
    assert np.mean([high - low for _, (low, high) in results]) < 8 * np.std([result.score for result in results])


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        ([], "either a MODEL or --samples"),
        (["MODEL", "--task", "infill"], "--against"),
        (["MODEL", "--steps", "4,x"], "32,64"),
        (["MODEL", "--against", "FEW", "--length", 4], "MAUVE needs 20"),
        (["MODEL", "--against", "nowhere"], "does not exist"),
        (["--samples", "FEW", "--against", "FEW"], "MAUVE needs 20"),
        (["--samples", "FEW", "--judge", "DIFFUSION"], "not autoregressive"),
    ],
)
def test_bad_input_is_refused(small_gpt2, trained, tmp_path, cli, arguments, phrase):
    names = {"MODEL": small_gpt2, "FEW": write(tmp_path / "few.jsonl", letters(3, 0)), "DIFFUSION": trained}
    cli("judge", "--judge", small_gpt2, *(names.get(word, word) for word in arguments), code=2, says=[phrase])


@pytest.mark.slow
def test_mauve_of_real_and_shuffled_text_agrees_with_mauve_text(shared, oracle):
    judge, random = jsedd.load("distilbert/distilgpt2"), np.random.default_rng(0)
    ids = judge.tokenizer.encode((shared / "data/pride_and_prejudice.txt").read_text())
    rows = random.permutation(ids[: len(ids) // 12 * 12].reshape(-1, 12))[:900]
    rows[600:] = random.permuted(rows[600:], axis=1)
    texts = [Sample(judge.tokenizer.decode(row), row.tolist()) for row in rows]
    real, other, shuffled = np.split(judging.read(judge, texts, 12).features, 3)
    sides = np.array([other, np.r_[other[:120], shuffled[:180]], shuffled])
    theirs, p, q = oracle(
        """
        import mauve
        runs = [[mauve.compute_mauve(real, side, seed=seed) for seed in range(8)] for side in sides]
        out = [[[getattr(run, name) for run in row] for row in runs] for name in ("mauve", "p_hist", "q_hist")]
        """,
        real=real,
        sides=sides,
    )
    ours = [mauve(real, side).score for side in sides]
    print("ours", ours, "mauve-text", theirs.mean(1), "±", theirs.std(1))
    np.testing.assert_allclose([frontier_area(*pair) for pair in zip(p[:, 0], q[:, 0], strict=True)], theirs[:, 0])
    np.testing.assert_allclose(ours, theirs.mean(1), atol=0.04)
    assert ours[0] > 0.9 and (np.diff(theirs.mean(1)) < -0.1).all()  # The cases differ by more than the tolerance.
