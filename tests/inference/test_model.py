import itertools
import math
from dataclasses import replace

import jax
import numpy as np
import pytest

from jsedd.diffusion import exact, make_sampler
from jsedd.errors import NonFiniteError
from tests.support import random_model


@pytest.fixture(scope="module")
def model():
    return random_model()


@pytest.fixture(scope="module")
def on_eight():
    return random_model(devices=8)


@pytest.fixture
def text(tmp_path):
    def text(size):
        (tmp_path / "text").write_text("".join(np.random.default_rng(0).choice(list("abcde"), size)))
        return tmp_path / "text"

    return text


@pytest.mark.parametrize("size", [1, 16 * 9 + 3])
def test_a_flat_network_gives_log_n_on_every_token(text, size):
    result = random_model(scale=0, devices=8).evaluate(text(size), draws=3, batch_size=8)
    assert result.tokens == size
    assert result.nats_per_token == pytest.approx(math.log(5))
    assert result.bits_per_byte == pytest.approx(math.log2(5))
    assert result.perplexity == pytest.approx(5)
    assert result.stderr < 1e-6


@pytest.mark.parametrize("overrides", [{"model.output": "score"}, {"diffusion.kernel": "uniform"}])
def test_a_flat_timed_network_gives_log_n_with_its_end_terms(text, overrides):
    result = random_model(overrides, scale=0).evaluate(text(2000), draws=64)
    assert abs(result.nats_per_token - math.log(5)) < 4 * result.stderr < 0.12
    assert result.nats_per_token == pytest.approx(sum(result.terms.values()))
    assert result.terms["reconstruction"] > 0
    # With α = 0.001: α log n for absorb, and (n − 1) α² / 2 to leading order for uniform.
    assert result.terms["prior"] == pytest.approx(1e-3 * math.log(5) if "model.output" in overrides else 2e-6, rel=0.01)


def test_a_short_last_block_is_scored_as_it_would_be_alone(tmp_path):
    """The bound of a time-free denoiser is the mean, over the orders of its tokens, of their cross-entropy."""
    model = random_model({"data.length": 3}, scale=1)

    def by_enumeration(x):
        total = 0
        for order in (orders := list(itertools.permutations(range(len(x))))):
            z = np.full(len(x), 5)
            for position in order:
                total -= jax.nn.log_softmax(model(z[None], 0.0)[0, position, :5])[x[position]]
                z[position] = x[position]
        return total / len(orders)

    (tmp_path / "text").write_text("abeca")
    result = model.evaluate(tmp_path / "text", draws=4000)
    expected = (by_enumeration([0, 1, 4]) + by_enumeration([2, 0])) / 5
    assert abs(result.nats_per_token - expected) < 4 * result.stderr < 0.06


def test_the_bound_depends_on_neither_batch_nor_devices(model, on_eight, text):
    source = text(16 * 9 + 3)
    whole, ragged = model.evaluate(source, draws=3), on_eight.evaluate(source, draws=3, batch_size=8)
    assert ragged.nats_per_token == pytest.approx(whole.nats_per_token, rel=1e-5)
    assert ragged.stderr == pytest.approx(whole.stderr, rel=1e-3)
    assert model.evaluate(source, draws=3, seed=1).nats_per_token != whole.nats_per_token


def test_samples_depend_on_neither_batch_nor_devices(model, on_eight):
    whole, ragged = model.sample("ab", num=11), on_eight.sample("ab", num=11, batch_size=8)
    assert list(whole) == list(ragged)
    assert len({sample.text for sample in whole}) == 11


def test_samples_of_a_short_prompt_follow_the_network_s_exact_law():
    model = random_model({"model.output": "score"}, scale=1)
    samples = model.sample("{1}c{1}", num=4000, steps=16, batch_size=4000)
    law = exact.sampler_law(make_sampler("tweedie", model.diffusion), model, [None, 2, None], steps=16)
    assert exact.total_variation(exact.frequencies([sample.tokens for sample in samples], 5), law) < 0.04
    assert exact.total_variation(np.asarray(law)[:, 2], np.full((5, 5), 1 / 25)) > 0.2
    assert 1 < samples.network_calls <= 16


def test_a_new_prompt_seed_or_step_count_compiles_nothing(caplog):
    model = random_model({"data.length": 17})  # No other test has compiled this length.
    with jax.log_compiles():
        model.sample("a", seed=1)
        assert "Compiling jit(run_until)" in caplog.text
        caplog.clear()
        for steps in (1, 7, 100):
            samples = model.sample("de{4}a{3}", steps=steps, seed=steps)
            assert samples[0].text[:2] + samples[0].text[6] == "dea"
            assert len(samples[0].text) == 10
            assert samples.network_calls <= min(steps, 7)
    assert "Compiling" not in caplog.text


def test_watching_shows_the_masks_going_and_changes_no_sample(model):
    frames = []
    (sample,) = model.sample("a{6}", watch=frames.extend)
    masks = [frame.count("░") for frame in frames]
    assert masks == sorted(set(masks), reverse=True) and len(masks) > 2
    assert frames[-1] == sample.text == model.sample("a{6}")[0].text


def test_a_prompt_warns_unless_uniform_noise_was_trained_with_prompts(recwarn):
    random_model({"diffusion.kernel": "uniform", "diffusion.given_probability": 0.5}).sample("ab", steps=2)
    clamped = random_model({"diffusion.kernel": "uniform"})
    clamped.sample(steps=2)
    assert not [warning for warning in recwarn if "prompt" in str(warning.message)]
    with pytest.warns(UserWarning, match="diffusion.given_probability"):
        clamped.sample("ab", steps=2)


def test_a_chain_is_sampled_and_bounded_on_its_own_grid(text):
    model = random_model({"diffusion.alphas": [1, 0.5, 0]}, "chain")
    assert model.sample().network_calls == 2
    terms = model.evaluate(text(40)).terms
    assert terms["prior"] == terms["reconstruction"] == 0 < terms["diffusion"]


def test_weights_that_are_not_finite_are_an_error(model, text):
    broken = replace(model, weights=jax.tree.map(lambda leaf: leaf * np.nan, model.weights))
    with pytest.raises(NonFiniteError):
        broken.sample()
    with pytest.raises(NonFiniteError):
        broken.evaluate(text(16 * 9 + 3), draws=3)


@pytest.mark.parametrize(
    ("tokens", "noise", "phrase"),
    [
        ([[0, 6]], 1, "0 to 5"),
        ([[-1]], 1, "0 to 5"),
        ([0], 1, "[batch, length]"),
        ([[0.5]], 1, "integers"),
        ([[0]], [1, 2], "total_noise"),
    ],
)
def test_bad_tokens_are_refused(model, refused, tokens, noise, phrase):
    with refused(phrase):
        model.log_score(tokens, noise)
