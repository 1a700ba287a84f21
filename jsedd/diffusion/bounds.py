"""The bound −log p(x) ≤ diffusion + reconstruction + prior, estimated together with its standard error."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jsedd.diffusion.draws import stratified
from jsedd.diffusion.losses import Objective, Scored, corrupt_batch, sequence_losses
from jsedd.diffusion.process import Ids
from jsedd.diffusion.rows import Network

# Levels are stratified over this many consecutive sequences. Groups are independent of each other, which gives the
# standard error many degrees of freedom on a large data set even when there are few draws.
GROUP = 16


class Bound(NamedTuple):
    """Nats a token. `stderr` is the Monte Carlo error of `total` on these very tokens."""

    diffusion: Float[Array, ""]
    reconstruction: Float[Array, ""]
    prior: Float[Array, ""]
    stderr: Float[Array, ""]

    @property
    def total(self) -> Float[Array, ""]:
        return self.diffusion + self.reconstruction + self.prior


def replicate(key: PRNGKeyArray, sequences: int) -> tuple[PRNGKeyArray, Float[Array, " sequences"]]:
    """A key and a noise level for every sequence: one independent draw of a term."""
    noise_key, level_key = jax.random.split(key)
    size = min(GROUP, sequences)
    levels = jax.vmap(lambda key: stratified(key, size))(jax.random.split(level_key, math.ceil(sequences / size)))
    return jax.random.split(noise_key, sequences), levels.ravel()[:sequences]


def summarize(losses: Mapping[str, Float[Array, "draws sequences"]], prior: Array, tokens: Array | float) -> Bound:
    """Average the replicates of each term's sequence losses.

    Draws within a replicate are stratified and so not independent: the variance is taken between replicates, group
    by group. One replicate has only the spread between sequences to go by, which overstates the error.
    """

    def variance(losses: Array) -> Array:
        draws, sequences = losses.shape
        if draws == 1:
            return sequences * losses.var(ddof=1)
        groups = jnp.pad(losses, [(0, 0), (0, -sequences % GROUP)]).reshape(draws, -1, GROUP).sum(-1)
        return groups.var(0, ddof=1).sum() / draws

    means = {name: term.mean(0).sum() / tokens for name, term in losses.items()}
    stderr = jnp.sqrt(sum(variance(term) for term in losses.values())) / tokens
    return Bound(means["diffusion"], means.get("reconstruction", jnp.zeros(())), prior / tokens, stderr)


def estimate_bound(
    key: PRNGKeyArray, objective: Objective, network: Network, x: Ids, draws: int = 8, scored: Scored | None = None
) -> Bound:
    """The bound on a batch of sequences `x`, for a model trained on `objective`, given the tokens not `scored`."""
    scored = jnp.ones(x.shape, bool) if scored is None else scored

    def term_losses(term: Objective, key: PRNGKeyArray) -> Array:
        def one_draw(key: PRNGKeyArray) -> Array:
            return sequence_losses(term, network, x, corrupt_batch(*replicate(key, len(x)), term, x, scored))

        return jax.lax.map(one_draw, jax.random.split(key, draws))

    terms = objective.bound_terms().items()
    losses = {name: term_losses(term, jax.random.fold_in(key, index)) for index, (name, term) in enumerate(terms)}
    return summarize(losses, jnp.where(scored, objective.prior_loss(x), 0).sum(), scored.sum())
