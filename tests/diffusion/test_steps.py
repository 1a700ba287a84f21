import functools
from dataclasses import replace

import jax
import numpy as np
import pytest

from jsedd.diffusion import Diffusion, Geometric, ancestral, euler, exact, tweedie
from tests.diffusion import oracles
from tests.diffusion.cases import (
    ABSORB,
    CASES,
    FREE,
    PROMPTED,
    TABLE,
    UNIFORM,
    VOCAB,
    both_outputs,
    close,
    every_case,
    run,
)

RULES = {"euler": euler, "tweedie": tweedie, "ancestral": ancestral}
every_rule = pytest.mark.parametrize("name", RULES)


@every_case
@both_outputs
def test_steps_follow_their_formulas(case, denoises):
    guess, diffusion = case.guess(denoises), case.diffusion(denoises)
    steps = jax.jit(lambda *inputs: {name: rule(diffusion, *inputs) for name, rule in RULES.items()})
    movable = guess.jumps.any(-1)
    for t, s in [(0.8, 0.5), (0.3, 0.29)]:
        for name, step in jax.device_get(steps(guess.rows(guess.total_noise(t)), guess.z, t, s)).items():
            close(step[movable], getattr(guess, name)(t, s)[movable], 5e-5)


@functools.cache
def with_true_scores(case, name):
    """(t, s) -> jsedd's step for every z, given the oracle's scores."""
    truth, step = case.truth(), jax.jit(functools.partial(RULES[name], Diffusion(case.process, case.schedule)))
    return functools.cache(lambda t, s: np.asarray(step(np.log(truth.score(truth.total_noise(t))), truth.z, t, s)))


@every_case
def test_tweedie_gives_the_exact_marginals_of_the_reverse_step(case):
    truth = case.truth()
    noise_s, noise_t = truth.total_noise(0.4), truth.total_noise(0.7)
    joint = oracles.power(oracles.kernel(case.rates, noise_t - noise_s), 2) * (TABLE.ravel() @ truth.forward(noise_s))
    close(with_true_scores(case, "tweedie")(0.7, 0.4), np.einsum("ts,siy->tiy", oracles.normalized(joint), truth.here))


def test_for_an_absorbing_denoiser_the_three_rules_are_one():
    expected = ABSORB.truth().ancestral(0.7, 0.4)
    for name in RULES:
        close(with_true_scores(ABSORB, name)(0.7, 0.4), expected)


def errors(case, name, prompt, counts):
    laws = (case.truth().sampler_law(with_true_scores(case, name), prompt, steps) for steps in counts)
    return [oracles.distance(law, oracles.conditional(TABLE, prompt)) for law in laws]


@every_case
@every_rule
def test_total_variation_falls_to_zero_at_first_order(case, name):
    coarse, medium, fine = errors(case, name, FREE, [8, 64, 256])
    assert coarse > medium > fine
    assert medium / fine == pytest.approx(4, rel=0.2)
    assert fine < 0.01


@every_rule
def test_clamping_gives_the_conditional_for_absorb(name):
    table = np.random.default_rng(0).dirichlet(np.full(8, 0.4)).reshape(2, 2, 2)
    case = replace(ABSORB, process=replace(ABSORB.process, vocab_size=2), rates=oracles.resampling([0, 0, 1]))
    truth, prompt = case.truth(table), [None, 1, None]
    step = jax.jit(functools.partial(RULES[name], Diffusion(case.process, case.schedule)))

    def error(steps):
        def rule(t, s):
            return step(np.log(truth.score(truth.total_noise(t))), truth.z, t, s)

        return oracles.distance(truth.sampler_law(rule, prompt, steps), oracles.conditional(table, prompt))

    assert error(1) > 0.01
    assert error(1) / error(64) == pytest.approx(64, rel=0.01)


def test_clamping_does_not_give_the_conditional_for_uniform():
    assert min(errors(UNIFORM, "tweedie", PROMPTED, [64, 256])) > 0.1


@pytest.mark.parametrize("name", ["uniform", "toward", "matrix"])
def test_long_tweedie_steps_stay_distributions(name):
    case, rng = replace(CASES[name], schedule=Geometric()), np.random.default_rng(0)
    truth, step = case.truth(), jax.jit(functools.partial(tweedie, Diffusion(case.process, case.schedule)))
    # True scores as a float32 network can give them: right, but for their last digit.
    log_score = np.log(truth.score(20.0)) * (1 + rng.normal(0, 1e-7, (500, *truth.here.shape)))
    z = np.broadcast_to(truth.z, log_score.shape[:-1])
    for steps in range(2, 9):
        rows = np.asarray(step(log_score, z, 1.0, 1 - 1 / steps))
        assert np.isfinite(rows).all()
        assert (np.maximum(rows, 0).sum(-1) > 0.9).all()


def test_uniform_tweedie_is_right_in_float32_at_few_steps():
    truth, diffusion = UNIFORM.truth(), Diffusion(UNIFORM.process, Geometric())
    t, s = np.array([(left / steps, (left - 1) / steps) for steps in [4, 5, 6] for left in range(2, steps + 1)]).T

    def step(t, s):
        z = jax.numpy.asarray(truth.z)
        rows = exact.true_scores(diffusion.process, TABLE)(z, jax.numpy.full(VOCAB**2, Geometric().total_noise(t)))
        return tweedie(diffusion, rows, z, t, s)

    close(run(jax.vmap(step), t, s), [truth.ancestral(*times) for times in zip(t, s, strict=True)], 1e-4)
