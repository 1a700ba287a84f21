"""`load`: tell what kind of model a name stands for, and read it."""

import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass

import jax
from etils import epath

from jsedd import hub, sharding, storage
from jsedd.data import base_tokenizer
from jsedd.data.subwords import JsonTokenizer, SentencePieceTokenizer
from jsedd.data.tokenizers import IdTokenizer, Tokenizer, load_tokenizer, named_tokenizer
from jsedd.errors import InputError
from jsedd.formats import authors, exports, pretrained
from jsedd.formats.tensors import SAFETENSORS, Tensors, checked, named, nested, read_safetensors
from jsedd.formats.workdir import Workdir
from jsedd.inference.blueprint import Blueprint
from jsedd.inference.model import Model
from jsedd.networks.functional import Weights
from jsedd.networks.specs import place

_GPT2, _GPT2_SIZE = "openai-community/gpt2", 50_257
# A larger model is split over the devices. A smaller one is copied to each, which makes sampling faster.
_MOST_REPLICATED_PARAMETERS = 500e6


@dataclass(frozen=True)
class Stored:
    """A model whose description has been read. `weights` maps abstract weights to real ones, and gives the step."""

    blueprint: Blueprint
    tokenizer: Tokenizer
    weights: Callable[[Weights], tuple[Weights, int | None]]


def load(
    model: storage.PathLike, *, step: int | str | None = None, raw_weights: bool = False, tokenizer: str | None = None
) -> Model:
    """Read a workdir, an exported folder, one of the SEDD authors' folders, or a Hub id.

    A workdir gives its newest EMA weights, unless `step` is a number or "best", or `raw_weights` is set. `tokenizer`
    replaces the model's own: a file, a Hub id, "byte", or "ids" for none.
    """
    stored = open_model(model, step, raw_weights, tokenizer)
    architecture = stored.blueprint.architecture
    large = 12 * architecture.blocks * architecture.width**2 > _MOST_REPLICATED_PARAMETERS
    network = stored.blueprint.network(place(sharding.make_mesh(1, -1) if large else sharding.make_mesh()))
    weights, trained = stored.weights(network.shapes)
    return Model(stored.blueprint, network, weights, stored.tokenizer, trained)


def open_model(
    model: storage.PathLike, step: int | str | None = None, raw_weights: bool = False, tokenizer: str | None = None
) -> Stored:
    folder = _locate(os.fspath(model))
    workdir, config = Workdir(folder), folder / exports.CONFIG
    is_run = (folder / authors.RUN_CONFIG).exists()
    own: epath.Path | Tokenizer | None = folder  # Its tokenizer, or the folder of that.
    if workdir.exists():
        (blueprint, weights), own = _open_workdir(workdir, step, raw_weights), workdir.tokenizer
    elif not (is_run or config.exists()):
        raise InputError(f"{model} is not a model: give a workdir, an exported folder, a SEDD folder or a Hub id")
    elif step is not None or (raw_weights and not is_run):
        raise InputError(f"{model} holds one set of weights: leave out --step and --raw-weights")
    elif not is_run and _is_ours(config):
        blueprint, weights = _open_export(folder)
    elif not is_run and pretrained.is_theirs(config):
        blueprint, weights, own = _open_pretrained(folder)
    else:
        blueprint, weights = _open_authors(folder, is_run, raw_weights)
        own = folder if (folder / base_tokenizer.RECORD).exists() else None
    return Stored(blueprint, _tokenizer(tokenizer, own, blueprint.vocab_size), weights)


def _locate(name: str) -> epath.Path:
    path = storage.as_path(name)
    if name and path.exists():
        return path
    # runs/demo has the form of a Hub id too, but then its parent is here.
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) or path.parent.exists():
        raise InputError(f"the model {name!r} does not exist: give a workdir, a model's folder, or a Hub id")
    config = hub.fetch(name, exports.CONFIG)
    if not _is_ours(config):  # Another architecture is refused before its weights are downloaded.
        (pretrained.family if pretrained.is_theirs(config) else authors.read_blueprint)(config)
    if not hub.fetch_if_present(name, SAFETENSORS):
        hub.fetch(name, authors.HUB_PICKLE)
    if pretrained.is_theirs(config):
        hub.fetch_if_present(name, JsonTokenizer.file_name)
    elif hub.fetch_if_present(name, base_tokenizer.RECORD):
        for kind in (JsonTokenizer, SentencePieceTokenizer):
            hub.fetch_if_present(name, kind.file_name)
    return config.parent


def _is_ours(config: epath.Path) -> bool:
    try:
        return "format_version" in json.loads(config.read_bytes())
    except (ValueError, TypeError):
        raise InputError(f"{config} is damaged: restore it from a copy of the folder") from None


def _open_workdir(workdir: Workdir, step: int | str | None, raw_weights: bool) -> tuple[Blueprint, Callable]:
    blueprint, steps = workdir.read().blueprint, workdir.checkpoints.steps()
    if not steps:
        raise InputError(f"{workdir.path} has no checkpoint yet: wait for one, or run its `jsedd train` again")
    chosen = steps[-1] if step is None else workdir.checkpoints.best() if step == "best" else step
    if str(chosen) not in map(str, steps):
        raise InputError(f"{workdir.path} has no checkpoint {step!r}: choose --step from {', '.join(map(str, steps))}")
    number, part = int(str(chosen)), "weights" if raw_weights else "ema"

    def weights(shapes: Weights) -> tuple[Weights, int]:
        try:
            return workdir.checkpoints.restore(number, {part: shapes})[part], number
        except InputError as error:
            raise InputError(f"{error}: restore it from a copy, or choose another --step of {steps}") from None

    return blueprint, weights


def _open_export(folder: epath.Path) -> tuple[Blueprint, Callable]:
    record = storage.read_record(folder / exports.CONFIG, exports.VERSION)
    step, path = record.pop("step", None), folder / SAFETENSORS

    def weights(shapes: Weights) -> tuple[Weights, int | None]:
        wanted = {name: leaf.shape for name, leaf in named(shapes).items()}
        return _to_devices(checked(read_safetensors(path), wanted, path), shapes), step

    return Blueprint.from_record(record, folder / exports.CONFIG), weights


def _open_authors(folder: epath.Path, is_run: bool, raw_weights: bool) -> tuple[Blueprint, Callable]:
    blueprint = authors.read_blueprint(folder / (authors.RUN_CONFIG if is_run else authors.HUB_CONFIG))

    def weights(shapes: Weights) -> tuple[Weights, int | None]:
        step = None
        if is_run:
            (tensors, step), origin = authors.read_run(folder, blueprint.architecture, raw_weights), folder
        else:
            tensors, origin = authors.read_hub(folder)
        return _to_devices(authors.to_ours(tensors, blueprint.architecture, named(shapes), origin), shapes), step

    return blueprint, weights


def _open_pretrained(folder: epath.Path) -> tuple[Blueprint, Callable, Tokenizer | None]:
    model = pretrained.Pretrained(folder)
    return model.blueprint, lambda shapes: (_to_devices(model.weights(named(shapes)), shapes), None), model.tokenizer


def _to_devices(tensors: Tensors, shapes: Weights) -> Weights:
    return sharding.from_host(nested(tensors, shapes), jax.tree.map(lambda leaf: leaf.sharding, shapes))


def _tokenizer(name: str | None, own: epath.Path | Tokenizer | None, vocab_size: int) -> Tokenizer:
    """The authors' folders hold no tokenizer. Theirs is GPT-2's, if the size is."""
    if name == "ids" or not (name or own or vocab_size == _GPT2_SIZE):
        return IdTokenizer(vocab_size)
    try:
        if name or not own:
            tokenizer = named_tokenizer(name or _GPT2)
        else:
            tokenizer = own if isinstance(own, Tokenizer) else load_tokenizer(own)
    except InputError as error:
        raise InputError(f"{error} (--tokenizer ids does without one)") from None
    if tokenizer.vocab_size != vocab_size:
        cure = "leave out --tokenizer to use its own" if name else "name its own with --tokenizer"
        raise InputError(f"the tokenizer has {tokenizer.vocab_size:,} tokens and the model {vocab_size:,}: {cure}")
    return tokenizer
