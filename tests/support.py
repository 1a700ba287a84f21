"""A model small enough to train in a test, and ways to look at its workdir."""

import hashlib
import json

import jax
import numpy as np

from jsedd import sharding
from jsedd.data.tokenizers import CharTokenizer
from jsedd.inference.model import Model
from jsedd.networks.specs import place
from jsedd.training.config import load_config, to_settings
from jsedd.training.design import design

TEXT = "".join(f"{n} squared is {n * n}.\n" for n in range(300))
MICRO = {
    "model.width": 16,
    "model.heads": 2,
    "model.blocks": 1,
    "data.length": 16,
    "optimizer.warmup_steps": 0,
    "train.batch_size": 8,
    "train.steps": 6,
    "train.log_every": 1,
    "train.checkpoint_every": 2,
    "train.eval_every": 0,
    "train.eval_tokens": 256,
    "train.samples": 0,
}


def flags(overrides=()):
    return [f"--config.{key}={value}" for key, value in {**MICRO, **dict(overrides)}.items()]


def micro_settings(overrides=(), name="tiny"):
    return to_settings(load_config(name, {**MICRO, **dict(overrides)}))


def random_weights(shapes, scale):
    """No weight is zero, so every path through the network matters."""
    generator = np.random.default_rng(0)

    def draw(path, leaf):
        fan_in = leaf.shape[-2] if path[-1].key == "kernel" else 1
        return generator.normal(0, scale / fan_in**0.5, leaf.shape).astype(np.float32)

    values = jax.tree.map_with_path(draw, shapes)
    return sharding.from_host(values, jax.tree.map(lambda leaf: leaf.sharding, shapes))


def random_model(overrides=(), name="tiny", devices=1, scale=0.7):
    """Over the characters a to e."""
    tokenizer = CharTokenizer("abcde")
    blueprint = design(micro_settings(overrides, name), np.arange(5), tokenizer)
    network = blueprint.network(place(sharding.make_mesh(devices=jax.devices()[:devices])))
    return Model(blueprint, network, random_weights(network.shapes, scale), tokenizer)


def rows(workdir):
    return [json.loads(line) for line in (workdir / "metrics.jsonl").read_text().splitlines()]


def losses(workdir):
    return [(row["step"], row["loss"]) for row in rows(workdir)]


def saved_steps(workdir):
    return sorted(int(path.name) for path in workdir.glob("checkpoints/*") if path.name.isdigit())


def fingerprint(folder):
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in folder.rglob("*") if path.is_file()}
