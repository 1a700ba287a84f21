"""A training run's folder. It holds no absolute path that it needs, so it can be moved."""

import importlib.metadata
import platform
from dataclasses import dataclass
from typing import Any

from etils import epath

import jsedd
from jsedd import storage
from jsedd.errors import InputError
from jsedd.formats import RUN_VERSION
from jsedd.formats.checkpoints import Checkpoints
from jsedd.inference.blueprint import Blueprint

_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "grain", "numpy")


@dataclass(frozen=True)
class RunRecord:
    config: dict[str, Any]
    blueprint: Blueprint
    digests: dict[str, str]  # Of the files that data.source and data.valid named.


class Workdir:
    def __init__(self, path: storage.PathLike) -> None:
        self.path: epath.Path = storage.as_path(path)
        self.record_file = self.path / "run.json"
        self.tokenizer = self.path / "tokenizer"
        self.data = self.path / "data"
        self.metrics = self.path / "metrics.jsonl"
        self.plot = self.path / "loss.png"
        self.tensorboard = self.path / "tensorboard"
        self.checkpoints = Checkpoints(self.path / "checkpoints")

    def exists(self) -> bool:
        return self.record_file.exists()

    def check_usable(self) -> None:
        """Refuse a path where training would overwrite someone else's files."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"the workdir {self.path} is a file: name a folder")
        ours = (self.tokenizer, self.data, self.metrics, self.plot, self.tensorboard, self.checkpoints.folder)
        if not self.exists() and (taken := [path.name for path in ours if path.exists()]):
            raise InputError(f"{self.path} holds {taken[0]} but no run.json, so it is no workdir: name a new folder")

    def read(self) -> RunRecord:
        record = storage.read_record(self.record_file, RUN_VERSION)
        if not all(isinstance(record.get(key), dict) for key in ("config", "model", "digests")):
            raise InputError(f"{self.record_file} is damaged: restore it from a copy of the folder")
        return RunRecord(record["config"], Blueprint.from_record(record["model"], self.record_file), record["digests"])

    def write(self, record: RunRecord) -> None:
        versions = {"jsedd": jsedd.__version__, "python": platform.python_version()}
        versions |= {name: importlib.metadata.version(name) for name in _LIBRARIES}
        content = {"config": record.config, "digests": record.digests, "model": record.blueprint.to_record()}
        self.path.mkdir(parents=True, exist_ok=True)
        storage.write_record(self.record_file, RUN_VERSION, {"versions": versions, **content})
