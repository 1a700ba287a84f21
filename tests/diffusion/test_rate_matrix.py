import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jsedd.diffusion import RateMatrix
from jsedd.errors import InputError
from tests.diffusion import oracles
from tests.diffusion.cases import RATES, close, run


def test_a_stiff_matrix_with_a_noise_level_for_every_token():
    rng = np.random.default_rng(0)
    jumps = 10 ** rng.uniform(-3, 2, (20, 20))
    rates, noise = jumps - np.diag(jumps.sum(0)), np.geomspace(1e-5, 50, 20)
    expected = [oracles.kernel(rates, level)[:, x] for x, level in enumerate(noise)]
    np.testing.assert_allclose(run(RateMatrix(rates).transition, np.arange(20), noise), expected, rtol=2e-5)


def test_use_in_float32_does_not_cost_float64_its_digits():
    process = RateMatrix(RATES)
    single = jax.jit(process.rates_into)
    close(single(np.arange(3)), RATES)
    with jax.enable_x64():
        close(run(process.rates_into, np.arange(3)), RATES, 1e-15)


def test_the_kernel_obeys_the_forward_equation():
    slope = run(jax.jacfwd(lambda noise: RateMatrix(RATES).transition(jnp.arange(3), noise)), 0.8)
    close(slope.T, RATES @ oracles.kernel(RATES, 0.8))


@pytest.mark.parametrize(
    ("rates", "cause"),
    [
        ([[-1, 1], [1]], "not a table"),
        ([[-1, 1, 0], [1, -1, 0]], "shape"),
        ([], "shape"),
        ([[1, 1], [-1, -1]], "negative"),
        ([[-1, np.nan], [1, -1]], "non-finite"),
        (RATES.T, "column 0"),
        ([[-1, 0], [1, 0]], "no path from state 1 to state 0"),
    ],
)
def test_an_invalid_matrix_is_named(rates, cause):
    with pytest.raises(InputError, match=cause):
        RateMatrix(rates)
