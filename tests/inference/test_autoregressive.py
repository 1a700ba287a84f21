import itertools

import jax
import numpy as np
import pytest
from scipy.special import log_softmax

from jsedd.diffusion import sample
from jsedd.inference.prompts import encode_prompt
from jsedd.inference.writing import Manner, write
from tests.support import random_model

TWIN = {"diffusion.objective": "autoregressive", "model.blocks": 2}


def test_the_probabilities_of_all_sequences_sum_to_one_and_samples_follow_them():
    """A network that saw the token that it predicts, or a later one, would not be normalised."""
    model = random_model({**TWIN, "data.length": 3}, scale=1)
    every = np.array(list(itertools.product(range(5), repeat=3)))
    rows = log_softmax(np.float64(model(every, 0.0))[..., :5], -1)
    law = np.exp(np.take_along_axis(rows, every[..., None], -1).sum((1, 2)))
    assert law.sum() == pytest.approx(1, abs=1e-5)
    drawn = np.array([each.tokens for each in model.sample(num=8000)]) @ [25, 5, 1]
    assert np.abs(np.bincount(drawn, minlength=125) / 8000 - law).sum() / 2 < 0.05 < np.abs(law - 1 / 125).sum() / 8


@pytest.mark.parametrize("devices", [1, 8])
def test_the_cache_draws_what_reading_everything_anew_draws(devices):
    model = random_model(TWIN, devices=devices, scale=1)
    texts = ["", "ab", "abcdeabcdeab", "e{3}", "", "dd", "a", "cab"]
    prompts = [encode_prompt(text, model.tokenizer, None, model.blueprint) for text in texts]
    cached = write(model, prompts, Manner(seed=3))

    sampler, network = model.blueprint.make_sampler(), model.network.bind(model.weights)
    keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(3), np.arange(8))
    tokens, free, _ = (
        np.array([np.pad(row, (0, 16 - len(row))) for row in rows]) for rows in zip(*prompts, strict=True)
    )
    plain = jax.jit(lambda: sample(keys, sampler, network, tokens, free, 1))()
    assert [each.tokens for each in cached] == [
        row[: len(p.free)] for row, p in zip(plain.tolist(), prompts, strict=True)
    ]
    assert len({each.text for each in cached}) == 8


def test_what_it_cannot_do_is_refused(refused):
    model = random_model(TWIN)
    with refused("after a gap"):
        model.sample("a{3}b")
    with refused("left to right", "--sampler"):
        model.sample(sampler="euler")
    with refused("no noise"):
        random_model({**TWIN, "diffusion.kernel": "uniform"})
