import functools

import jax
import numpy as np
import pytest
from scipy import stats

from jsedd.diffusion import Draw, stratified
from jsedd.diffusion.draws import FAILED, categorical, focused
from jsedd.errors import InputError
from tests.diffusion import oracles
from tests.diffusion.cases import GPT2_VOCAB, UNLIKELY, close, run

ZIPF = oracles.zipf(GPT2_VOCAB)


def draw_many(draw, count, step, current):
    """Every draw reads the same row, so a long row costs little."""
    keys = jax.random.split(jax.random.key(0), count)
    return jax.lax.map(lambda key: draw(key, step, current), keys, batch_size=256)


# Billions of random numbers repay the time that the compiler takes to optimise.
draw_long = jax.jit(draw_many, static_argnums=(0, 1), compiler_options={"xla_backend_optimization_level": 3})


def plausible(hits, trials, chance):
    return stats.binomtest(int(hits), int(trials), chance).pvalue > UNLIKELY


@pytest.mark.parametrize("count", [1, 5, 8])
def test_stratified_levels_fill_every_interval_and_are_each_uniform(count):
    levels = run(
        lambda key: jax.vmap(lambda key: stratified(key, count))(jax.random.split(key, 4000)), jax.random.key(0)
    )
    assert (np.floor(np.sort(levels) * count) == np.arange(count)).all()
    assert min(stats.kstest(column, "uniform").pvalue for column in levels.T) > UNLIKELY
    if count % 2 == 0:
        close(levels[:, ::2], 1 - levels[:, 1::2])


@pytest.mark.parametrize("weights", [[3.0], [0, 2, 0, 0, 1, 5, 0], [1e-30, 0, 3e-30, 0, 0, 0, 4e-30]], ids=str)
def test_categorical_follows_the_weights(weights):
    drawn = run(lambda weights: categorical(jax.random.key(0), weights, (20_000, 1)), np.float32(weights))
    assert oracles.fit(drawn, oracles.normalized(np.array(weights, float))) > UNLIKELY


def test_a_row_that_is_no_distribution_fails():
    rows = np.float32([[np.nan, 1, 1], [1, np.nan, 1], [1, np.inf, 1], [0, 0, 0], [0, 0, 1]])

    def drawn(key):
        draws = [Draw(), Draw(temperature=0), Draw(top_k=1), Draw(gumbel32=True)]
        return categorical(key, rows), *(jax.vmap(draw, (None, 0, None))(key, rows, 0) for draw in draws)

    assert (np.array(run(drawn, jax.random.key(0))) == [FAILED] * 4 + [2]).all()


def test_a_long_tail_keeps_its_mass_at_a_tiny_step():
    step = np.float32([*ZIPF / 1024, 1 - 1 / 1024])
    drawn = np.asarray(draw_long(Draw(), 2**17, step, GPT2_VOCAB))
    jumped = drawn[drawn != GPT2_VOCAB]
    assert plausible(len(jumped), len(drawn), 1 / 1024)
    assert plausible((jumped >= 1000).sum(), len(jumped), ZIPF[1000:].sum())
    # With no weight on staying, every draw shows where such a step leads.
    step[-1] = 0
    edges = [0, 1, 10, 100, 1000, 10_000, 30_000, 50_000]
    bins = np.digitize(draw_long(Draw(), 2**17, step, GPT2_VOCAB), edges) - 1
    assert oracles.fit(bins[:, None], np.add.reduceat(ZIPF, edges)) > UNLIKELY


@pytest.mark.slow
def test_the_float32_gumbel_loses_the_tail():
    step, count = np.float32([2e-8] * GPT2_VOCAB + [1]), 2**15
    exact, gumbel = (
        (np.asarray(draw_long(draw, count, step, GPT2_VOCAB)) != GPT2_VOCAB).sum()
        for draw in [Draw(), Draw(gumbel32=True)]
    )
    assert plausible(exact, count, 2e-8 * GPT2_VOCAB)
    assert not plausible(gumbel, count, 2e-8 * GPT2_VOCAB)
    assert gumbel < exact


@pytest.mark.parametrize(
    ("draw", "jumps"),
    [
        (Draw(), [1, 4, 0, 2, 1]),
        (Draw(gumbel32=True), [1, 4, 0, 2, 1]),
        (Draw(temperature=0.5), [1, 16, 0, 4, 1]),
        (Draw(temperature=0), [0, 1, 0, 0, 0]),
        (Draw(temperature=1e-3), [0, 1, 0, 0, 0]),
        (Draw(top_k=2), [0, 4, 0, 2, 0]),
        (Draw(top_k=99), [1, 4, 0, 2, 1]),
        (Draw(top_p=0.6), [0, 4, 0, 2, 0]),
        (Draw(top_p=0.5), [0, 1, 0, 0, 0]),
        (Draw(temperature=2, top_k=2, top_p=0.6), [0, 2, 0, 2**0.5, 0]),
    ],
    ids=str,
)
def test_options_sharpen_where_a_token_jumps_but_not_whether(draw, jumps):
    # The negative entry is clipped, and the rest sums to 16: half of it stays at state 5.
    drawn = run(functools.partial(draw_many, draw, 8192), np.float32([1, 4, -3, 2, 1, 8]), 5)
    assert oracles.fit(drawn[:, None], np.append(oracles.normalized(np.array(jumps)), 1) / 2) > UNLIKELY


@pytest.mark.parametrize(
    "options", [{"temperature": -1}, {"temperature": np.nan}, {"top_k": -1}, {"top_p": 0}, {"top_p": 1.5}], ids=str
)
def test_impossible_options_are_refused(options):
    with pytest.raises(InputError, match="cannot sample"):
        Draw(**options)


@pytest.mark.parametrize("share", [0, 0.9, 1])
def test_focused_levels_are_a_mixture_with_a_beta(share):
    uniform = np.linspace(0, 1, 101)
    levels = np.asarray(focused(uniform, share), np.float64)
    np.testing.assert_allclose(share * stats.beta.cdf(levels, 3, 4) + (1 - share) * levels, uniform, atol=1e-4)
