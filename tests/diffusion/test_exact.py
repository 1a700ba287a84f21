import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jsedd.diffusion import Absorb, Denoiser, Diffusion, Draw, LogLinear, MaskingChain, exact, make_sampler
from jsedd.errors import InputError
from tests.diffusion import oracles
from tests.diffusion.cases import ABSORB, CASES, FREE, PROMPTED, TABLE, VOCAB, close, every_case, network, run

COPIES = np.eye(2) / 2


@every_case
def test_true_networks_give_the_ratios_and_the_posterior(case):
    truth = case.truth()
    networks = exact.true_scores, exact.true_denoiser
    rows = jax.jit(lambda z, noise: [make(case.process, TABLE)(z, jnp.full(len(z), noise)) for make in networks])
    used = (truth.jumps > 0) | truth.here
    for noise in [1e-4, 0.5, 20.0]:
        log_score, log_denoiser = jax.device_get(rows(truth.z, noise))
        close(log_score[used], np.log(truth.score(noise)[used]))
        close(np.exp(log_denoiser), truth.denoiser(noise))


@pytest.mark.parametrize(
    ("name", "denoises", "rule", "prompt", "steps"),
    [
        ("absorb", False, "euler", FREE, 4),
        ("absorb", True, "ancestral", PROMPTED, 3),
        ("uniform", False, "tweedie", FREE, 6),
        ("toward", True, "euler", [0, None], 1),
        ("matrix", True, "ancestral", FREE, 3),
    ],
)
def test_sampler_law_is_the_product_of_the_steps(name, denoises, rule, prompt, steps):
    guess, sampler = CASES[name].guess(denoises), make_sampler(rule, CASES[name].diffusion(denoises))
    law = run(lambda: exact.sampler_law(sampler, network(guess.weights), prompt, steps))
    close(law, guess.sampler_law(getattr(guess, rule), prompt, steps))


def law_of_copies(name, schedule, steps):
    sampler = make_sampler(name, Diffusion(Absorb(2), schedule, Denoiser()))
    return run(lambda: exact.sampler_law(sampler, exact.true_denoiser(Absorb(2), COPIES), FREE, steps))


def test_factorisation_error_is_one_over_twice_the_steps_and_zero_for_first_hitting():
    close(oracles.distance(law_of_copies("ancestral", LogLinear(), 16), COPIES), 1 / 32)
    close(law_of_copies("first-hitting", LogLinear(), 1), COPIES)


def test_ancestral_steps_on_a_chain_walk_its_grid():
    alphas = np.array([1, 0.9, 0.5, 0.15, 0])
    # Two tokens are drawn independently when one step reveals both.
    law = law_of_copies("ancestral", MaskingChain(alphas, 2), 4)
    close(law[0, 1] + law[1, 0], (np.diff(alphas) ** 2).sum() / 2)


def test_sampler_law_follows_the_draws_options():
    sampler = make_sampler("first-hitting", ABSORB.diffusion(True), Draw(temperature=0.5))
    law = run(lambda: exact.sampler_law(sampler, exact.true_denoiser(ABSORB.process, TABLE), PROMPTED))
    close(law, oracles.conditional(TABLE**2, PROMPTED))


@every_case
def test_model_law_integrates_the_reverse_chain(case):
    guess = case.guess(denoises=False)
    close(run(lambda: exact.model_law(case.diffusion(False), network(guess.weights), 2)), guess.law())


def test_float64_gives_more_digits():
    guess = ABSORB.guess(denoises=True)
    with jax.enable_x64():
        close(run(lambda: exact.model_law(ABSORB.diffusion(True), network(guess.weights), 2)), guess.law(), 1e-9)


def test_the_small_helpers():
    np.testing.assert_array_equal(exact.sequences(2, 2), [[0, 0], [0, 1], [1, 0], [1, 1]])
    assert exact.entropy(TABLE) == pytest.approx(stats.entropy(TABLE.ravel()))
    assert exact.entropy(COPIES) == pytest.approx(np.log(2))
    assert exact.total_variation(COPIES, np.full((2, 2), 0.25)) == 0.5
    close(exact.frequencies([[0, 1], [0, 1], [1, 1], [0, 0]], 2), [[0.25, 0.5], [0, 0.25]])


def test_what_cannot_be_enumerated_is_named():
    with pytest.raises(InputError, match="too many"):
        exact.sequences(10, 10)
    with pytest.raises(InputError, match="shape"):
        exact.true_denoiser(Absorb(VOCAB), COPIES)
    with pytest.raises(InputError, match="Confidence"):
        run(lambda: exact.sampler_law(make_sampler("confidence", ABSORB.diffusion(True)), None, FREE))
