"""The update rule: AdamW, with Muon on the blocks' matrices if asked."""

import re

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PyTree
from optax.contrib import MuonDimensionNumbers, scale_by_muon

from jsedd.errors import choose
from jsedd.sharding import leaf_name
from jsedd.training.settings import Optimizer

_BLOCK_MATRIX = re.compile(r"blocks/\w+/kernel")


def learning_rate(settings: Optimizer, steps: int, step: Array) -> Array:
    """For the update that follows `step` others: a linear warm-up, a plateau, a linear decay."""
    rising = (step + 1) / max(settings.warmup_steps, 1)
    falling = (steps - step) / max(settings.decay_fraction * steps, 1)
    return settings.learning_rate * jnp.clip(jnp.minimum(rising, falling), 0, 1)


def descent_direction(settings: Optimizer) -> optax.GradientTransformation:
    """From gradients to the change in the weights at a rate of one. Only `name` alters the shape of its state."""
    direction = optax.scale_by_adam(settings.b1, settings.b2, settings.eps)
    if choose({"adam": False, "muon": True}, settings.name, "optimizer.name"):
        muon = optax.chain(
            scale_by_muon(
                weight_dimension_numbers=lambda tree: jax.tree.map(lambda _: MuonDimensionNumbers(1, 2), tree)
            ),
            optax.stateless_with_tree_map(
                lambda update, _: update * settings.muon_ratio * max(1, update.shape[2] / update.shape[1]) ** 0.5
            ),
        )
        direction = optax.partition({"adam": direction, "muon": muon}, _labels)
    return optax.chain(
        optax.clip_by_global_norm(settings.clip_norm),
        direction,
        optax.add_decayed_weights(settings.weight_decay),
        optax.scale(-1),
    )


def _labels(weights: PyTree) -> PyTree:
    return jax.tree.map_with_path(
        lambda path, _: "muon" if _BLOCK_MATRIX.fullmatch(leaf_name(path)) else "adam", weights
    )
