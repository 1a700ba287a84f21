"""A model by itself: a folder with config.json, model.safetensors and the tokenizer."""

import json

from jax.experimental import multihost_utils

from jsedd import hosts, storage
from jsedd.errors import InputError, choose
from jsedd.formats import authors
from jsedd.formats.tensors import SAFETENSORS, named, write_safetensors
from jsedd.inference.model import Model

CONFIG = "config.json"
VERSION = 2


def export(model: Model, folder: storage.PathLike, layout: str = "jsedd") -> None:
    """Write `model` to a new folder that `load` reads. With layout "sedd", the SEDD authors' code reads it too."""
    path = storage.as_path(folder)
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{folder} exists and is not an empty folder: export to a new one")
    theirs = choose({"jsedd": False, "sedd": True}, layout, "layout")
    ours = {"format_version": VERSION, "step": model.step, **model.blueprint.to_record()}
    config = authors.write_config(model.blueprint) if theirs else ours
    tensors = named(multihost_utils.process_allgather(model.weights, tiled=True))
    if not hosts.is_first():
        return
    path.mkdir(parents=True, exist_ok=True)
    write_safetensors(
        path / SAFETENSORS, authors.to_theirs(tensors, model.blueprint.architecture) if theirs else tensors
    )
    model.tokenizer.save(path)
    storage.write_whole(path / CONFIG, json.dumps(config, indent=2).encode() + b"\n")
