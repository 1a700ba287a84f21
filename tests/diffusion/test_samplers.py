"""The compiled loops, against the exact law of the plain formulas."""

import functools
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jsedd.diffusion import (
    Absorb,
    Cosine,
    Denoiser,
    Diffusion,
    Draw,
    Factored,
    LogLinear,
    Uniform,
    exact,
    make_sampler,
    sample,
)
from jsedd.diffusion.draws import FAILED
from jsedd.diffusion.samplers import SAMPLERS, Skipping, Stepping
from jsedd.errors import InputError, NonFiniteError
from tests.diffusion import oracles
from tests.diffusion.cases import (
    ABSORB,
    CASES,
    FREE,
    GPT2_VOCAB,
    LENGTH,
    PROMPTED,
    TABLE,
    UNIFORM,
    UNLIKELY,
    VOCAB,
    every_case,
    network,
    run,
    true_weights,
)

BATCH = 8192
# Under this schedule Euler's steps differ from Tweedie's.
COSINE = replace(ABSORB, schedule=Cosine())


@functools.cache
def compiled(sampler):
    def loop(weights, prompt, free, steps):
        state = sampler.finish(network(weights), sampler.start(jax.random.key(0), prompt, free, steps))
        return state.tokens, state.network_calls

    return jax.jit(loop)


def arrays(prompt, batch=BATCH):
    return np.tile([token or 0 for token in prompt], (batch, 1)), np.tile([t is None for t in prompt], (batch, 1))


def draw(sampler, weights, prompt, steps):
    """The samples, and the number of network calls."""
    return jax.device_get(compiled(sampler)(weights, *arrays(prompt), steps))


LOOPS = {
    "absorb-score-euler": (COSINE, False, "euler", Stepping),
    "absorb-score-tweedie": (COSINE, False, "tweedie", Stepping),
    "absorb-score-ancestral": (COSINE, False, "ancestral", Skipping),
    "absorb-denoiser-euler": (COSINE, True, "euler", Skipping),
    "absorb-denoiser-tweedie": (COSINE, True, "tweedie", Skipping),
    "uniform-score-tweedie": (UNIFORM, False, "tweedie", Stepping),
    "toward-denoiser-ancestral": (CASES["toward"], True, "ancestral", Stepping),
    "matrix-score-euler": (CASES["matrix"], False, "euler", Stepping),
}
every_loop = pytest.mark.parametrize(("case", "denoises", "name", "kind"), LOOPS.values(), ids=LOOPS)


@every_loop
def test_loops_draw_from_the_law_of_the_plain_formulas(case, denoises, name, kind):
    sampler, guess = make_sampler(name, case.diffusion(denoises)), case.guess(denoises)
    guess = replace(guess, weights=3 * guess.weights)
    assert type(sampler) is kind
    for prompt, steps in [(FREE, 1), (FREE, LENGTH), (FREE, 5), (PROMPTED, 3), ([1, 0], 3)]:
        tokens, calls = draw(sampler, guess.weights, prompt, steps)
        assert oracles.fit(tokens, guess.sampler_law(getattr(guess, name), prompt, steps)) > UNLIKELY
        assert calls <= steps


@every_loop
def test_a_row_of_nan_is_marked_under_jit(case, denoises, name, kind):
    weights = np.full_like(case.guess(denoises).weights, np.nan)
    tokens, _ = draw(make_sampler(name, case.diffusion(denoises)), weights, PROMPTED, 3)
    assert (tokens == [FAILED, 2]).all()


def test_a_row_of_nan_is_an_error():
    sampler = make_sampler("euler", ABSORB.diffusion(denoises=False))
    with pytest.raises(NonFiniteError, match="not finite"):
        sample(jax.random.key(0), sampler, lambda z, _: jnp.full((*z.shape, 4), jnp.nan), [[0]], [[True]], 2)


def test_skipping_calls_the_network_only_to_reveal():
    sampler = make_sampler("tweedie", COSINE.diffusion(denoises=True))
    tokens, calls = draw(sampler, true_weights(), FREE, 1000)
    assert calls == LENGTH
    assert oracles.fit(tokens, TABLE) > UNLIKELY


def test_first_hitting_has_no_factorisation_error():
    sampler = make_sampler("first-hitting", ABSORB.diffusion(denoises=True))
    for prompt in [FREE, PROMPTED]:
        tokens, calls = draw(sampler, true_weights(), prompt, 1)
        assert oracles.fit(tokens, oracles.conditional(TABLE, prompt)) > UNLIKELY
        assert calls == prompt.count(None)


def test_first_hitting_draws_the_times_of_the_continuous_chain():
    guess = ABSORB.guess(denoises=True)
    guess = replace(guess, weights=guess.weights * np.reshape([2, 8], (2, 1, 1, 1)))
    tokens, _ = draw(make_sampler("first-hitting", ABSORB.diffusion(denoises=True)), guess.weights, FREE, 1)
    assert oracles.fit(tokens, guess.law()) > UNLIKELY


def test_confidence_keeps_the_likelier_proposal_and_so_is_biased():
    denoiser = ABSORB.truth().denoiser(1.0).reshape(4, 4, LENGTH, VOCAB)
    first, second = denoiser[VOCAB, VOCAB]
    law = np.zeros_like(TABLE)
    for a, b in np.ndindex(law.shape):
        if first[a] > second[b]:
            law[a] += first[a] * second[b] * denoiser[a, VOCAB, 1]
        else:
            law[:, b] += first[a] * second[b] * denoiser[VOCAB, b, 0]
    tokens, calls = draw(make_sampler("confidence", ABSORB.diffusion(denoises=True)), true_weights(), FREE, 9)
    assert calls == LENGTH
    assert oracles.fit(tokens, law) > UNLIKELY > oracles.fit(tokens, TABLE)


def test_the_gumbel_option_runs_the_plain_loop_with_the_same_law_on_short_rows():
    sampler, guess = make_sampler("euler", COSINE.diffusion(True), Draw(gumbel32=True)), COSINE.guess(True)
    assert type(sampler) is Stepping
    assert oracles.fit(draw(sampler, guess.weights, FREE, 5)[0], guess.sampler_law(guess.euler, FREE, 5)) > UNLIKELY


@pytest.mark.parametrize("name", SAMPLERS)
def test_any_step_count_at_temperature_zero_leaves_no_mask_and_keeps_the_prompt(name):
    rng, length = np.random.default_rng(0), 6
    rows, prompt = rng.normal(size=(1, length, VOCAB + 1)), rng.integers(VOCAB, size=(16, length))
    free = rng.random(prompt.shape) < np.linspace(0, 1, 16)[:, None]
    sampler = make_sampler(name, ABSORB.diffusion(denoises=False), Draw(temperature=0))
    fill = jax.jit(lambda steps: sample(jax.random.key(0), sampler, lambda *_: rows.repeat(16, 0), prompt, free, steps))
    for steps in [1, 4, length, 40]:
        np.testing.assert_array_equal(fill(steps), np.where(free, rows[..., :VOCAB].argmax(-1), prompt))


@pytest.mark.parametrize(("process", "name"), [(Absorb(1), "ancestral"), (Uniform(1), "tweedie")], ids=str)
def test_one_token_and_one_position(process, name):
    sampler = make_sampler(name, Diffusion(process, process.default_schedule))
    flat = jnp.zeros((1, 1, process.num_states))
    assert run(lambda key: sample(key, sampler, lambda *_: flat, [[0]], [[True]], 3), jax.random.key(0)) == [[0]]


def test_a_sequence_depends_on_its_own_key_alone():
    sampler, weights = make_sampler("ancestral", ABSORB.diffusion(denoises=True)), ABSORB.guess(True).weights
    fill = jax.jit(jax.vmap(lambda keys: sample(keys, sampler, network(weights), *arrays(FREE, 32), 4)))
    order = np.random.default_rng(0).permutation(32)
    tokens, shuffled = np.asarray(fill(jax.random.split(jax.random.key(0), 32)[np.array([np.arange(32), order])]))
    np.testing.assert_array_equal(tokens[order], shuffled)
    assert len(np.unique(tokens, axis=0)) > 4


def test_zipf_tokens_keep_their_entropy_over_1024_steps():
    zipf = oracles.zipf(GPT2_VOCAB)
    head = Factored(lambda z, _: jnp.zeros((*z.shape, 1)), lambda row, zeros: zeros + row[None], np.log(zipf))
    sampler = make_sampler("tweedie", Diffusion(Absorb(GPT2_VOCAB), LogLinear(), Denoiser(timed=False)))
    tokens = run(lambda key: sample(key, sampler, head, *arrays([None] * 16, 64), 1024), jax.random.key(0))
    surprise = -np.log(zipf[tokens.ravel()])
    assert abs(surprise.mean() - stats.entropy(zipf)) < 4 * stats.sem(surprise) < 0.5


def test_what_cannot_be_sampled_is_named():
    with pytest.raises(InputError, match="did you mean 'tweedie'"):
        make_sampler("tweedy", ABSORB.diffusion(False))
    for name in ["first-hitting", "confidence"]:
        with pytest.raises(InputError, match=f"{name} sampler"):
            make_sampler(name, UNIFORM.diffusion(True))
    with pytest.raises(InputError, match="at least one step"):
        sample(jax.random.key(0), make_sampler("euler", ABSORB.diffusion(False)), None, [[0]], [[True]], 0)


@pytest.mark.slow
@every_case
@pytest.mark.parametrize("name", ["euler", "tweedie", "ancestral"])
def test_samples_from_true_scores_approach_the_data(case, name):
    sampler = make_sampler(name, Diffusion(case.process, case.schedule))
    scores = exact.true_scores(case.process, TABLE)
    fill = jax.jit(lambda steps: sample(jax.random.key(0), sampler, scores, *arrays(FREE, 4096), steps))
    one, many = (oracles.distance(oracles.counts(fill(steps), TABLE.shape) / 4096, TABLE) for steps in [1, 128])
    assert one > 0.3
    assert many < 0.04
