import jax
import numpy as np
import pytest

from jsedd.diffusion import Denoiser, Diffusion, Score
from jsedd.errors import InputError
from tests.diffusion import oracles
from tests.diffusion.cases import ABSORB, CASES, TABLE, VOCAB, both_outputs, close, every_case, run


def read(diffusion, rows, z, noise):
    return diffusion.log_score(rows, z, noise), diffusion.log_denoiser(rows, z, noise)


@every_case
def test_denoisers_and_scores_convert_both_ways(case):
    truth = case.truth()
    used = (truth.jumps > 0) | truth.here
    to_score = jax.jit(Diffusion(case.process, case.schedule, Denoiser()).log_score)
    to_denoiser = jax.jit(Diffusion(case.process, case.schedule, Score()).log_denoiser)
    for noise in [1e-3, 0.3, 2.0]:
        score, denoiser = truth.score(noise), truth.denoiser(noise)
        log_score = np.asarray(to_score(np.log(np.maximum(denoiser, 1e-30)), truth.z, noise))
        close(log_score[used], np.log(score[used]))
        close(np.exp(to_denoiser(np.log(score), truth.z, noise)), denoiser)


@every_case
@both_outputs
def test_residual_rows_correct_the_answer_for_flat_data(case, denoises):
    guess = case.guess(denoises)
    used, movable = (guess.jumps > 0) | guess.here, guess.jumps.any(-1)
    log_score, log_denoiser = run(lambda *inputs: read(case.diffusion(denoises), *inputs), guess.rows(1), guess.z, 1.0)
    close(np.exp(log_score)[used], guess.score(1.0)[used])
    close(np.exp(log_denoiser)[movable], guess.denoiser(1.0)[movable])


def test_the_absorbing_score_is_the_odds_times_a_conditional_without_time():
    z = np.array([[VOCAB, 1]])
    rows = np.log(oracles.normalized(TABLE[:, 1]))[None, None].repeat(2, 1)
    log_score = jax.jit(Diffusion(ABSORB.process, ABSORB.schedule, Denoiser(timed=False)).log_score)
    for noise in [0.01, 1.0, 6.0]:
        close(np.exp(log_score(rows, z, noise))[0, 0], ABSORB.truth().score(noise)[4 * VOCAB + 1, 0])


@pytest.mark.parametrize("name", ["uniform", "toward", "matrix"])
def test_only_absorb_can_drop_the_time_or_be_normalised(name):
    case = CASES[name]
    with pytest.raises(InputError, match="time input"):
        Diffusion(case.process, case.schedule, Denoiser(timed=False))
    with pytest.raises(InputError, match="absorbing"):
        case.diffusion(denoises=False).normalized()
