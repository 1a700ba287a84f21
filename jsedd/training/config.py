"""The edge where a config is read: experiment files and overrides in, typed `Settings` out."""

import ast
import dataclasses
import importlib.resources
import math
import numbers
import os
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from ml_collections import ConfigDict

from jsedd.errors import InputError, JseddError, one_line, suggest
from jsedd.training.settings import Settings

Config: TypeAlias = ConfigDict | Mapping[str, Any]
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_KINDS = {bool: "true or false", int: "an integer", float: "a finite number", str: "text", tuple: "a list, as [1, 0]"}


def flatten(config: Config, prefix: str = "") -> dict[str, Any]:
    """
    >>> flatten({"seed": 0, "train": {"steps": 5}})
    {'seed': 0, 'train.steps': 5}
    """
    flat: dict[str, Any] = {}
    for key, value in config.items():
        is_section = isinstance(value, ConfigDict | Mapping)
        flat |= flatten(value, f"{prefix}{key}.") if is_section else {f"{prefix}{key}": value}
    return flat


def to_settings(config: Config) -> Settings:
    """Keys that `config` leaves out keep their defaults. It may be nested, or have dotted keys."""
    values, known = flatten(config), flatten(dataclasses.asdict(Settings()))
    for key in values.keys() - known.keys():
        namesakes = [name for name in known if name.endswith(f".{key.rpartition('.')[2]}")]
        cure = suggest(key, known) if len(namesakes) != 1 else f"did you mean {namesakes[0]!r}?"
        raise InputError(f"unknown config key {key!r}: {cure}")

    def build(default: Any, prefix: str) -> Any:
        fields = {}
        for field in dataclasses.fields(default):
            key, value = prefix + field.name, getattr(default, field.name)
            if dataclasses.is_dataclass(value):
                fields[field.name] = build(value, f"{key}.")
            elif key in values:
                fields[field.name] = _checked(key, values[key], type(value), field.metadata.get("range"))
        return dataclasses.replace(default, **fields)

    return build(Settings(), "")


def to_config(settings: Settings) -> ConfigDict:
    """Locked, so that a mistyped key is an error."""
    return ConfigDict(dataclasses.asdict(settings)).lock()


def default_config() -> ConfigDict:
    return to_config(Settings())


def experiments() -> dict[str, Path]:
    folder = importlib.resources.files("jsedd.experiments")
    files = sorted(Path(str(file)) for file in folder.iterdir())
    return {file.stem: file for file in files if file.suffix == ".py" and not file.name.startswith("_")}


def load_config(name: str = "tiny", overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """An experiment by name, or a file with a `get_config`; `NAME:variant` passes it an argument.

    >>> load_config("medium", {"train.steps": "1e3"}).train.steps
    1000
    """
    return to_config(to_settings(flatten(ask_experiment(name, "config")) | flatten(overrides or {})))


def ask_experiment(name: str, what: str, default: Config | None = None) -> Config:
    """What the experiment's `get_config` or `get_sweep` returns. With a `default`, it need not have that function."""
    source, _, variant = name.partition(":")
    path = experiments().get(source) or Path(source).expanduser()
    if not path.is_file():
        raise InputError(f"the config {source!r} is neither a file nor an experiment: {suggest(source, experiments())}")
    function = f"get_{what}"
    try:
        defined = runpy.run_path(str(path))
        if default is not None and function not in defined:
            return default
        answer = defined[function](*([variant] if variant else []))
    except JseddError:
        raise
    except Exception as error:  # The user's own code.
        wanted = f"a {function}({'variant' if variant else ''})"
        raise InputError(f"the config {name} failed ({one_line(error)}): it needs {wanted} that works") from None
    if not isinstance(answer, ConfigDict | Mapping):
        raise InputError(f"{function} in {path} returned {type(answer).__name__}: return a ConfigDict or a dict")
    return answer


def _checked(key: str, given: Any, kind: type, limits: tuple[float, float] | None) -> Any:
    try:
        value = _convert(given, kind)
    except (ValueError, TypeError, KeyError, SyntaxError, OverflowError):
        raise InputError(f"{key} is {given!r}: it must be {_KINDS[kind]}") from None
    if limits and not limits[0] <= value <= limits[1]:
        allowed = f"at least {limits[0]:g}" if limits[1] == math.inf else f"from {limits[0]:g} to {limits[1]:,}"
        raise InputError(f"{key} is {value}: it must be {allowed}")
    return value


def _convert(value: Any, kind: type) -> Any:
    """From Python, or from the command line's text."""
    if kind is bool:
        return _BOOLEANS[str(value).lower()]
    if kind is str:
        return os.fspath(value)
    if kind is tuple:
        table = np.array(ast.literal_eval(value) if isinstance(value, str) else value, np.float64)
        return tuple(tuple(row.tolist()) if row.ndim else float(row) for row in table)
    if (
        isinstance(value, bool)
        or not isinstance(value, str | numbers.Real)
        or not math.isfinite(number := float(value))
    ):
        raise TypeError
    if kind is int and not number.is_integer():
        raise ValueError
    return kind(number)
