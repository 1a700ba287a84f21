import jax
import numpy as np
import pytest

from jsedd.diffusion import Cosine, Geometric, LogLinear
from jsedd.errors import InputError
from tests.diffusion import oracles
from tests.diffusion.cases import SCHEDULES, run

TIMES = np.float32([0, 1e-5, 1e-3, 0.1, 1 / 3, 0.5, 0.9, 0.999, 1])
every_schedule = pytest.mark.parametrize("schedule", SCHEDULES, ids=lambda schedule: type(schedule).__name__)


@every_schedule
def test_total_noise_is_the_formula(schedule):
    np.testing.assert_allclose(run(schedule.total_noise, TIMES), SCHEDULES[schedule](TIMES.astype(float)), rtol=1e-5)


@every_schedule
def test_rate_is_the_derivative_of_total_noise(schedule):
    rate, gradient = run(jax.vmap(lambda t: (schedule.rate(t), jax.grad(schedule.total_noise)(t))), TIMES)
    expected = oracles.derivative(SCHEDULES[schedule], TIMES.astype(float))
    np.testing.assert_allclose(rate, expected, rtol=1e-5, atol=1e-9)
    np.testing.assert_allclose(gradient, expected, rtol=1e-4, atol=1e-9)


@pytest.mark.parametrize(
    ("make", "arguments"),
    [(LogLinear, [0]), (LogLinear, [np.nan]), (Cosine, [0.5]), (Geometric, [0, 1]), (Geometric, [2, 1])],
)
def test_impossible_settings_are_refused(make, arguments):
    with pytest.raises(InputError, match="try"):
        make(*arguments)
