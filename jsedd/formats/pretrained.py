"""Other people's models in the layout of `transformers`, by their config's `model_type`."""

import json
from typing import Any

from etils import epath

from jsedd.errors import InputError
from jsedd.formats import authors, gpt2
from jsedd.formats.tensors import Tensors
from jsedd.inference.blueprint import Blueprint

CONFIG = "config.json"
# Each has `describe(config)` and `to_ours(tensors, config, shapes, origin)`.
FAMILIES: dict[str, Any] = {"gpt2": gpt2}


def is_theirs(path: epath.Path) -> bool:
    return "model_type" in json.loads(path.read_bytes())


def read_blueprint(path: epath.Path) -> Blueprint:
    config = json.loads(path.read_bytes())
    if (kind := str(config["model_type"])) not in FAMILIES:
        raise InputError(
            f"the architecture {kind!r} is not supported: use a model of jsedd's or the SEDD authors', "
            f"or one of {', '.join(FAMILIES)}"
        )
    try:
        record = FAMILIES[kind].describe(config)
    except KeyError as error:
        raise InputError(f"{path} lacks the key {error}: restore it from a copy of the folder") from None
    except InputError as error:
        raise InputError(f"{path} is not supported: {error}") from None
    return Blueprint.from_record(record, path)


def read_weights(folder: epath.Path, shapes: dict[str, Any]) -> Tensors:
    config, (tensors, origin) = json.loads((folder / CONFIG).read_bytes()), authors.read_hub(folder)
    return FAMILIES[config["model_type"]].to_ours(tensors, config, shapes, origin)
