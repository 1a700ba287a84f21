"""Sampling as one compiled loop. A sampler says how to start it and how to advance it by one network call.

The prompt and the number of steps are arrays, so new ones need no new compilation.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from jsedd.diffusion.draws import FAILED, Draw, row_keys
from jsedd.diffusion.kernels import Absorb
from jsedd.diffusion.numerics import entry, is_known
from jsedd.diffusion.outputs import Denoiser, Diffusion
from jsedd.diffusion.process import Ids, Rows
from jsedd.diffusion.rows import Factored, Network, factored, map_rows
from jsedd.diffusion.steps import StepRule, ancestral, denoise, euler, tweedie
from jsedd.errors import InputError, NonFiniteError, choose

Tokens = Int[Array, "batch length"]
Free = Bool[Array, "batch length"]
Steps = Int[ArrayLike, ""]

# A step reveals few positions. Below this many rows, reading the output layer's weights is the whole cost.
_REVEALED_ROWS = 32


class State(NamedTuple):
    keys: PRNGKeyArray  # One a sequence.
    tokens: Tokens
    pending: Free  # Positions that may still change.
    steps: Int[Array, ""]
    network_calls: Int[Array, ""]
    # For `Revealing` samplers: the turn in which each position is revealed, and the noise level then.
    turn: Int[Array, "batch length"]
    noise: Float[Array, "batch length"]


@dataclass(frozen=True)
class Sampler(ABC):
    diffusion: Diffusion
    draw: Draw
    takes_steps: ClassVar[bool] = True

    def start(self, key: PRNGKeyArray, prompt: Tokens, free: Free, steps: Steps) -> State:
        """Noise at the `free` positions, and the prompt everywhere else."""
        keys = jax.vmap(jax.random.split)(row_keys(key, len(prompt)))
        noise = jax.vmap(lambda key: self.diffusion.process.draw_stationary(key, prompt.shape[1:]))(keys[:, 0])
        tokens = jnp.where(free, noise, prompt).astype(jnp.int32)
        zero = jnp.int32(0)
        return State(keys[:, 1], tokens, free, jnp.int32(steps), zero, jnp.zeros_like(tokens), jnp.zeros(tokens.shape))

    @abstractmethod
    def advance(self, network: Network, state: State) -> State:
        """Call the network once."""

    def finish(self, network: Network, state: State) -> State:
        return jax.lax.while_loop(lambda state: state.pending.any(), lambda state: self.advance(network, state), state)

    def _position_keys(self, state: State, turn: Int[Array, " batch"]) -> PRNGKeyArray:
        length = state.tokens.shape[1]
        return jax.vmap(lambda key, turn: jax.random.split(jax.random.fold_in(key, turn), length))(state.keys, turn)


@dataclass(frozen=True)
class Stepping(Sampler):
    """Equal steps of time from 1 to 0, all positions at once. The last one is a denoising step."""

    rule: StepRule

    def advance(self, network: Network, state: State) -> State:
        network, diffusion = factored(network), self.diffusion
        left = state.steps - state.network_calls
        t, s = left / state.steps, (left - 1) / state.steps
        noise = diffusion.schedule.total_noise(t)

        def read(rows: Rows, extras: tuple[PRNGKeyArray, Ids]) -> Ids:
            keys, z = extras
            last, earlier = (lambda: denoise(diffusion, rows, z, noise)), (lambda: self.rule(diffusion, rows, z, t, s))
            return jax.vmap(self.draw)(keys, jax.lax.cond(left == 1, last, earlier), z)

        batch = len(state.tokens)
        features = network.trunk(state.tokens, jnp.full(batch, noise))
        keys = self._position_keys(state, jnp.full(batch, left))
        drawn = map_rows(read, network, features, (keys, state.tokens), state.pending)
        tokens = jnp.where(state.pending, drawn, state.tokens)
        pending = state.pending & diffusion.process.can_move(tokens) & (tokens != FAILED) & (left > 1)
        return state._replace(tokens=tokens, pending=pending, network_calls=state.network_calls + 1)


@dataclass(frozen=True)
class Revealing(Sampler):
    """For an absorbing denoiser, when a position is revealed does not depend on the network, so it is drawn first.

    Each position is then projected onto the vocabulary once, and each sequence skips its empty steps.
    """

    @abstractmethod
    def plan(self, uniform: Float[Array, "batch length"], free: Free, steps: Array) -> tuple[Array, Array]:
        """Each position's turn, and the noise level at that turn, from one uniform number a position."""

    def start(self, key: PRNGKeyArray, prompt: Tokens, free: Free, steps: Steps) -> State:
        state = super().start(key, prompt, free, steps)
        keys = jax.vmap(jax.random.split)(state.keys)
        uniform = jax.vmap(lambda key: jax.random.uniform(key, prompt.shape[1:]))(keys[:, 0])
        turn, noise = self.plan(uniform, free, state.steps)
        return state._replace(keys=keys[:, 1], turn=turn.astype(jnp.int32), noise=noise)

    def advance(self, network: Network, state: State) -> State:
        network = factored(network)
        first = jnp.argmin(jnp.where(state.pending, state.turn, jnp.iinfo(jnp.int32).max), 1, keepdims=True)
        turn, noise = (jnp.take_along_axis(values, first, 1) for values in (state.turn, state.noise))
        features = network.trunk(state.tokens, noise[:, 0])
        extras = (self._position_keys(state, turn[:, 0]), state.tokens, jnp.broadcast_to(noise, state.tokens.shape))
        return self._reveal(network, features, extras, state, state.pending & (state.turn == turn))

    def _reveal(self, network: Factored, features: Array, extras: tuple, state: State, due: Free) -> State:
        rows = min(_REVEALED_ROWS, max(4, due.size // network.shards // 32))
        drawn, _ = map_rows(self._read, network, features, extras, due, rows)
        return _revealed(state, drawn, due)

    def _read(self, rows: Rows, extras: tuple) -> tuple[Ids, Array]:
        """A token for each row, and its probability."""
        keys, z, noise = extras
        probabilities = denoise(self.diffusion, rows, z, noise)
        drawn = jax.vmap(self.draw)(keys, probabilities, z)
        return drawn, entry(probabilities, drawn)


def _revealed(state: State, drawn: Tokens, due: Free) -> State:
    tokens = jnp.where(due, drawn, state.tokens)
    return state._replace(tokens=tokens, pending=state.pending & ~due, network_calls=state.network_calls + 1)


@dataclass(frozen=True)
class Skipping(Revealing):
    """The law of `Stepping` with the same rule, for an absorbing denoiser."""

    rule: StepRule

    def plan(self, uniform: Float[Array, "batch length"], free: Free, steps: Array) -> tuple[Array, Array]:
        # The rule itself gives the chance of staying masked, when asked about a vocabulary of one token.
        lone = Diffusion(Absorb(1), self.diffusion.schedule, Denoiser())

        def pass_step(step: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            still_masked, turn = carry
            left = steps - step
            reveal, stay = jnp.maximum(self.rule(lone, jnp.zeros(1), jnp.int32(1), left / steps, (left - 1) / steps), 0)
            still_masked *= stay / (reveal + stay)
            return still_masked, turn + (uniform < still_masked)

        _, turn = jax.lax.fori_loop(0, steps - 1, pass_step, (jnp.ones(()), jnp.zeros(uniform.shape, jnp.int32)))
        return turn, self.diffusion.schedule.total_noise((steps - turn) / steps)


@dataclass(frozen=True)
class FirstHitting(Revealing):
    """One position at a time, in random order, each at its exactly drawn time. It has no factorisation error."""

    takes_steps: ClassVar[bool] = False

    def plan(self, uniform: Float[Array, "batch length"], free: Free, steps: Array) -> tuple[Array, Array]:
        # Going backward, a position is revealed when α passes its uniform number.
        return _ranks(uniform), _within_schedule(self.diffusion, -jnp.log(uniform))


@dataclass(frozen=True)
class Confidence(Revealing):
    """A heuristic: propose a token everywhere and keep the likeliest proposals. It does not sample the model."""

    def plan(self, uniform: Float[Array, "batch length"], free: Free, steps: Array) -> tuple[Array, Array]:
        # Only how many positions share a turn matters; `_reveal` decides which.
        count = jnp.maximum(free.sum(1, keepdims=True), 1)
        turns = jnp.minimum(steps, count)
        turn = _ranks(jnp.where(free, uniform, 2)) * turns // count
        return turn, _within_schedule(self.diffusion, -jnp.log(turn / turns))

    def _reveal(self, network: Factored, features: Array, extras: tuple, state: State, due: Free) -> State:
        drawn, confidence = map_rows(self._read, network, features, extras, state.pending)
        by_confidence = _ranks(jnp.where(state.pending, -jnp.nan_to_num(confidence), jnp.inf))
        by_turn = jnp.argsort(jnp.where(state.pending, state.turn, jnp.iinfo(jnp.int32).max), 1)
        source = jnp.take_along_axis(by_turn, by_confidence, 1)
        turn, noise, due = (jnp.take_along_axis(values, source, 1) for values in (state.turn, state.noise, due))
        return _revealed(state._replace(turn=turn, noise=noise), drawn, due)


@dataclass(frozen=True)
class LeftToRight(Sampler):
    """For a causal network. `advance` reads the whole sequence anew; a caller with a KV cache uses `write`."""

    takes_steps: ClassVar[bool] = False

    def advance(self, network: Network, state: State) -> State:
        network = factored(network)
        features = network.trunk(state.tokens, jnp.zeros(len(state.tokens)))
        return self.write(state, network.head(network.weights, features[:, self.position(state)]))

    def position(self, state: State) -> Int[Array, ""]:
        return jnp.argmax(state.pending.any(0)).astype(jnp.int32)

    def write(self, state: State, rows: Float[Array, "batch states"]) -> State:
        """Draw the tokens at `position`, given the network's rows there."""
        position = self.position(state)
        masks = jnp.full(len(rows), self.diffusion.process.vocab_size)
        keys = jax.vmap(jax.random.fold_in, (0, None))(state.keys, position)
        drawn = jax.vmap(self.draw)(keys, denoise(self.diffusion, rows, masks, jnp.ones(())), masks)
        here = jnp.arange(state.tokens.shape[1])[None] == position
        return _revealed(state, drawn[:, None], state.pending & here)


def _ranks(values: Float[Array, "batch length"]) -> Int[Array, "batch length"]:
    return jnp.argsort(jnp.argsort(values, 1), 1)


def _within_schedule(diffusion: Diffusion, noise: Array) -> Array:
    return jnp.minimum(noise, diffusion.schedule.total_noise(1.0))


SAMPLERS: dict[str, StepRule | type[Revealing]] = {
    "euler": euler,
    "tweedie": tweedie,
    "ancestral": ancestral,
    "first-hitting": FirstHitting,
    "confidence": Confidence,
}


def make_sampler(name: str, diffusion: Diffusion, draw: Draw = Draw()) -> Sampler:  # noqa: B008
    """The fastest loop that has the named sampler's law. All but Euler and Tweedie read scores normalised."""
    method = choose(SAMPLERS, name, "sampler")
    if isinstance(method, type):
        if not diffusion.process.masks:
            raise InputError(f"the {name} sampler unmasks, so it needs an absorbing model: use tweedie or euler")
        return method(diffusion.normalized(), draw)
    # The Gumbel's fault lies in its race against the mask at every step, so it needs the plain loop.
    if diffusion.process.masks and (diffusion.denoises or method is ancestral) and not draw.gumbel32:
        return Skipping(diffusion.normalized(), draw, method)
    return Stepping(diffusion, draw, method)


def sample(key: PRNGKeyArray, sampler: Sampler, network: Network, prompt: Tokens, free: Free, steps: Steps) -> Tokens:
    """Fill the `free` positions of `prompt`. `key` may be one key a sequence.

    A network output that is not finite raises `NonFiniteError`; under `jit`, that position is −1.
    """
    if is_known(steps) and np.asarray(steps) < 1:
        raise InputError(f"sampling takes at least one step, not {steps}")
    tokens = sampler.finish(network, sampler.start(key, jnp.asarray(prompt), jnp.asarray(free), steps)).tokens
    if is_known(tokens):
        check_finite(tokens)
    return tokens


def check_finite(tokens: ArrayLike) -> None:
    if (tokens == FAILED).any():  # type: ignore[union-attr]
        raise NonFiniteError("the network's output is not finite, so nothing can be drawn: try an earlier checkpoint")
