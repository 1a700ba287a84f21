"""The training state and the one step that serves a CPU and a pod. Noise follows from (seed, step, example)."""

import functools
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from jsedd import sharding
from jsedd.diffusion import corrupt_batch, stratified, total_loss
from jsedd.diffusion.draws import focused
from jsedd.errors import InputError
from jsedd.inference.blueprint import Blueprint
from jsedd.networks.functional import Network, Weights, check_heads
from jsedd.networks.specs import Placement, place
from jsedd.networks.transformer import Context
from jsedd.training.optimizers import descent_direction, learning_rate
from jsedd.training.settings import Settings


class Window(NamedTuple):
    """Sums over the steps since the last log. They are saved with the rest, so a resumed run logs the same means."""

    steps: Float[Array, ""]
    loss: Float[Array, ""]
    gradient_norm: Float[Array, ""]


class State(NamedTuple):
    step: Int[Array, ""]
    weights: Weights
    ema: Weights
    optimizer: optax.OptState
    window: Window


def make_placement(settings: Settings, devices: Sequence[Any] | None = None) -> Placement:
    mesh = sharding.make_mesh(**asdict(settings.mesh), devices=devices)
    size, parts = settings.train.batch_size, sharding.batch_shards(mesh) * settings.train.accumulate
    if size % parts:
        raise InputError(
            f"train.batch_size={size} cannot be split over {sharding.batch_shards(mesh)} device(s) and "
            f"train.accumulate={settings.train.accumulate}: use a multiple of {parts}, such as {size + -size % parts}"
        )
    if not settings.init_from:
        check_heads(settings.model.heads, settings.mesh.tensor)
    return place(mesh, **asdict(settings.runtime))


@dataclass(frozen=True, eq=False)
class Trainer:
    settings: Settings
    blueprint: Blueprint
    network: Network

    @property
    def mesh(self) -> Mesh:
        return self.network.placement.mesh

    @functools.cached_property
    def shapes(self) -> State:
        """The state in the abstract, with its shardings."""
        return sharding.with_shardings(jax.eval_shape(self._start, None), self.mesh)

    def start(self, weights: Weights | None = None) -> State:
        """A new state, made on the devices that will hold it."""
        return jax.jit(self._start, out_shardings=self._shardings)(weights)

    @functools.cached_property
    def step(self) -> Any:
        """(state, tokens) -> (state, the means to log). The state is donated."""
        return jax.jit(
            self._step,
            in_shardings=(self._shardings, sharding.by_batch(self.mesh)),
            out_shardings=(self._shardings, sharding.replicated(self.mesh)),
            donate_argnums=0,
        )

    def flops_per_token(self, length: int) -> float:
        """Of the matrix products that a step needs, forward and backward, leaving out any that remat repeats."""
        architecture = self.blueprint.architecture
        projected = 0.5 if self.blueprint.diffusion.process.masks and not architecture.causal else 1
        return 3 * (architecture.flops_per_token(length) + projected * 2 * architecture.width * self.network.states)

    @property
    def _shardings(self) -> State:
        return jax.tree.map(lambda leaf: leaf.sharding, self.shapes)

    def _start(self, weights: Weights | None) -> State:
        if weights is None:
            weights = self.network.init(jax.random.split(jax.random.key(self.settings.seed))[0])
        # A part that fine-tuning adds starts at zero, and so changes nothing at first.
        weights = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), self.network.shapes) | weights
        optimizer = descent_direction(self.settings.optimizer).init(weights)
        return State(jnp.int32(0), weights, weights, optimizer, Window(*jnp.zeros(3)))

    def _step(self, state: State, x: Int[Array, "batch length"]) -> tuple[State, dict[str, Array]]:
        settings = self.settings
        key = jax.random.fold_in(jax.random.split(jax.random.key(settings.seed))[1], state.step)
        loss, gradients = self._loss_and_gradients(key, state.weights, x)

        rate = learning_rate(settings.optimizer, settings.train.steps, state.step)
        direction, optimizer = descent_direction(settings.optimizer).update(gradients, state.optimizer, state.weights)
        weights = optax.tree.add_scale(state.weights, rate, direction)
        step = state.step + 1
        decay = jnp.minimum(settings.optimizer.ema_decay, (1 + step) / (10 + step))
        ema = optax.incremental_update(weights, state.ema, 1 - decay)

        is_fresh = state.step % settings.train.log_every == 0
        new = Window(jnp.ones(()), loss, optax.tree.norm(gradients))
        window = jax.tree.map(lambda old, new: jnp.where(is_fresh, 0, old) + new, state.window, new)
        means = {"loss": window.loss / window.steps, "gradient_norm": window.gradient_norm / window.steps}
        return State(step, weights, ema, optimizer, window), {**means, "learning_rate": rate}

    def _loss_and_gradients(self, key: PRNGKeyArray, weights: Weights, x: Array) -> tuple[Array, Weights]:
        """In nats a scored token. Noise is drawn for the whole batch first, so accumulating changes nothing."""
        objective, accumulate = self.blueprint.loss, self.settings.train.accumulate
        level_key, *others = jax.random.split(key, 4)
        noise_keys, given_keys, dropout_keys = (jax.random.split(key, len(x)) for key in others)
        probability = self.settings.diffusion.given_probability
        given = jax.vmap(lambda key: draw_given(key, x.shape[1], probability))(given_keys)
        given, x = given | (x < 0), jnp.maximum(x, ~x)  # A pair's prompt is stored as ~id.
        levels = focused(stratified(level_key, len(x)), self.settings.optimizer.focus)
        corrupted = corrupt_batch(noise_keys, levels, objective, x, ~given)
        count = jnp.maximum((~given).sum(), 1)

        def loss(weights: Weights, part: PyTree) -> Array:
            x, corrupted, given, keys = jax.tree.map(lambda leaf: sharding.constrain(leaf, self.mesh), part)
            network = self.network.bind(weights, Context(given=given, dropout_keys=keys))
            return total_loss(objective, network, x, corrupted) / count

        def evaluate(part: PyTree) -> tuple[Array, Weights]:
            value, gradients = jax.value_and_grad(loss)(weights, part)
            return value, jax.lax.with_sharding_constraint(gradients, self._shardings.weights)

        batch = (x, corrupted, given, dropout_keys)
        if accumulate == 1:
            return evaluate(batch)
        parts = jax.tree.map(lambda leaf: _interleave(leaf, sharding.batch_shards(self.mesh), accumulate), batch)
        zeros = optax.tree.zeros_like((jnp.zeros(()), weights))
        return jax.lax.scan(lambda total, part: (optax.tree.add(total, evaluate(part)), None), zeros, parts)[0]


def _interleave(batch: Array, shards: int, parts: int) -> Array:
    """[parts, batch / parts, …], where every part takes a piece of each device's own rows."""
    pieces = batch.reshape(shards, parts, -1, *batch.shape[1:]).swapaxes(0, 1)
    return pieces.reshape(parts, -1, *batch.shape[1:])


def draw_given(key: PRNGKeyArray, length: int, probability: float) -> Bool[Array, " length"]:
    """With the given probability, a prompt's positions: a scatter, a span, or all but a span. Otherwise none."""
    if not probability:
        return jnp.zeros(length, bool)
    choice_key, scatter_key = jax.random.split(key)
    prompted, kind, share, centre = jax.random.uniform(choice_key, (4,))
    # A span often runs over an end, which makes it a prefix or a suffix.
    span = jnp.abs((jnp.arange(length) + 0.5) / length - centre) < share / 2
    scatter = jax.random.uniform(scatter_key, (length,)) < share
    return (prompted < probability) & jnp.select([kind < 1 / 3, kind < 2 / 3], [scatter, span], ~span)
