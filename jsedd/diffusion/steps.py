"""One reverse step from time t to s < t: the probabilities of each position's next state, before clipping."""

from collections.abc import Callable

import jax.numpy as jnp

from jsedd.diffusion.numerics import is_state, per_row
from jsedd.diffusion.outputs import Diffusion
from jsedd.diffusion.process import Ids, Rows
from jsedd.diffusion.schedules import Time

# (diffusion, the network's rows, z, t, s) -> probabilities
StepRule = Callable[[Diffusion, Rows, Ids, Time, Time], Rows]


def euler(diffusion: Diffusion, rows: Rows, z: Ids, t: Time, s: Time) -> Rows:
    """P(y) = δ(y, z) + (t − s) σ(t) Q(z, y) s(y), with the diagonal taking the rest."""
    here = is_state(z, diffusion.process.num_states)
    score = jnp.exp(diffusion.log_score(rows, z, diffusion.schedule.total_noise(t)))
    duration = per_row((jnp.asarray(t) - s) * diffusion.schedule.rate(t))
    jumps = jnp.where(here, 0, duration * diffusion.process.rates_into(z) * score)
    return jnp.where(here, 1 - jumps.sum(-1, keepdims=True), jumps)


def tweedie(diffusion: Diffusion, rows: Rows, z: Ids, t: Time, s: Time) -> Rows:
    """P(y) = [exp(−ΔQ) s](y) · exp(ΔQ)(z, y), with Δ = σ̄(t) − σ̄(s)."""
    if diffusion.denoises:
        return ancestral(diffusion, rows, z, t, s)  # The same step, without a subtraction.
    noise = diffusion.schedule.total_noise(t)
    delta = noise - diffusion.schedule.total_noise(s)
    return diffusion.process.rewind(diffusion.log_score(rows, z, noise), delta) * diffusion.process.likelihood(z, delta)


def ancestral(diffusion: Diffusion, rows: Rows, z: Ids, t: Time, s: Time) -> Rows:
    """The posterior q(z_s | z_t, x), with the denoiser in place of x."""
    noise = diffusion.schedule.total_noise(t)
    denoiser = jnp.exp(diffusion.log_denoiser(rows, z, noise))
    return diffusion.process.reverse_step(denoiser, z, diffusion.schedule.total_noise(s), noise)


def denoise(diffusion: Diffusion, rows: Rows, z: Ids, noise: Time) -> Rows:
    """Every sampler's last step: p(x | z), which leaves no mask."""
    process = diffusion.process
    denoiser = jnp.exp(diffusion.log_denoiser(rows, z, noise))
    return jnp.pad(denoiser, [(0, 0)] * z.ndim + [(0, process.num_states - process.vocab_size)])
