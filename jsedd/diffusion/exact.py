"""Exact answers for distributions small enough to enumerate: a test bench for losses, samplers and processes.

A distribution over sequences is a table with one axis a position: `table[x_1, …, x_L]`. Run under
`jax.enable_x64()` for more than float32's seven digits.
"""

import functools
import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from jsedd.diffusion.losses import T_MIN, UNIFORM_SHARE
from jsedd.diffusion.numerics import is_state, log
from jsedd.diffusion.outputs import Diffusion
from jsedd.diffusion.process import Process
from jsedd.diffusion.rows import Network
from jsedd.diffusion.samplers import FirstHitting, Sampler, Skipping, Stepping
from jsedd.diffusion.steps import denoise
from jsedd.errors import InputError

_MOST_SEQUENCES = 4096


def sequences(states: int, length: int) -> Int[Array, "sequences length"]:
    """Every sequence, in the order of a flattened table."""
    if states**length > _MOST_SEQUENCES:
        raise InputError(f"{states}^{length} sequences are too many to enumerate: stay within {_MOST_SEQUENCES}")
    return jnp.array(list(itertools.product(range(states), repeat=length)), jnp.int32)


def entropy(table: ArrayLike) -> float:
    """In nats a sequence."""
    return float(jax.scipy.special.entr(jnp.asarray(table)).sum())


def total_variation(table: ArrayLike, other: ArrayLike) -> float:
    return float(np.abs(np.asarray(table) - np.asarray(other)).sum() / 2)


def frequencies(tokens: Int[ArrayLike, "batch length"], vocab_size: int) -> np.ndarray:
    """The table of how often each sequence occurs among `tokens`."""
    tokens = np.asarray(tokens)
    table = np.zeros((vocab_size,) * tokens.shape[1])
    np.add.at(table, tuple(tokens.T), 1 / len(tokens))
    return table


def true_denoiser(process: Process, table: ArrayLike) -> Network:
    """The network whose rows are log p(x_i | z) for data drawn from `table`. Read it as a `Denoiser`."""
    table = jnp.asarray(table, float)
    if table.shape != (process.vocab_size,) * table.ndim or not table.ndim:
        raise InputError(f"the table has shape {table.shape}: give it one axis of {process.vocab_size} a position")
    x = sequences(process.vocab_size, table.ndim)

    def one_sequence(z: Array, noise: Array) -> Array:
        evidence = log(process.likelihood(z, noise))[jnp.arange(table.ndim)[None], x]
        posterior = jax.nn.softmax(log(table.ravel()) + evidence.sum(-1))
        return log(jnp.einsum("x,xiy->iy", posterior, jax.nn.one_hot(x, process.vocab_size), precision="highest"))

    return jax.vmap(one_sequence)


def true_scores(process: Process, table: ArrayLike) -> Network:
    """The network whose rows are the true log-scores for data drawn from `table`. Read it as a `Score`."""
    denoiser = true_denoiser(process, table)
    return lambda z, noise: process.log_score_from_denoiser(denoiser(z, noise), z, noise[:, None])


def sampler_law(sampler: Sampler, network: Network, prompt: Sequence[int | None], steps: int = 1) -> Array:
    """The table of the sampler's output. `prompt` holds a token, or None where the sampler fills one in.

    For first hitting, the network must ignore its time input, as the true denoiser does; `steps` plays no part.

    >>> from jsedd.diffusion import Absorb, Denoiser, LogLinear, make_sampler
    >>> sampler = make_sampler("ancestral", Diffusion(Absorb(2), LogLinear(), Denoiser()))
    >>> law = sampler_law(sampler, true_denoiser(Absorb(2), [[0.5, 0], [0, 0.5]]), [None, None], steps=1)
    >>> round(float(law[0, 1] + law[1, 0]), 4)  # One factorised step ignores the correlation.
    0.5
    """
    diffusion, process = sampler.diffusion, sampler.diffusion.process
    z = sequences(process.num_states, len(prompt))
    free = jnp.array([token is None for token in prompt])[None]
    given = jnp.array([token or 0 for token in prompt])[None]
    law = jnp.where(free, process.stationary()[z], z == given).prod(-1)
    movable = free & process.can_move(z)
    here = is_state(z, process.num_states)

    def as_drawn(step: Array) -> Array:
        step = jnp.maximum(step, 0)
        step = jnp.where(here, step, jax.vmap(jax.vmap(sampler.draw.sharpen))(jnp.where(here, 0, step)))
        return jnp.where(movable[..., None], step / step.sum(-1, keepdims=True), here)

    def last_step(noise: Array) -> Array:
        return as_drawn(denoise(diffusion, network(z, jnp.full(len(z), noise)), z, noise))

    if isinstance(sampler, Stepping | Skipping):

        def step(law: Array, left: Array) -> tuple[Array, None]:
            t, s = left / steps, (left - 1) / steps
            rows = network(z, jnp.full(len(z), diffusion.schedule.total_noise(t)))
            return _move_all(law, as_drawn(sampler.rule(diffusion, rows, z, t, s))), None

        law, _ = jax.lax.scan(step, law, jnp.arange(steps, 1, -1, dtype=float))
        law = _move_all(law, last_step(diffusion.schedule.total_noise(1 / steps)))
    elif isinstance(sampler, FirstHitting):
        choice = movable / jnp.maximum(movable.sum(-1, keepdims=True), 1)
        jumps = choice[..., None] * last_step(jnp.ones(()))
        for _ in prompt:
            law = law + _flow(law, jumps, z)
    else:
        raise InputError(
            f"{type(sampler).__name__} has no exact law here: use euler, tweedie, ancestral or first-hitting"
        )
    return _clean_part(law, process, len(prompt))


def model_law(diffusion: Diffusion, network: Network, length: int, steps: int = 2000) -> Array:
    """The table of p(x) that the continuous-time bound is for; its logarithm is the exact likelihood.

    The reverse chain is integrated from the base at t = 1 to T_MIN, in `steps` Runge–Kutta steps equal in log σ̄,
    and then takes the last denoising step. A discrete-time model's law is `sampler_law` of the ancestral sampler.
    """
    process = diffusion.process
    z = sequences(process.num_states, length)
    here = is_state(z, process.num_states)
    first, last = diffusion.schedule.total_noise(1.0), diffusion.schedule.total_noise(T_MIN)

    def change(law: Array, log_noise: Array) -> Array:
        noise = jnp.exp(log_noise)
        score = jnp.exp(diffusion.log_score(network(z, jnp.full(len(z), noise)), z, noise))
        return _flow(law, jnp.where(here, 0, noise * process.rates_into(z) * score), z)

    width = jnp.log(first / last) / steps

    def runge_kutta(law: Array, log_noise: Array) -> tuple[Array, None]:
        a = change(law, log_noise)
        b = change(law + width / 2 * a, log_noise - width / 2)
        c = change(law + width / 2 * b, log_noise - width / 2)
        d = change(law + width * c, log_noise - width)
        return law + width / 6 * (a + 2 * b + 2 * c + d), None

    base = process.stationary()
    if process.masks:
        base = process.propagate(jnp.ones(process.num_states).at[-1].set(0) / process.vocab_size, first)
    law, _ = jax.lax.scan(runge_kutta, base[z].prod(-1), jnp.log(first) - width * jnp.arange(steps))
    denoiser = denoise(diffusion, network(z, jnp.full(len(z), last)), z, last)
    mixed = (1 - UNIFORM_SHARE) * denoiser + UNIFORM_SHARE / process.vocab_size
    return _clean_part(_move_all(law, jnp.where(process.can_move(z)[..., None], mixed, here)), process, length)


def _move_all(law: Float[Array, " sequences"], step: Float[Array, "sequences length states"]) -> Array:
    """The law after every position has moved independently."""
    kernel = jax.vmap(lambda rows: functools.reduce(jnp.kron, rows))(step)
    return jnp.matmul(law, kernel, precision="highest")


def _flow(law: Float[Array, " sequences"], jumps: Float[Array, "sequences length states"], z: Array) -> Array:
    """What flows into each sequence less what flows out, when one position at a time jumps."""
    _, length, states = jumps.shape
    place = (states ** jnp.arange(length - 1, -1, -1))[None, :, None]
    target = jnp.arange(len(z))[:, None, None] + (jnp.arange(states)[None, None] - z[..., None]) * place
    mass = law[:, None, None] * jumps
    return jnp.zeros_like(law).at[target].add(mass) - mass.sum((1, 2))


def _clean_part(law: Array, process: Process, length: int) -> Array:
    return law.reshape((process.num_states,) * length)[(slice(process.vocab_size),) * length]
