"""The SEDD authors' layouts: a Hub folder, and the folder of a training run."""

import json
from dataclasses import replace
from typing import Any

import numpy as np
import yaml
from etils import epath

from jsedd.diffusion import LogLinear
from jsedd.errors import InputError, choose, one_line
from jsedd.formats.pickles import read_torch
from jsedd.formats.tensors import SAFETENSORS, Tensors, checked, read_safetensors
from jsedd.inference.blueprint import Blueprint
from jsedd.networks.specs import Architecture
from jsedd.networks.transformer import frequencies

HUB_CONFIG, HUB_PICKLE = "config.json", "pytorch_model.bin"
RUN_CONFIG, RUN_PICKLE = ".hydra/config.yaml", "checkpoints-meta/checkpoint.pth"

_SCHEDULES = {"loglinear": "log-linear", "geometric": "geometric"}
_ROTARY = "rotary_emb.inv_freq"
# Their tensors in their order, which the EMA's unnamed list follows, and ours. Several of ours are joined end to end.
_FIRST = {
    "vocab_embed.embedding": "tokens/embedding",
    "sigma_map.mlp.0.weight": "time_in/kernel",
    "sigma_map.mlp.0.bias": "time_in/bias",
    "sigma_map.mlp.2.weight": "time_out/kernel",
    "sigma_map.mlp.2.bias": "time_out/bias",
}
_BLOCK = {
    "norm1.weight": "attention_norm/weight",
    "attn_qkv.weight": "query/kernel key/kernel value/kernel",
    "attn_out.weight": "combine/kernel",
    "norm2.weight": "mlp_norm/weight",
    "mlp.0.weight": "expand/kernel",
    "mlp.0.bias": "expand/bias",
    "mlp.2.weight": "contract/kernel",
    "mlp.2.bias": "contract/bias",
    "adaLN_modulation.weight": "attention_norm/modulation/kernel mlp_norm/modulation/kernel",
    "adaLN_modulation.bias": "attention_norm/modulation/bias mlp_norm/modulation/bias",
}
_LAST = {
    "output_layer.norm_final.weight": "final_norm/weight",
    "output_layer.linear.weight": "output/kernel",
    "output_layer.linear.bias": "output/bias",
    "output_layer.adaLN_modulation.weight": "final_norm/modulation/kernel",
    "output_layer.adaLN_modulation.bias": "final_norm/modulation/bias",
}


def _pairs(blocks: int) -> dict[str, tuple[list[str], Any]]:
    """For each of their names, ours, and the index of its part of them."""
    stacked = {
        f"blocks.{index}.{theirs}": ([f"blocks/{name}" for name in ours.split()], index)
        for index in range(blocks)
        for theirs, ours in _BLOCK.items()
    }
    first, last = ({theirs: ([ours], ...) for theirs, ours in table.items()} for table in (_FIRST, _LAST))
    return {**first, **stacked, **last}


def _oriented(name: str, tensor: np.ndarray) -> np.ndarray:
    return tensor.T if name.endswith("kernel") else tensor  # PyTorch's linear weights are (out, in).


def to_theirs(weights: Tensors, architecture: Architecture) -> Tensors:
    theirs = {
        name: np.concatenate([_oriented(part, weights[part][index]) for part in parts])
        for name, (parts, index) in _pairs(architecture.blocks).items()
    }
    return {**theirs, _ROTARY: frequencies(architecture.width // architecture.heads // 2)}


def to_ours(tensors: Tensors, architecture: Architecture, shapes: dict[str, Any], origin: object) -> Tensors:
    weights = {name: np.zeros(leaf.shape, np.float32) for name, leaf in shapes.items()}
    tensors = checked(
        tensors, {name: tensor.shape for name, tensor in to_theirs(weights, architecture).items()}, origin
    )
    for name, (parts, index) in _pairs(architecture.blocks).items():
        for part, piece in zip(parts, np.split(tensors[name], len(parts)), strict=True):
            weights[part][index] = _oriented(part, piece)
    return weights


def read_blueprint(path: epath.Path) -> Blueprint:
    """From their config.json or config.yaml."""
    try:
        config = (json.loads if path.suffix == ".json" else yaml.safe_load)(path.read_bytes())
        model, noise = config["model"], config["noise"]
        sizes = dict(width="hidden_size", blocks="n_blocks", heads="n_heads", time_width="cond_dim")  # noqa: C408
        geometric = noise["type"] == "geometric"
        record = {
            "vocab_size": config["tokens"],
            "length": model["length"],
            "architecture": {"dropout": float(model["dropout"]), **{ours: model[key] for ours, key in sizes.items()}},
            "kernel": choose({"absorb": "absorb", "uniform": "uniform"}, config["graph"]["type"], "graph.type"),
            "schedule": choose(_SCHEDULES, noise["type"], "noise.type"),
            "schedule_options": {key: float(noise[key]) for key in ("sigma_min", "sigma_max") if geometric},
            "output": "score",
            "residual": bool(model["scale_by_sigma"]),
            "objective": "score_entropy",
        }
    except KeyError as error:
        raise InputError(f"{path} lacks the key {error}: give a model of jsedd's, or of the SEDD authors'") from None
    except (ValueError, TypeError, yaml.YAMLError) as error:
        raise InputError(f"{path} is not a SEDD config ({one_line(error)}): restore it from a copy") from None
    return Blueprint.from_record(record, path)


def write_config(blueprint: Blueprint) -> dict[str, Any]:
    """The keys that their loader reads."""
    architecture, schedule = blueprint.architecture, blueprint.diffusion.schedule
    paper = Architecture(architecture.width, architecture.blocks, architecture.heads, architecture.time_width)
    obstacles = {
        f"the {blueprint.kernel} process": blueprint.kernel not in ("absorb", "uniform"),
        "a denoiser output": blueprint.output != "score",
        "this schedule": blueprint.schedule != "geometric" and schedule != LogLinear(),
        "additions to the paper's network": replace(architecture, dropout=0.0, unit_embeddings=False) != paper,
    }
    if found := [name for name, present in obstacles.items() if present]:
        raise InputError(f"the authors' layout cannot hold {' or '.join(found)}: export in jsedd's format")
    return {
        "tokens": blueprint.vocab_size,
        "graph": {"type": blueprint.kernel},
        "noise": {
            "type": next(theirs for theirs, ours in _SCHEDULES.items() if ours == blueprint.schedule),
            **{key: getattr(schedule, key) for key in ("sigma_min", "sigma_max") if hasattr(schedule, key)},
        },
        "model": {
            "type": "ddit",
            "hidden_size": architecture.width,
            "cond_dim": architecture.time_width,
            "length": blueprint.length,
            "n_blocks": architecture.blocks,
            "n_heads": architecture.heads,
            "scale_by_sigma": blueprint.residual and blueprint.diffusion.process.masks,
            "dropout": architecture.dropout,
        },
    }


def read_hub(folder: epath.Path) -> tuple[Tensors, epath.Path]:
    if (folder / SAFETENSORS).exists():
        return read_safetensors(folder / SAFETENSORS), folder / SAFETENSORS
    if not (folder / HUB_PICKLE).exists():
        raise InputError(f"{folder} has a config but neither {SAFETENSORS} nor {HUB_PICKLE}: copy the whole folder")
    return read_torch(folder / HUB_PICKLE, dict), folder / HUB_PICKLE


def read_run(folder: epath.Path, architecture: Architecture, raw_weights: bool) -> tuple[Tensors, int]:
    """The EMA weights, or the raw ones, and the step."""
    steps = []

    def select(content: dict) -> dict:
        steps.append(int(content["step"]))
        raw, shadow = dict(content["model"]), content["ema"]["shadow_params"]
        names = list(_pairs(architecture.blocks))
        # A fault in the named tensors is the one that can be named.
        if raw_weights or set(raw) != {*names, _ROTARY}:
            return raw
        if len(shadow) != len(names):
            raise InputError(f"ema.shadow_params has {len(shadow)} tensors, and the model has {len(names)}")
        return raw | dict(zip(names, shadow, strict=True))

    return read_torch(folder / RUN_PICKLE, select), steps[0]
