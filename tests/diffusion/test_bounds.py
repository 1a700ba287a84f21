import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jsedd.diffusion import (
    D3PM,
    Absorb,
    Bound,
    ChainBound,
    Denoiser,
    Diffusion,
    LogLinear,
    MaskingChain,
    ScoreEntropy,
    estimate_bound,
    exact,
)
from jsedd.diffusion.bounds import summarize
from jsedd.diffusion.losses import Corrupted
from tests.diffusion import oracles
from tests.diffusion.cases import (
    ABSORB,
    CASES,
    LENGTH,
    TABLE,
    UNIFORM,
    VOCAB,
    both_outputs,
    close,
    every_case,
    network,
    run,
)

X, INDEX = np.array([1, 2]), 5
UNTIMED = Diffusion(Absorb(VOCAB), LogLinear(), Denoiser(timed=False))


def enumerated(objective, net, model):
    """jsedd's three terms for every x, with sums over z and a quadrature in place of the random draws."""
    low, high = model.total_noise(oracles.T_MIN), model.total_noise(1.0)
    noises, weights = oracles.nodes(low, high)
    x, z = (np.reshape(ids, (-1, model.length)) for ids in np.broadcast_arrays(model.x[:, None], model.z[None]))
    terms = objective.bound_terms()

    def losses(term, noise):
        corrupted = Corrupted(*jnp.broadcast_arrays(z, noise, 1.0, 0))
        loss = term.token_loss(net(corrupted.z, corrupted.noise[:, 0]), jnp.asarray(x), corrupted)
        return jnp.where(objective.diffusion.process.can_move(z), loss, 0).reshape(len(model.x), -1, model.length)

    diffusion, reconstruction, prior = run(
        lambda: (
            jax.lax.map(functools.partial(losses, terms["diffusion"]), jnp.asarray(noises)),
            losses(terms["reconstruction"], low),
            objective.prior_loss(jnp.asarray(model.x)),
        )
    )
    integral = weights @ [model.expect(*level) for level in zip(diffusion, noises, strict=True)]
    return np.array([integral, model.expect(reconstruction, low), prior.sum(-1)])


def estimate(objective, weights, sequences=4096, draws=32):
    """The bound on the sequence X, in nats a sequence."""
    x = np.tile(X, (sequences, 1))
    bound = run(lambda key: estimate_bound(key, objective, network(weights), x, draws), jax.random.key(0))
    return Bound(*(LENGTH * float(term) for term in bound))


@every_case
@both_outputs
def test_the_bound_is_at_least_the_exact_negative_log_likelihood(case, denoises):
    guess = case.guess(denoises)
    terms = enumerated(ScoreEntropy(case.diffusion(denoises)), network(guess.weights), guess)
    np.testing.assert_allclose(terms, guess.bound(), rtol=1e-3, atol=1e-6)
    assert (terms.sum(0) >= -np.log(guess.law().ravel())).all()


@every_case
def test_with_true_scores_the_bound_is_the_entropy(case):
    objective, truth = ScoreEntropy(Diffusion(case.process, case.schedule)), case.truth()
    terms = enumerated(objective, exact.true_scores(case.process, TABLE), truth) @ TABLE.ravel()
    assert -2e-6 < terms.sum() - stats.entropy(TABLE.ravel()) < terms[2] + 1e-4


def test_the_absorbing_loss_alone_is_below_the_entropy_and_the_bound_is_not():
    table = np.random.default_rng(0).dirichlet(np.full(27, 0.05)).reshape(3, 3, 3)
    objective, entropy = ScoreEntropy(Diffusion(Absorb(3), LogLinear())), stats.entropy(table.ravel())
    terms = enumerated(objective, exact.true_scores(Absorb(3), table), ABSORB.truth(table)) @ table.ravel()
    assert terms[0] < entropy <= terms.sum() <= entropy + 3 * 1e-3 * np.log(3)


def test_normalising_never_loosens_the_bound():
    guess, diffusion = ABSORB.guess(denoises=False), ABSORB.diffusion(denoises=False)
    raw, normalised = (
        enumerated(ScoreEntropy(reading), network(guess.weights), guess)
        for reading in [diffusion, diffusion.normalized()]
    )
    assert (normalised[0] < raw[0]).all()
    close(normalised[1:], raw[1:], 1e-7)
    close(normalised, ABSORB.guess(denoises=True).bound())


@every_case
def test_the_estimate_has_the_mean_of_each_term(case):
    guess = case.guess(denoises=False)
    bound, expected = estimate(ScoreEntropy(case.diffusion(False)), guess.weights), guess.bound()[:, INDEX]
    assert abs(bound.total - expected.sum()) < 4 * bound.stderr < 0.05 * expected.sum()
    assert bound.total == pytest.approx(bound.diffusion + bound.reconstruction + bound.prior)
    assert bound.reconstruction == pytest.approx(expected[1], rel=0.5)
    assert bound.prior == pytest.approx(expected[2], rel=1e-3, abs=1e-6)


@pytest.mark.parametrize("name", ["absorb", "toward"])
def test_d3pms_bound_is_at_least_the_discrete_models_negative_log_likelihood(name):
    guess, objective = CASES[name].guess(True), D3PM(CASES[name].diffusion(True), steps=4, cross_entropy=0.5)
    bound, divergences = estimate(objective, guess.weights), guess.step_divergences(4)[:, INDEX]
    assert bound.total - 4 * bound.stderr > -np.log(guess.discrete_law(4)[tuple(X)])
    assert abs(bound.diffusion - divergences[1:].sum()) < 4 * bound.stderr < 0.03 * bound.total
    assert abs(bound.reconstruction - divergences[0]) < 4 * bound.stderr
    assert bound.prior == pytest.approx(guess.prior()[INDEX], rel=1e-3, abs=1e-7)


FLAT = {
    "score": ScoreEntropy(ABSORB.diffusion(False)),
    "untimed": ScoreEntropy(UNTIMED),
    "uniform": ScoreEntropy(UNIFORM.diffusion(True)),
    "chain": ChainBound(Diffusion(Absorb(VOCAB), MaskingChain([1, 0.7, 0.2, 0], VOCAB), Denoiser())),
}


@pytest.mark.parametrize("name", FLAT)
def test_a_flat_network_costs_log_n_a_scored_token(name):
    objective, rng = FLAT[name], np.random.default_rng(0)
    x, scored = rng.integers(VOCAB, size=(256, 32)), np.arange(32) < rng.integers(33, size=(256, 1))
    states = objective.diffusion.process.num_states
    bound = run(
        lambda key: estimate_bound(key, objective, lambda z, _: jnp.zeros((*z.shape, states)), x, 32, scored),
        jax.random.key(0),
    )
    assert abs(bound.total - np.log(VOCAB)) < 4 * bound.stderr + 1e-6 < (1e-5 if name == "untimed" else 0.08)
    if name in ("untimed", "chain"):
        assert bound.prior == bound.reconstruction == 0


# The three terms have rare, large losses at small t, so their error is normal only with many more tokens.
@pytest.mark.parametrize(
    ("timed", "sequences"),
    [pytest.param(False, 100, id="counted-masks"), pytest.param(True, 2000, id="three-terms", marks=pytest.mark.slow)],
)
def test_the_standard_error_covers_the_truth_as_often_as_it_says(timed, sequences):
    guess = ABSORB.guess(denoises=True, weights=ABSORB.guess(True).weights * np.reshape([1, timed], (2, 1, 1, 1)))
    objective, index = ScoreEntropy(ABSORB.diffusion(True) if timed else UNTIMED), np.arange(sequences) % 9
    truth = (guess.bound().sum(0) if timed else guess.integral(1e-6, 20))[index].mean() / LENGTH

    def one_estimate(key):
        return estimate_bound(key, objective, network(guess.weights), guess.x[index], draws=4)

    bounds = run(lambda key: jax.lax.map(one_estimate, jax.random.split(key, 600)), jax.random.key(0))
    errors = bounds.total - truth
    assert 0.92 < np.mean(np.abs(errors) < 2 * bounds.stderr) < 0.98
    assert 0.62 < np.mean(np.abs(errors) < bounds.stderr) < 0.75


def test_one_draw_falls_back_on_the_spread_between_sequences():
    losses = np.float32([[1, 2, 3, 6]])
    bound = run(lambda: summarize({"diffusion": jnp.array(losses)}, jnp.array(2.0), 8.0))
    close(np.array(bound), [1.5, 0, 0.25, stats.sem(losses[0]) / 2])
