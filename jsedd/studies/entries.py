"""One entry of a sweep: a run to train or a model to take as it is, and the evaluations that it gets."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from jsedd import storage
from jsedd.training.config import Config, flatten, to_settings

# How a run is placed, watched and stored. Any other key changes what it learns, or what its figures mean.
INCIDENTAL = (
    "mesh.", "runtime.attention", "runtime.remat", "runtime.scan", "train.accumulate", "train.checkpoint_every",
    "train.eval_every", "train.keep", "train.log_every", "train.peak_tflops", "train.profile_", "train.samples",
)  # fmt: skip


@dataclass(frozen=True)
class Entry:
    name: str  # A run's variant, or what a model is called.
    values: dict[str, Any] = field(default_factory=dict)  # The rest of a run's grid point.
    config: dict[str, Any] = field(default_factory=dict)  # As `departures` gives it.
    model: str = ""  # "" for a run.
    step: int = 0  # If the model is a workdir, which may be trained on: its newest checkpoint.
    evaluations: dict[str, str] = field(default_factory=dict)

    @property
    def seed(self) -> int | None:
        return None if self.model else self.config.get("seed", 0)

    @property
    def folder(self) -> str:
        """It depends on no other entry, so a changed grid finds its old runs."""
        if self.model:
            return f"models/{slug(self.name)}"
        point = [*words(self.name), *(f"{key}={value}" for key, value in sorted(self.values.items()))]
        return f"runs/{slug(','.join(point) or 'default')}/seed-{self.seed}"

    def label(self, shared: set[str]) -> str:
        if self.model:
            return self.name
        own = [word for word in words(self.name) if word not in shared]
        return ", ".join([*own, *(f"{key}={value}" for key, value in self.values.items())]) or self.name or "default"

    def answers_to(self, name: str) -> bool:
        return set(words(name)) <= set(words(self.name))


def words(variant: str) -> list[str]:
    return [word.strip() for word in variant.split(",") if word.strip()]


def shared_words(entries: Iterable[Entry]) -> set[str]:
    variants = [set(words(entry.name)) for entry in entries if not entry.model]
    return set.intersection(*variants) if variants else set()


def complete(config: Config) -> dict[str, Any]:
    """Every key, dotted, with its value as JSON gives it back."""
    return json.loads(json.dumps(flatten(dataclasses.asdict(to_settings(config)))))


def departures(config: Config) -> dict[str, Any]:
    """The keys that are not at their defaults. A key that a later release adds thus changes no stored run.

    >>> departures({"seed": 0, "train": {"steps": "1e3"}})
    {'train.steps': 1000}
    """
    defaults = complete({})
    return {key: value for key, value in complete(config).items() if value != defaults[key]}


def essentials(config: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in config.items() if not key.startswith(INCIDENTAL)}


def newest_step(workdir: storage.PathLike) -> int:
    folder = storage.as_path(workdir) / "checkpoints"
    names = [path.name for path in folder.iterdir()] if folder.exists() else []
    return max((int(name) for name in names if name.isdigit()), default=0)


def slug(name: str) -> str:
    """A file's name. Where characters are lost, a digest keeps it apart from others.

    >>> slug("GPT-2 small"), slug("../up")  # doctest: +ELLIPSIS
    ('GPT-2_small', 'up-...')
    """
    spaceless = name.replace(" ", "_")
    safe = re.sub(r"[^\w.,=+-]+", "-", spaceless, flags=re.ASCII).strip(".-")[:120]
    return safe if safe == spaceless else f"{safe}-{hashlib.sha256(name.encode()).hexdigest()[:8]}".lstrip("-")
