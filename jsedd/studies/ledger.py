"""A sweep's folder: what was planned, and how each task ended. Reading it needs no JAX."""

import uuid
from dataclasses import asdict, dataclass
from typing import Any

from etils import epath

from jsedd import storage
from jsedd.errors import InputError
from jsedd.formats import RUN_VERSION
from jsedd.studies.entries import Entry, complete, essentials, newest_step, slug
from jsedd.studies.sweeps import Sweep

VERSION = 1
TRAINING = "training"
WAITING, UNFINISHED, FAILED, FINISHED = "not started", "unfinished", "failed", "finished"
# `train` knows data by its content, so it can tell a move from a change.
_PATHS = ("data.source", "data.valid")


@dataclass(frozen=True)
class Task:
    """Training a run, or one evaluation. A record counts only if it was made for the very same `inputs`."""

    folder: str
    name: str
    inputs: dict[str, Any]

    @property
    def file(self) -> epath.Path:
        place = "" if self.name == TRAINING else "evaluations/"
        return storage.as_path(self.folder) / f"{place}{slug(self.name)}.json"

    def read(self) -> dict[str, Any]:
        """The `state`, with a `result` if it is finished and an `error` if it failed."""
        record = storage.read_record(self.file, VERSION) if self.file.exists() else {}
        return record if record.get("inputs") == self.inputs and "state" in record else {"state": WAITING}

    def write(self, state: str, **outcome: Any) -> None:
        _write(self.file, {"name": self.name, "inputs": self.inputs, "state": state, **outcome})


class Ledger:
    def __init__(self, path: storage.PathLike) -> None:
        if not str(path):
            raise InputError("the workdir's path is empty: name a folder")
        self.path = storage.as_path(path)
        self.record_file = self.path / "sweep.json"

    def exists(self) -> bool:
        return self.path.is_dir() and self.record_file.exists()

    def read(self) -> tuple[list[Entry], dict[str, dict[str, Any]]]:
        """Every entry that was ever planned here, and each experiment's published figures."""
        record = storage.read_record(self.record_file, VERSION)
        try:
            return [Entry(**entry) for entry in record["entries"]], dict(record["published"])
        except (KeyError, TypeError, ValueError):
            raise InputError(f"{self.record_file} is damaged: delete it, and run the sweep again") from None

    def check(self, sweep: Sweep) -> None:
        """Refuse a folder that is something else, or whose runs were trained in another way."""
        if (self.path.exists() and not self.path.is_dir()) or (self.path / "run.json").exists():
            raise InputError(f"{self.path} is a file or a single run's workdir: name a new folder for the sweep")
        for entry in sweep.entries:
            if not entry.model:
                _check_unchanged(self.path / entry.folder, entry)

    def add(self, sweep: Sweep) -> None:
        old = self.read() if self.exists() else ([], {})
        entries = list({entry.folder: entry for entry in [*old[0], *sweep.entries]}.values())
        published = old[1] | {sweep.name: sweep.published}
        if (entries, published) != old:
            _write(self.record_file, {"entries": [asdict(entry) for entry in entries], "published": published})

    def tasks(self, entry: Entry) -> list[Task]:
        folder = str(self.path / entry.folder)
        subject: dict[str, Any] = {"config": essentials(entry.config)}
        if entry.model:
            subject = {"model": entry.model, "step": entry.step}
        tasks = [Task(folder, name, {"command": command, **subject}) for name, command in entry.evaluations.items()]
        return tasks if entry.model else [Task(folder, TRAINING, {"config": entry.config}), *tasks]

    def progress(self, entry: Entry) -> dict[str, Any]:
        """The entry's `state`, that of each of its `tasks`, and the `errors` of those that failed."""
        records = {task.name: task.read() for task in self.tasks(entry)}
        states = {record["state"] for record in records.values()} or {FINISHED}
        return {
            "state": FAILED if FAILED in states else states.pop() if len(states) == 1 else UNFINISHED,
            "tasks": {name: record["state"] for name, record in records.items()},
            "errors": {name: record["error"] for name, record in records.items() if "error" in record},
        }


def stored_config(workdir: epath.Path) -> dict[str, Any]:
    record = storage.read_record(workdir / "run.json", RUN_VERSION)
    if not isinstance(record.get("config"), dict):
        raise InputError(f"{workdir / 'run.json'} is damaged: restore it from a copy of the folder")
    return complete(record["config"])


def _check_unchanged(workdir: epath.Path, entry: Entry) -> None:
    """`train` would accept a new learning rate even at the last step, and the run would pass for that rate's."""
    if not (reached := newest_step(workdir)):
        return
    old, new = stored_config(workdir), complete(entry.config)
    for key, value in essentials(new).items():
        if value < reached if key == "train.steps" else value != old[key] and key not in _PATHS:
            raise InputError(
                f"{key} is {value!r}, but the run in {workdir} was trained with {old[key]!r}: "
                "restore it, delete that run, or name a new workdir"
            )


def _write(path: epath.Path, record: dict[str, Any]) -> None:
    """Several jobs or hosts may write one record at once, so each has a draft of its own."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path if storage.is_url(path) else path.with_name(f".{uuid.uuid4().hex}")
    storage.write_record(draft, VERSION, record)
    if draft != path:
        draft.replace(path)
