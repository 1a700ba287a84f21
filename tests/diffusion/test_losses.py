"""Each objective's mean over its own draws, against the integral or the sum that it stands for."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jsedd.diffusion import (
    D3PM,
    ChainBound,
    CountedMasks,
    Denoiser,
    Diffusion,
    MaskingChain,
    ScoreEntropy,
    SquaredError,
    corrupt_batch,
    token_losses,
)
from jsedd.errors import InputError
from tests.diffusion import oracles
from tests.diffusion.cases import ABSORB, CASES, UNIFORM, UNLIKELY, VOCAB, both_outputs, every_case, network, run

DRAWS = 2**17
X, INDEX = np.array([1, 2]), 5


def assert_mean(objective, weights, expected, precision=0.03):
    """The mean loss of the sequence X is `expected`, within an error that is itself below `precision`."""

    def losses(key):
        x = jnp.tile(X, (DRAWS, 1))
        corrupted = corrupt_batch(key, (jnp.arange(DRAWS) + 0.5) / DRAWS, objective, x)
        return token_losses(objective, network(weights), x, corrupted).sum(-1)

    values = run(losses, jax.random.key(0)).astype(float)
    assert abs(values.mean() - expected) < 4 * stats.sem(values) < precision * expected


def test_squared_error_has_the_weights_of_score_entropy():
    case = CASES["toward"]
    guess, objective = case.guess(denoises=False), SquaredError(case.diffusion(denoises=False))

    def losses(x, z):
        corrupted = corrupt_batch(jax.random.key(0), jnp.full(len(z), 0.5), objective, x)._replace(z=z)
        return token_losses(objective, network(guess.weights), x, corrupted)

    t = oracles.T_MIN + (1 - oracles.T_MIN) / 2
    weight = (1 - oracles.T_MIN) * oracles.derivative(guess.total_noise, t)
    expected = weight * guess.token_losses(guess.total_noise(t), oracles.squared)[INDEX]
    np.testing.assert_allclose(run(losses, np.tile(X, (9, 1)), guess.z), expected, rtol=1e-4)


@both_outputs
def test_counting_masks_equals_the_integral_over_all_noise(denoises):
    guess = ABSORB.guess(denoises)
    assert_mean(CountedMasks(ABSORB.diffusion(denoises)), guess.weights, guess.integral(1e-6, 20)[INDEX], 0.01)


def test_counted_masks_are_uniform_in_number_with_a_beta_time():
    scored, objective = np.tile([True, False, True, True, False], (6000, 1)), CountedMasks(ABSORB.diffusion(True))
    levels = (np.arange(6000) + 0.5) / 6000
    corrupted = run(
        lambda key: corrupt_batch(key, levels, objective, jnp.ones((6000, 5), int), scored), jax.random.key(0)
    )
    masked = corrupted.z == VOCAB
    assert not masked[~scored].any()
    np.testing.assert_array_equal(masked.sum(1), np.repeat([1, 2, 3], 2000))
    np.testing.assert_allclose(corrupted.weight, masked * 3 / masked.sum(1, keepdims=True))
    assert oracles.fit(masked[:2000].argmax(1)[:, None], scored[0] / 3) > UNLIKELY
    for k, noise in enumerate(corrupted.noise[:, 0].reshape(3, -1), 1):
        assert stats.kstest(-np.expm1(-noise), stats.beta(k, 3 - k + 1).cdf).pvalue > UNLIKELY


def chain_bound(guess, alphas):
    """Σ_t c_t · E Σ_masked −log p(x_i | z_t), for every x."""
    noises = -np.log(np.maximum(alphas[1:], 1e-12))
    reveal = -np.diff(alphas) / (1 - alphas[1:])
    return sum(c * guess.cross_entropy(guess.denoiser(noise), noise) for c, noise in zip(reveal, noises, strict=True))


@pytest.mark.parametrize("alphas", [[1, 0], [1, 0.9, 0.5, 0.15, 0]], ids=str)
def test_the_chain_objective_is_the_n_step_bound(alphas):
    guess, diffusion = ABSORB.guess(True), Diffusion(ABSORB.process, MaskingChain(alphas, VOCAB), Denoiser())
    expected = chain_bound(guess, np.array(alphas, float))[INDEX]
    if len(alphas) == 2:  # One step masks everything, so nothing is random.
        objective, x = ChainBound(diffusion), X[None]
        loss = run(
            lambda key: token_losses(
                objective, network(guess.weights), x, corrupt_batch(key, jnp.ones(1), objective, x)
            ),
            jax.random.key(0),
        )
        assert loss.sum() == pytest.approx(expected, rel=1e-5)
    else:
        assert_mean(ChainBound(diffusion), guess.weights, expected)


def test_a_long_chain_has_the_bound_of_score_entropy():
    guess = ABSORB.guess(denoises=True)
    diffusion = Diffusion(ABSORB.process, MaskingChain(np.linspace(1, 0, 1001), VOCAB), Denoiser())
    assert_mean(ChainBound(diffusion), guess.weights, guess.integral(1e-6, 20)[INDEX], 0.04)


@every_case
def test_d3pm_sums_the_steps_and_adds_the_mean_cross_entropy(case):
    guess = case.guess(denoises=True)
    noises = guess.total_noise(np.arange(1, 6) / 5)
    cross_entropy = np.mean([guess.cross_entropy(guess.denoiser(noise), noise) for noise in noises], 0)
    expected = guess.step_divergences(5).sum(0) + 0.5 * cross_entropy
    assert_mean(D3PM(case.diffusion(denoises=True), steps=5, cross_entropy=0.5), guess.weights, expected[INDEX])


@pytest.mark.parametrize("objective", [ScoreEntropy(UNIFORM.diffusion(False)), CountedMasks(ABSORB.diffusion(True))])
def test_unscored_positions_stay_clean_and_cost_nothing(objective):
    x, scored = np.tile(X, (64, 1)), np.random.default_rng(0).random((64, 2)) < 0.5

    def losses(key):
        corrupted = corrupt_batch(key, jnp.ones(64), objective, x, scored)
        rows = jnp.zeros((64, 2, objective.diffusion.process.num_states)).at[..., 0].set(1).at[..., 1].set(2)
        return corrupted.z, token_losses(objective, lambda *_: rows, x, corrupted)

    z, loss = run(losses, jax.random.key(0))
    assert (z == x)[~scored].all()
    assert (z != x)[scored].any()
    np.testing.assert_array_equal(loss != 0, scored)


def test_with_a_key_a_sequence_noise_does_not_depend_on_the_batch():
    objective, x, levels = ScoreEntropy(ABSORB.diffusion(False)), np.ones((4, 64), int), np.full(4, 0.5)

    def both(key):
        keys = jax.random.split(key, 4)
        return corrupt_batch(keys, levels, objective, x).z, corrupt_batch(keys[2:], levels[2:], objective, x[2:]).z

    whole, part = run(both, jax.random.key(0))
    np.testing.assert_array_equal(whole[2:], part)
    assert (whole[0] != whole[1]).any()


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: CountedMasks(UNIFORM.diffusion(True)), "absorbing"),
        (lambda: ChainBound(ABSORB.diffusion(False)), "denoiser"),
        (lambda: ChainBound(ABSORB.diffusion(True)), "grid"),
        (lambda: ChainBound(Diffusion(ABSORB.process, MaskingChain([1, 0], 7), Denoiser())), "vocab_size"),
        (lambda: D3PM(UNIFORM.diffusion(False)), "denoiser"),
        (lambda: D3PM(UNIFORM.diffusion(True), steps=0), "at least one step"),
    ],
)
def test_an_objective_refuses_a_model_it_cannot_train(make, cause):
    with pytest.raises(InputError, match=cause):
        make()
