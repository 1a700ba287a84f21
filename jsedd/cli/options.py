"""What several commands share."""

import argparse
import json
import os
from typing import TYPE_CHECKING, Any

from jsedd import console
from jsedd.errors import InputError

if TYPE_CHECKING:
    from jsedd.inference.model import Model
    from jsedd.inference.writing import Manner

_OVERRIDE = "--config."


def add_config(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument("--config", metavar="NAME|FILE[:variant]", help=f"the experiment (default: {default})")
    parser.epilog = "Any config key can be set as in --config.train.steps=5000."


def pop_overrides(arguments: list[str]) -> dict[str, str]:
    """Take every `--config.KEY=VALUE` and `--config.KEY VALUE` out of `arguments`."""
    overrides = {}
    while index := next((i for i, word in enumerate(arguments) if word.startswith(_OVERRIDE)), 0):
        key, equals, value = arguments.pop(index).removeprefix(_OVERRIDE).partition("=")
        if not equals and (index == len(arguments) or arguments[index].startswith("--")):
            raise InputError(f"{_OVERRIDE}{key} has no value: write {_OVERRIDE}{key}=VALUE")
        overrides[key] = value if equals else arguments.pop(index)
    return overrides


def config_overrides(options: argparse.Namespace, *more_flags: str) -> dict[str, str]:
    """`--config.KEY=VALUE`, with --data, --valid and the other flags that stand for `data` keys."""
    if options.data == "":
        raise InputError("--data is empty: name a file, a folder or a glob, or leave the flag out")
    flags = {"source": options.data} | {name: getattr(options, name) for name in ("valid", *more_flags)}
    return {f"data.{key}": value for key, value in flags.items() if value is not None} | options.overrides


def add_reading(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--field", help="the JSONL field or CSV column that holds the text (default: text)")
    parser.add_argument("--encoding", help="of files without a byte-order mark (default: utf-8)")


def add_model(parser: argparse.ArgumentParser, optional: bool = False) -> None:
    kinds = "a workdir, an exported folder, a pretrained model's folder or a Hub id"
    parser.add_argument("model", metavar="MODEL", nargs="?" if optional else None, help=kinds)
    parser.add_argument("--step", metavar="N|best", help="a workdir's checkpoint (default: the newest)")
    parser.add_argument("--raw-weights", action="store_true", help="the trained weights, not their moving average")
    parser.add_argument("--tokenizer", help="in place of the model's own: a file, a Hub id, or `ids` for none")


def load_model(options: argparse.Namespace) -> "Model":
    from jsedd.formats.loading import load

    return load(options.model, step=options.step, raw_weights=options.raw_weights, tokenizer=options.tokenizer)


def add_draw(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--temperature", type=float, default=1.0)
    parser.add_argument("--top-k", type=int, default=0)
    parser.add_argument("--top-p", type=float, default=1.0)
    parser.add_argument("--gumbel32", action="store_true", help="the SEDD authors' draw, which is too sharp")
    parser.add_argument("--batch-size", type=int, help="samples at a time, over all devices")


def read_manner(options: argparse.Namespace, **more: Any) -> "Manner":
    """From the flags of `add_draw`."""
    from jsedd.diffusion import Draw
    from jsedd.inference.model import check_counts
    from jsedd.inference.writing import Manner

    sizes = {name: getattr(options, name) for name in ("num", "length", "batch_size")}
    check_counts(options.seed, steps=more.get("steps"), **sizes)
    draw = Draw(options.temperature, options.top_k, options.top_p, options.gumbel32)
    return Manner(draw=draw, seed=options.seed, batch_size=options.batch_size, **more)


def add_distributed(parser: argparse.ArgumentParser, dest: str = "distributed") -> None:
    explanation = "be one of the hosts of a pod or a cluster (implied by JAX_NUM_PROCESSES)"
    implied = "JAX_NUM_PROCESSES" in os.environ
    parser.add_argument("--distributed", dest=dest, action="store_true", default=implied, help=explanation)


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def show(options: argparse.Namespace, record: dict[str, Any], text: str) -> None:
    console.result(json.dumps(record) if options.json else text)
