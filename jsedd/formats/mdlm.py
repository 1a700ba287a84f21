"""MDLM's checkpoints (arXiv 2406.07524): the SEDD authors' network under `backbone.`, read as a denoiser."""

from typing import Any

from jsedd.formats import authors
from jsedd.formats.tensors import Tensors
from jsedd.networks.specs import Architecture

_SIZES = {"width": "hidden_dim", "blocks": "n_blocks", "heads": "n_heads", "time_width": "cond_dim"}


def describe(config: dict[str, Any], tokens: dict[str, int]) -> dict[str, Any]:
    """Their `vocab_size` counts the mask, which comes last."""
    architecture = {ours: config[theirs] for ours, theirs in _SIZES.items()}
    architecture |= {"dropout": float(config["dropout"]), "frozen_time": not config["time_conditioning"]}
    return {"vocab_size": config["vocab_size"] - 1, "length": config["model_length"], "architecture": architecture}


def to_ours(
    tensors: Tensors, config: dict[str, Any], tokens: dict[str, int], shapes: dict[str, Any], origin: object
) -> Tensors:
    tensors = {name.removeprefix("backbone."): tensor for name, tensor in tensors.items()}
    return authors.to_ours(tensors, Architecture(**describe(config, tokens)["architecture"]), shapes, origin)
