"""The finite chain, against sums over all of its paths."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import special

from jsedd.diffusion import MaskingChain
from jsedd.errors import InputError
from tests.diffusion import oracles
from tests.diffusion.cases import ABSORB, SCHEDULES, UNLIKELY, VOCAB, close, run, seeded

ALPHAS = np.array([1, 0.9, 0.5, 0.15, 0])
CHAIN = MaskingChain(ALPHAS, VOCAB)
MASK = VOCAB


def product(rows):
    """The law of a sequence whose positions are independent."""
    return functools.reduce(np.kron, rows)


def check_against_paths(alphas, x, vocab):
    """The marginal, the forward kernel and the posterior, at every s < t and every possible z."""
    chain, (paths, chances) = MaskingChain(alphas, vocab), oracles.chain_paths(alphas, x, vocab)
    visits = {
        (s, t, tuple(path[s]), tuple(path[t]))
        for path in paths[chances > 0]
        for s, t in itertools.combinations(range(len(alphas)), 2)
    }
    inputs = [np.array(column) for column in zip(*sorted(visits), strict=True)]

    def forms(s, t, z_s, z_t):
        clean = jnp.broadcast_to(jnp.array(x), z_t.shape)
        return chain.marginal(clean, s), chain.transition(z_s, s, t), chain.posterior(clean, z_t, s, t)

    law = functools.partial(oracles.chain_conditional, paths, chances, states=vocab + 1)
    for s, t, z_s, z_t, marginal, transition, posterior in zip(*inputs, *run(forms, *inputs), strict=True):
        close(product(marginal), law(0, x, s))
        close(product(transition), law(s, z_s, t))
        close(product(posterior), law(t, z_t, s))


def test_posterior_equals_the_sum_over_paths():
    check_against_paths(ALPHAS, [2, 0], VOCAB)


@seeded(8)
@given(
    inner=st.lists(st.integers(1, 999), max_size=3, unique=True),
    x=st.lists(st.integers(0, 4), min_size=1, max_size=3),
    vocab=st.integers(1, 5),
)
@example(inner=[], x=[0], vocab=1)
def test_any_grid_vocabulary_and_length(inner, x, vocab):
    check_against_paths(np.array([1000, *sorted(inner, reverse=True), 0]) / 1000, np.mod(x, vocab), vocab)


def test_one_token_by_hand():
    chain = MaskingChain([1, 2 / 3, 1 / 3, 0], 2)
    for t in [1, 2, 3]:
        close(chain.posterior([1], [2], t - 1, t), [[0, 1 / t, 1 - 1 / t]], 1e-6)


def test_both_endpoints_are_exact():
    first, last = run(
        lambda x, z: (CHAIN.posterior(x, z, 0, jnp.arange(1, 5)), CHAIN.marginal(x, 4)),
        np.full((4, 1), 1),
        np.full((4, 1), MASK),
    )
    assert (first == [0, 1, 0, 0]).all()
    assert (last == [0, 0, 0, 1]).all()


def test_a_grid_finer_than_float32_keeps_its_digits():
    alphas = np.array([1, 1 - 1e-10, 1 - 3e-10, 0.5, 3e-10, 1e-10, 0])
    reveal = run(MaskingChain(alphas, VOCAB).reveal_probability, np.arange(6), np.arange(1, 7))
    np.testing.assert_allclose(reveal, -np.diff(alphas) / (1 - alphas[1:]), rtol=1e-5)


def test_the_path_law_is_the_product_of_posteriors_from_all_mask():
    x = np.array([2, 0])
    paths, chances = oracles.chain_paths(ALPHAS, x, MASK)

    def both_ways(path):
        steps = jnp.arange(4)
        return CHAIN.path_log_probability(path), CHAIN.posterior(x[None, None], path[1:], steps, steps + 1)

    forward, rows = run(both_ways, paths.swapaxes(0, 1))
    close(np.exp(forward), chances, 1e-6)
    assert np.isneginf(forward[chances == 0]).all()
    backward = np.take_along_axis(rows, paths.swapaxes(0, 1)[:-1, ..., None], -1).prod((0, 2, 3))
    from_all_mask = (paths[:, -1] == MASK).all(-1)
    close(backward[from_all_mask], chances[from_all_mask], 1e-6)


def test_draws_match_the_marginal():
    z = run(lambda key: CHAIN.corrupt(key, np.tile([2, 0], (20_000, 1)), 3), jax.random.key(0))
    law = oracles.chain_conditional(*oracles.chain_paths(ALPHAS, [2, 0], MASK), 0, [2, 0], 3, VOCAB + 1)
    assert oracles.fit(z, law.reshape(4, 4)) > UNLIKELY


def test_the_bound_is_a_weighted_cross_entropy_above_the_exact_likelihood():
    guess = ABSORB.guess(denoises=True)
    denoisers = {t: oracles.normalized(np.exp(guess.rows(t)[..., :VOCAB])) for t in range(1, 5)}
    steps = {t: oracles.chain_step(ALPHAS, denoisers[t], guess.z, t) for t in denoisers}
    likelihood = oracles.walk(np.eye(4)[MASK], VOCAB, [None, None], [steps[t] for t in [4, 3, 2, 1]])
    forms = jax.jit(lambda p, x, z, t: (CHAIN.reverse_step(p, z, t - 1, t), CHAIN.step_loss(jnp.log(p), x, z, t)))
    for x in guess.x:
        law = functools.partial(oracles.chain_conditional, *oracles.chain_paths(ALPHAS, x, MASK), states=4)
        bound = 0
        for t in denoisers:
            step, loss = jax.device_get(forms(denoisers[t], np.tile(x, (16, 1)), guess.z, t))
            chances = law(0, x, t)
            for index in np.flatnonzero(chances):
                close(step[index], steps[t][index])
                divergence = special.rel_entr(law(t, guess.z[index], t - 1), product(steps[t][index])).sum()
                close(loss[index].sum(), divergence)
                bound += chances[index] * loss[index].sum()
        assert bound >= -np.log(likelihood[tuple(x)])


@pytest.mark.parametrize("steps", [1, 2, 7])
def test_factorised_steps_lose_the_correlation(steps):
    chain, z = MaskingChain(np.linspace(1, 0, steps + 1), 2), oracles.sequences(3, 2)
    # Half 00 and half 11: a masked token copies the other one, if that is known.
    denoiser = np.array([[1, 0], [0, 1], [0.5, 0.5]])[np.where(z == 2, z[:, ::-1], z)]
    rows = run(jax.vmap(lambda t: chain.reverse_step(denoiser, z, t - 1, t)), np.arange(steps, 0, -1))
    law = oracles.walk(np.eye(3)[2], 2, [None, None], np.nan_to_num(rows))
    close(law[0, 1] + law[1, 0], 1 / (2 * steps))


@pytest.mark.parametrize("schedule", SCHEDULES, ids=lambda schedule: type(schedule).__name__)
def test_a_grid_from_a_schedule(schedule):
    alphas = np.exp(-SCHEDULES[schedule](np.linspace(0, 1, 1001)))
    chain = MaskingChain.from_schedule(schedule, 1000, VOCAB)
    close(chain.alphas, (alphas - alphas[-1]) / (alphas[0] - alphas[-1]), 1e-12)


def test_as_a_schedule_it_joins_the_grid_by_straight_lines():
    t = np.array([0.1, 0.25, 0.4, 0.5, 0.75, 0.9])
    noise, rate = run(lambda t: (CHAIN.total_noise(t), CHAIN.rate(t)), t)
    alpha, earlier = (np.interp(at, np.linspace(0, 1, 5), ALPHAS) for at in (t, t - 1e-6))
    close(noise, -np.log(alpha))
    close(rate, np.log(earlier / alpha) / 1e-6, 1e-4)


@pytest.mark.parametrize(
    "alphas",
    [[], [1], [0, 1], [0.99, 0], [1, 1e-9], [1, 0.5, 0.5, 0], [1, 0.2, 0.6, 0], [1, np.nan, 0], [[1, 0]], "grid", None],
    ids=str,
)
def test_an_invalid_grid_is_refused(alphas):
    with pytest.raises(InputError, match="grid of alphas"):
        MaskingChain(alphas, VOCAB)


def test_other_impossible_arguments_are_refused():
    with pytest.raises(InputError, match="at least one token"):
        MaskingChain([1, 0], 0)
    with pytest.raises(InputError, match="at least one step"):
        MaskingChain.from_schedule(ABSORB.schedule, 0, VOCAB)
    with pytest.raises(InputError, match="integers"):
        CHAIN.posterior([0], [0], 0.25, 0.5)
    with pytest.raises(InputError, match="5 states"):
        CHAIN.path_log_probability([[0], [MASK]])


# The second position is sound wherever the steps are.
IMPOSSIBLE = [
    ("posterior", [0, 1], [1, MASK], 1, 2, "differs from x"),
    ("posterior", [0, 1], [0, MASK], 1, 4, "last step"),
    ("posterior", [MASK, 1], [MASK, MASK], 1, 2, "token ids"),
    ("posterior", [0, 1], [MASK, MASK], [2, 1], [2, 2], "s < t"),
    ("posterior", [0, 1], [0, MASK], [3, 1], [2, 2], "s < t"),
    ("posterior", [0, 1], [MASK, MASK], [-1, 1], [2, 2], "s < t"),
    ("posterior", [0, 1], [MASK, MASK], [1, 1], [5, 2], "s < t"),
    ("transition", [0, 1], [2, 1], [1, 2], "s < t"),
    ("transition", [MASK + 1, 1], [1, 1], [2, 2], "token ids"),
    ("marginal", [0, 1], [5, 2], "from 0 to 4"),
    ("marginal", [MASK, 1], [2, 2], "token ids"),
]
compiled = functools.cache(lambda method: jax.jit(getattr(CHAIN, method)))


@pytest.mark.parametrize("call", IMPOSSIBLE, ids=str)
def test_impossible_input_raises_outside_jit_and_is_nan_inside(call):
    method, *arguments, cause = call
    arguments = [np.array(argument) for argument in arguments]
    with pytest.raises(InputError, match=cause):
        getattr(CHAIN, method)(*arguments)
    impossible, sound = np.asarray(compiled(method)(*arguments))
    assert np.isnan(impossible).all()
    close(sound.sum(), 1)


def test_the_posterior_is_differentiable_in_the_grid():
    slope = run(jax.grad(lambda alphas: MaskingChain(alphas, VOCAB).posterior([1], [MASK], 1, 3)[0, 1]), ALPHAS)
    close(slope, [0, 1 / 0.85, 0, -0.1 / 0.85**2, 0])
