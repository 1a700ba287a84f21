"""Compile a run's programs with the real TPU compiler, which needs no chip, and read off what they take."""

import collections
import importlib.util
import math
import re
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax.experimental import topologies

from jsedd import console, sharding
from jsedd.errors import InputError, one_line
from jsedd.formats.loading import open_model
from jsedd.inference import likelihood, sampling
from jsedd.inference.blueprint import Blueprint
from jsedd.tpus import Pod
from jsedd.training.design import design, fine_tuned
from jsedd.training.settings import Settings
from jsedd.training.step import Trainer, make_placement

ASSUMED_UTILISATION = 0.4
# For a tokenizer that is not at hand, when data.vocab_size does not say.
_USUAL_VOCABULARY = {"char": 256, "byte": 257, "sentencepiece": 4096, "openai-community/gpt2": 50_257}
_COLLECTIVE = re.compile(r" (all-reduce|all-gather|reduce-scatter|all-to-all|collective-permute)(?:-start)?\(")
_UNITS = {"K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}


@dataclass(frozen=True)
class Plan:
    """Bytes are for one chip."""

    tpu: str
    chips: int
    mesh: dict[str, int]
    parameters: int
    vocab_size: int
    hbm_bytes: int
    argument_bytes: int
    temp_bytes: int
    fits: bool
    advice: str | None
    kernels: list[str]
    collectives: dict[str, int]
    estimated_step_seconds: float
    other_programs: dict[str, int] = field(default_factory=dict)  # All that each needs beside the training state.

    def __str__(self) -> str:
        def gib(size: int) -> str:
            return f"{size / 2**30:.2f} GiB"

        rows = {
            "compiled for": f"{self.tpu}, {self.chips} chips ({_listed(self.mesh)})",
            "model": f"{self.parameters:,} parameters, {self.vocab_size:,} tokens",
            "train step": f"{gib(self.argument_bytes + self.temp_bytes)} of {gib(self.hbm_bytes)} a chip: "
            f"{gib(self.argument_bytes)} state, {gib(self.temp_bytes)} temporaries",
            **{name: f"{gib(self.argument_bytes + size)} a chip" for name, size in self.other_programs.items()},
            "kernels": ", ".join(self.kernels),
            "collectives": _listed(self.collectives),
            "step time": f"{self.estimated_step_seconds:.3g} s, an estimate at {ASSUMED_UTILISATION:.0%} of peak FLOPs",
            "fits": "yes" if self.fits else f"no: {self.advice}",
        }
        return "\n".join(f"{name:<13}{value}" for name, value in rows.items() if value)


def _listed(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} {count}" for name, count in counts.items())


def make_plan(settings: Settings, pod: Pod, slices: int, everything: bool) -> Plan:
    """`everything` adds the evaluation step and the sampler, as validation runs them."""
    placement = make_placement(settings, _devices(pod, slices))
    blueprint, mesh = _blueprint(settings), placement.mesh
    trainer = Trainer(settings, blueprint, blueprint.network(placement))
    x = jax.ShapeDtypeStruct((settings.train.batch_size, blueprint.length), np.int32, sharding=sharding.by_batch(mesh))
    arguments = _bytes_on_a_chip((trainer.shapes, x))

    console.say(f"compiling for {pod.name}; a large model takes minutes")
    held, temporaries, text = _compile(trainer.step.lower(trainer.shapes, x), arguments)
    others = {name: _compile(lowered, 0)[1] for name, lowered in _others(trainer).items()} if everything else {}
    fits = bool(text) and held + max([temporaries, *others.values()]) <= pod.chip.hbm_bytes
    flops = math.prod(x.shape) * trainer.flops_per_token(blueprint.length)
    return Plan(
        tpu=pod.name if slices == 1 else f"{slices} × {pod.name}",
        chips=mesh.size,
        mesh=dict(mesh.shape),
        parameters=sum(leaf.size for leaf in jax.tree.leaves(trainer.shapes.weights)),
        vocab_size=blueprint.vocab_size,
        hbm_bytes=pod.chip.hbm_bytes,
        argument_bytes=held,
        temp_bytes=temporaries,
        fits=fits,
        advice=None if fits else advise(settings, mesh.shape, slices, held / pod.chip.hbm_bytes),
        kernels=sorted(set(re.findall(r"%(splash_[a-z_]*[a-z])[\w.]* = ", text))),
        collectives=dict(sorted(collections.Counter(_COLLECTIVE.findall(text)).items())),
        estimated_step_seconds=flops / (ASSUMED_UTILISATION * pod.chip.flops * mesh.size),
        other_programs=others,
    )


def advise(settings: Settings, mesh: dict[str, int], slices: int, state_share: float) -> str:
    """The cheapest setting that is left to try. `state_share` is the part of the memory that the state takes."""
    rows = settings.train.batch_size // (mesh["data"] * mesh["fsdp"] * settings.train.accumulate)
    if state_share > 0.25 and mesh["data"] > slices:
        return f"shard the state with --config.mesh.data={slices} --config.mesh.fsdp=-1"
    if state_share < 0.75 and settings.runtime.remat != "full":
        return "recompute activations with --config.runtime.remat=full"
    if state_share < 0.75 and rows > 1:
        factor = next(factor for factor in range(2, rows + 1) if rows % factor == 0)
        return f"split the batch with --config.train.accumulate={factor * settings.train.accumulate}"
    return "use a larger pod with --tpu, or a smaller model.width or data.length"


def _devices(pod: Pod, slices: int) -> list:
    if slices < 1:
        raise InputError(f"--slices is {slices}: give 1 or more")
    if not importlib.util.find_spec("libtpu"):
        raise InputError("planning needs the TPU compiler, libtpu, which runs on Linux: pip install 'jax[tpu]'")
    options: dict[str, Any] = {"chips_per_host_bounds": [1, 1, 1]} if pod.chips == 1 else {}
    if pod.chip.counted_per_chip == 2:
        options["chip_config_name"] = "megacore"  # A chip's two cores are one device, as on a real pod.
    name = f"{pod.chip.generation}:{pod.topology}"
    return topologies.get_topology_desc(name, "tpu", num_slices=slices, **options).devices


def _blueprint(settings: Settings) -> Blueprint:
    if settings.init_from:
        return fine_tuned(open_model(settings.init_from, tokenizer="ids").blueprint, settings)
    data, diffusion = settings.data, settings.diffusion
    size = data.vocab_size or (not diffusion.alphabet and len(diffusion.rates)) or _USUAL_VOCABULARY.get(data.tokenizer)
    if not size:
        raise InputError(f"planning does not read the tokenizer {data.tokenizer}: give its size as data.vocab_size")
    return design(settings, np.ones(size), None)


def _others(trainer: Trainer) -> dict[str, Any]:
    mesh, blueprint, train = trainer.mesh, trainer.blueprint, trainer.settings.train
    batch, length = train.batch_size // train.accumulate, blueprint.length

    def rows(dtype: Any, *shape: int) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((batch, *shape), dtype, sharding=sharding.by_batch(mesh))

    inputs = (rows(np.uint32, 2), rows(np.float32), rows(np.int32, length), rows(np.int32))
    term = blueprint.loss.bound_terms()["diffusion"]
    return {
        "evaluation": likelihood.batch_losses.lower(trainer.network, term, False, trainer.shapes.ema, *inputs),
        "sampler": sampling.lower(trainer.network, blueprint.make_sampler(), batch, length),
    }


def _compile(lowered: Any, arguments: int) -> tuple[int, int, str]:
    """The bytes of the arguments and of the temporaries, and the program's text, which is empty if it is too large."""
    try:
        compiled = lowered.compile()
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise InputError(
                f"the TPU compiler refuses this config ({one_line(error)}): change what it names"
            ) from None
        # The compiler names either the temporaries or the total.
        size = re.search(r"(Used|temporaries) \(?([\d.]+)([KMGT])", str(error))
        needed = int(float(size[2]) * _UNITS[size[3]]) - arguments * (size[1] == "Used") if size else 0
        return arguments, max(needed, 0), ""
    memory = compiled.memory_analysis()
    return memory.argument_size_in_bytes, memory.temp_size_in_bytes, compiled.as_text()


def _bytes_on_a_chip(shapes: Any) -> int:
    return sum(
        math.prod(leaf.sharding.shard_shape(leaf.shape)) * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes)
    )
