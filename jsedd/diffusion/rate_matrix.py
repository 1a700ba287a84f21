"""A forward process given by any rate matrix, for small alphabets such as DNA's or proteins'."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jsedd.diffusion.numerics import per_row
from jsedd.diffusion.process import Ids, Noise, Process, Rows
from jsedd.errors import InputError

_MAX_STATES = 512
_TAYLOR_TERMS = 12
_FORWARD_DIGITS = 24
# Running backward amplifies by up to exp(ticks / 2); past 2^6 ticks, float32 holds nothing but rounding error.
_BACKWARD_DIGITS = 6


@dataclass(frozen=True, eq=False)
class RateMatrix(Process):
    """`rates[y][x]` is the rate from x to y. Columns sum to zero, and every state must be able to reach every other.

    >>> RateMatrix([[-1.0, 3.0], [1.0, -3.0]]).stationary().tolist()
    [0.75, 0.25]
    """

    rates: Float[ArrayLike, "states states"]

    def __post_init__(self) -> None:
        object.__setattr__(self, "rates", _checked(self.rates))
        object.__setattr__(self, "vocab_size", len(self._matrix))

    @property
    def _matrix(self) -> np.ndarray:
        return np.asarray(self.rates)

    def stationary(self) -> Float[Array, " states"]:
        balance = np.vstack([self._matrix[:-1], np.ones(self.vocab_size)])
        return jnp.asarray(np.linalg.solve(balance, np.eye(self.vocab_size)[-1]))

    def rates_into(self, z: Ids) -> Rows:
        return jnp.asarray(self.rates, float)[z]

    def propagate(self, rows: Rows, noise: Noise) -> Rows:
        return _times_exponential(rows, self._matrix.T, noise, _FORWARD_DIGITS)

    def likelihood(self, z: Ids, noise: Noise) -> Rows:
        return _times_exponential(jax.nn.one_hot(z, self.vocab_size), self._matrix, noise, _FORWARD_DIGITS)

    def rewind(self, log_score: Rows, noise: Noise) -> Rows:
        return _times_exponential(jnp.exp(log_score), -self._matrix.T, noise, _BACKWARD_DIGITS)


def _times_exponential(rows: Rows, matrix: np.ndarray, noise: Noise, digits: int) -> Rows:
    """rows · exp(noise · matrix), where every row may have a noise of its own.

    The noise is counted in short ticks. Each binary digit of the count applies a power that was computed once in
    float64, and a Taylor series does the rest of a tick. So no row needs a matrix exponential to itself.
    """
    tick = 1 / (4 * max(np.abs(np.diag(matrix)).max(), 1e-30))
    one_tick = term = np.eye(len(matrix))
    for order in range(1, 2 * _TAYLOR_TERMS):
        term = term @ matrix * tick / order
        one_tick = one_tick + term
    powers = [one_tick]
    while len(powers) < digits:
        powers.append(powers[-1] @ powers[-1])

    ticks = jnp.minimum(per_row(noise) / tick, 2**digits - 1)
    whole = jnp.floor(ticks).astype(jnp.int32)

    def horner(result: Rows, order: Array) -> tuple[Rows, None]:
        return rows + jnp.matmul(result, matrix * tick, precision="highest") * (ticks - whole) / order, None

    def apply_digit(result: Rows, step: tuple[Array, Array]) -> tuple[Rows, None]:
        digit, power = step
        return jnp.where((whole >> digit) & 1, jnp.matmul(result, power, precision="highest"), result), None

    rows = rows.astype(float)
    result, _ = jax.lax.scan(horner, rows, jnp.arange(_TAYLOR_TERMS, 0, -1))
    return jax.lax.scan(apply_digit, result, (jnp.arange(digits), jnp.asarray(np.stack(powers))))[0]


def _checked(rates: ArrayLike) -> np.ndarray:
    try:
        matrix = np.array(rates, np.float64)
    except (TypeError, ValueError):
        raise InputError("the rate matrix is not a table of numbers: give rows of equal length") from None
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not 0 < len(matrix) <= _MAX_STATES:
        raise InputError(f"the rate matrix has shape {matrix.shape}: make it square, with at most {_MAX_STATES} rows")
    jumps = matrix - np.diag(np.diag(matrix))
    if not np.isfinite(matrix).all() or (jumps < 0).any():
        raise InputError("the rate matrix has a negative or non-finite rate: only its diagonal may be negative")
    unbalanced = np.flatnonzero(np.abs(matrix.sum(0)) > 1e-5 * jumps.sum(0))
    if unbalanced.size:
        raise InputError(
            f"column {unbalanced[0]} of the rate matrix does not sum to zero: entry [y][x] is the rate from x to y, "
            "and the diagonal holds minus the rest of its column"
        )
    reachable = (jumps > 0) | np.eye(len(matrix), dtype=bool)
    for _ in range(len(matrix).bit_length()):
        reachable = reachable @ reachable
    if not reachable.all():
        target, origin = np.argwhere(~reachable)[0]
        raise InputError(f"the rate matrix has no path from state {origin} to state {target}: add a small rate")
    return jumps - np.diag(jumps.sum(0))
