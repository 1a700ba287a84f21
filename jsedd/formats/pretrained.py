"""Other people's models in the layout of `transformers`, by their config's `model_type`."""

import json
from typing import Any

from etils import epath

from jsedd.data.subwords import JsonTokenizer
from jsedd.errors import InputError, one_line
from jsedd.formats import authors, bert, gpt2, mdlm
from jsedd.formats.tensors import Tensors
from jsedd.inference.blueprint import Blueprint

CONFIG = "config.json"
# A family has `describe`, for what its `Blueprint` has other than a denoiser's, `to_ours`, and perhaps `end_of_text`.
# Each is also given the ids of the tokenizer's special tokens.
FAMILIES: dict[str, Any] = {"gpt2": gpt2, "bert": bert, "roberta": bert, "mdlm": mdlm}
_DENOISER = {
    "kernel": "absorb",
    "schedule": "log-linear",
    "output": "denoiser",
    "objective": "counted_masks",
    "residual": False,
}


def is_theirs(path: epath.Path) -> bool:
    return "model_type" in json.loads(path.read_bytes())


def family(path: epath.Path) -> Any:
    if (kind := str(json.loads(path.read_bytes())["model_type"])) not in FAMILIES:
        raise InputError(
            f"the architecture {kind!r} is not supported: use a model of jsedd's or the SEDD authors', "
            f"or one of {', '.join(FAMILIES)}"
        )
    return FAMILIES[kind]


class Pretrained:
    def __init__(self, folder: epath.Path) -> None:
        self._folder, self._family = folder, family(folder / CONFIG)
        self._config = json.loads((folder / CONFIG).read_bytes())
        file = folder / JsonTokenizer.file_name
        self.tokenizer = JsonTokenizer.from_file(file) if file.exists() else None
        added = json.loads(self.tokenizer.model).get("added_tokens", []) if self.tokenizer else []
        self._tokens = {token["content"]: token["id"] for token in added}
        try:
            record = _DENOISER | self._family.describe(self._config, self._tokens)
        except InputError as error:
            raise InputError(f"cannot use the model in {folder}: {error}") from None
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{folder / CONFIG} is damaged ({one_line(error)}): restore it from a copy") from None
        self.blueprint = Blueprint.from_record(record, folder / CONFIG)
        if self.tokenizer and hasattr(self._family, "end_of_text"):
            self.tokenizer.end_of_text = self._family.end_of_text(self._tokens)

    def weights(self, shapes: dict[str, Any]) -> Tensors:
        tensors, origin = authors.read_hub(self._folder)
        return self._family.to_ours(tensors, self._config, self._tokens, shapes, origin)
