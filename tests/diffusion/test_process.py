"""What holds for every forward process."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import optimize, special

from jsedd.diffusion import Absorb, RateMatrix, Toward, Uniform
from jsedd.diffusion.process import entropy_divergence, squared_divergence
from tests.diffusion import oracles
from tests.diffusion.cases import TABLE, UNLIKELY, VOCAB, close, every_case, run, seeded

NOISES = np.array([1e-4, 0.03, 0.7, 3.0, 20.0])


def pairs(rows, columns):
    return np.meshgrid(np.arange(rows), np.arange(columns), indexing="ij")


@every_case
def test_closed_forms_equal_the_matrix_exponential(case):
    process = case.process
    _, ids = pairs(len(NOISES), process.num_states)
    rows = np.random.default_rng(0).random((*ids.shape, process.num_states))

    def forms(noise):
        return process.transition(ids, noise), process.likelihood(ids, noise), process.propagate(rows, noise)

    transition, likelihood, propagated = run(forms, NOISES[:, None])
    kernels = np.array([oracles.kernel(case.rates, noise) for noise in NOISES])
    np.testing.assert_allclose(likelihood, kernels, rtol=1e-5, atol=1e-20)
    np.testing.assert_allclose(transition, kernels.swapaxes(1, 2), rtol=1e-5, atol=1e-20)
    np.testing.assert_allclose(propagated, rows @ kernels.swapaxes(1, 2), rtol=1e-5)


@every_case
def test_rates_stationary_law_and_rewinding(case):
    process, ids = case.process, np.arange(len(case.rates))
    log_score = np.random.default_rng(0).normal(size=case.rates.shape)
    rates, stationary, rewound = run(
        lambda: (process.rates_into(jnp.array(ids)), process.stationary(), process.rewind(jnp.array(log_score), 1.3))
    )
    off_diagonal = ids[:, None] != ids
    close(rates[off_diagonal], case.rates[off_diagonal])
    close(stationary, oracles.stationary(case.rates))
    close(rewound, np.exp(log_score) @ oracles.kernel(case.rates, -1.3).T)


@every_case
def test_chapman_kolmogorov(case):
    _, ids = pairs(3, len(case.rates))
    first, second, both = run(case.process.transition, ids, np.array([[0.3], [1.1], [1.4]]))
    close(first @ second, both)


@every_case
def test_draws_match_the_kernel(case):
    x = np.tile([0, 2], (20_000, 1))
    z, start = run(
        lambda key: (case.process.corrupt(key, x, 0.6), case.process.draw_stationary(key, x.shape)), jax.random.key(0)
    )
    kernel, stationary = oracles.kernel(case.rates, 0.6), oracles.stationary(case.rates)
    assert oracles.fit(z, np.outer(kernel[:, 0], kernel[:, 2])) > UNLIKELY
    assert oracles.fit(start, np.outer(stationary, stationary)) > UNLIKELY


@every_case
def test_posterior_is_bayes_rule(case):
    posterior = jax.jit(lambda s, t: case.process.posterior(*map(jnp.array, pairs(VOCAB, len(case.rates))), s, t))
    for s, t in [(0.0, 0.01), (0.0, 20.0), (0.2, 0.9), (0.5, 0.501), (3.0, 20.0)]:
        close(posterior(s, t), oracles.posterior(case.rates, s, t)[:VOCAB])


@every_case
def test_reverse_step_averages_the_posterior_over_the_denoiser(case):
    guess = case.guess(denoises=True)
    noise_s, noise_t = guess.total_noise(0.6), guess.total_noise(0.8)
    close(run(case.process.reverse_step, guess.denoiser(noise_t), guess.z, noise_s, noise_t), guess.ancestral(0.8, 0.6))


def test_the_divergence_by_hand():
    scores, ratios = np.log([2, 1, 0.3, 0.3, 0.001]), np.array([1, 2, 0.3, 0, 0.2])
    value, gradient = run(jax.vmap(jax.value_and_grad(entropy_divergence)), scores, ratios)
    close(value[:4], [1 - np.log(2), 2 * np.log(2) - 1, 0, 0.3], 1e-6)
    close(gradient, [1, -1, 0, 0.3, -0.199], 1e-6)
    assert run(jax.grad(squared_divergence), np.log(0.001), 0.2) == pytest.approx(-0.000199, rel=1e-5)


def test_the_divergence_is_positive_away_from_the_ratio():
    gaps, ratios = np.meshgrid([-30, -1.01, -0.99, -1e-2, 1e-2, 0.99, 1.01, 30], [1e-9, 1.0, 1e9])
    value = run(entropy_divergence, np.log(ratios) + gaps, ratios)
    np.testing.assert_allclose(value, oracles.ell(ratios * np.exp(gaps), ratios), rtol=1e-3)


def token_losses(process, model, log_score, noise):
    """jsedd's score entropy as [x, z, position]."""
    x, z = jnp.broadcast_arrays(model.x[:, None], model.z[None])
    return process.score_entropy(jnp.broadcast_to(log_score, (*x.shape, model.states)), x, z, noise)


@every_case
def test_score_entropy_is_the_sum_over_neighbours(case):
    guess, losses = case.guess(denoises=False), jax.jit(token_losses, static_argnums=(0, 1))
    for noise in NOISES:
        possible = guess.forward(noise) > 0
        actual = np.asarray(losses(case.process, guess, np.log(guess.score(noise)), noise))
        np.testing.assert_allclose(actual[possible], guess.token_losses(noise)[possible], rtol=1e-4, atol=1e-8)


@functools.cache
def denoising_form(case):
    """The expected loss at σ̄ = 0.7 of a table of log-scores, and its gradient."""
    truth = case.truth()
    joint = (TABLE.reshape(-1, 1) * truth.forward(0.7))[..., None]
    return jax.jit(jax.value_and_grad(lambda table: (joint * token_losses(case.process, truth, table, 0.7)).sum()))


@every_case
def test_plain_and_denoising_forms_differ_by_a_constant(case):
    truth = case.truth()
    weights, ratio = (TABLE.ravel() @ truth.forward(0.7))[:, None, None] * truth.jumps, truth.score(0.7)
    gaps = []
    for log_score in np.random.default_rng(0).normal(size=(2, *ratio.shape)):
        with jax.enable_x64():
            value, gradient = jax.device_get(denoising_form(case)(log_score))
        close(gradient, weights * (np.exp(log_score) - ratio), 1e-10)
        gaps.append(value - (weights * oracles.ell(np.exp(log_score), ratio)).sum())
    close(*gaps, 1e-10)


@every_case
def test_a_trained_table_converges_to_the_true_ratios(case):
    truth = case.truth()

    def loss(flat):
        value, gradient = jax.device_get(denoising_form(case)(flat.reshape(truth.jumps.shape)))
        return value, gradient.ravel()

    with jax.enable_x64():
        found = optimize.minimize(loss, np.zeros(truth.jumps.size), jac=True, method="L-BFGS-B", tol=1e-13).x
    used = truth.jumps > 0
    close(np.exp(found)[used.ravel()], truth.score(0.7)[used], 1e-4)


@every_case
def test_prior_term_is_the_divergence_from_the_base(case):
    prior = jax.jit(lambda noise: case.process.prior_divergence(jnp.arange(VOCAB), noise))
    for noise in NOISES:
        kernel, base = oracles.kernel(case.rates, noise), oracles.base(case.rates, VOCAB, noise)
        close(prior(noise), special.rel_entr(kernel.T[:VOCAB], base).sum(-1), 1e-6)


@functools.cache
def sized(kind, n):
    """A process on n tokens: its rates, and its kernel, posterior and loss as a function of two noise levels."""
    rng = np.random.default_rng(n)
    weights, jumps = rng.uniform(0.1, 1, n), rng.uniform(0.1, 1, (n, n))
    process, rates = {
        "absorb": lambda: (Absorb(n), oracles.resampling([0] * n + [1])),
        "uniform": lambda: (Uniform(n), oracles.resampling([1] * n)),
        "toward": lambda: (Toward(weights), oracles.resampling(weights)),
        "matrix": lambda: (RateMatrix(jumps - np.diag(jumps.sum(0))), jumps - np.diag(jumps.sum(0))),
    }[kind]()

    @jax.jit
    def forms(log_score, s, t):
        x, z = map(jnp.array, pairs(n, len(rates)))
        return process.transition(x, t)[:, 0], process.posterior(x, z, s, t), process.score_entropy(log_score, x, z, t)

    return rates, forms


@pytest.mark.parametrize("kind", ["absorb", "uniform", "toward", "matrix"])
@seeded(40)
@given(n=st.sampled_from([1, 2, 7]), t=st.floats(1e-4, 20), share=st.floats(0, 0.95), seed=st.integers(0, 99))
@example(n=1, t=0.5, share=0.0, seed=0)
def test_any_vocabulary_and_times(kind, n, t, share, seed):
    rates, forms = sized(kind, n)
    states = len(rates)
    log_score = np.random.default_rng(seed).normal(size=(n, states, states))
    transition, posterior, loss = jax.device_get(forms(log_score, share * t, t))
    columns = oracles.kernel(rates, t).T[:n]
    close(transition, columns)
    close(posterior, oracles.posterior(rates, share * t, t)[:n])
    terms = oracles.ell(np.exp(log_score), oracles.divide(columns[:, None], columns[..., None]))
    expected = (rates * (1 - np.eye(states)) * terms).sum(-1)
    close(loss[columns > 0], expected[columns > 0], 1e-4)
