"""The rows of a report: runs that differ only by seed, with the published figures that belong beside them."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from jsedd import storage
from jsedd.errors import InputError
from jsedd.formats.workdir import Workdir
from jsedd.studies.entries import Entry, complete, essentials, shared_words, words
from jsedd.studies.ledger import TRAINING, Ledger
from jsedd.studies.outcomes import Outcome, Result, of_entry, of_workdir
from jsedd.studies.sweeps import VALIDATION


@dataclass(frozen=True)
class Published:
    value: float
    source: str
    bound: bool


@dataclass
class Group:
    label: str
    outcomes: list[Outcome] = field(default_factory=list)  # Empty for a row that is only published.
    published: dict[str, Published] = field(default_factory=dict)  # By column.

    def results(self, column: str) -> list[Result]:
        return [outcome.results[column] for outcome in self.outcomes if column in outcome.results]

    def absence(self, column: str) -> str:
        """Why there is no result; "" if none was asked for."""
        asked = [each for each in self.outcomes if column in (VALIDATION, *each.entry.evaluations)]
        states = {(each.missing.get(TRAINING) or each.missing.get(column, ("", "")))[0] for each in asked}
        return ", ".join(sorted(states - {""}))


@dataclass
class Study:
    groups: list[Group] = field(default_factory=list)
    metrics: dict[str, str] = field(default_factory=dict)  # The field that a column shows, where one was chosen.


def gather(paths: Sequence[storage.PathLike]) -> Study:
    study, plain = Study(), []
    ledgers = list({str(ledger.path): ledger for ledger in map(Ledger, paths)}.values())
    for ledger in ledgers:
        if ledger.exists():
            _add_sweep(study, ledger, f"{ledger.path.name}: " if len(ledgers) > 1 else "")
        elif ledger.path.is_dir() and Workdir(ledger.path).exists():
            plain.append(of_workdir(Workdir(ledger.path)))
        else:
            raise InputError(f"{ledger.path} has no sweep.json or run.json: name a sweep's folder or a workdir")
    study.groups += _tell_apart([Group(_common_name(outcomes), outcomes) for outcomes in _by_config(plain)])
    study.groups.sort(key=lambda group: not group.outcomes)
    return study


def _add_sweep(study: Study, ledger: Ledger, prefix: str) -> None:
    entries, papers = ledger.read()
    shared = shared_words(entries)
    outcomes = [of_entry(ledger, entry) for entry in entries]
    groups = _tell_apart([Group(prefix + each[0].entry.label(shared), each) for each in _by_config(outcomes)])
    only_published: dict[str, Group] = {}
    for paper in papers.values():
        figures = paper.get("figures", {})
        # "smoke" says nothing about a run that is compared with a paper's, but "medium" does, even if all have it.
        idle = shared - {word for column in figures.values() for name in column for word in words(name)}
        for column in [*figures, *paper.get("metrics", {})]:
            metric = paper.get("metrics", {}).get(column, "")
            if study.metrics.setdefault(column, metric) != metric:
                raise InputError(f"these sweeps show different metrics as {column!r}: report on them one at a time")
            for name, value in figures.get(column, {}).items():
                ours = [group for group in groups if _is_named(group.outcomes[0].entry, name, idle)]
                for group in ours or [only_published.setdefault(name, Group(name))]:
                    bound = name in paper.get("bounds", ()) or _is_bounded(group, column)
                    group.published[column] = Published(value, paper["source"], bound)
    study.groups += [*groups, *only_published.values()]


def _is_named(entry: Entry, name: str, idle: set[str]) -> bool:
    return set(words(entry.name)) - idle == set(words(name))


def _is_bounded(group: Group, column: str) -> bool:
    diffusion_runs = any(not (each.entry.model or each.exact) for each in group.outcomes)
    return diffusion_runs or any(result.get("kind") == "upper_bound" for result in group.results(column))


def _identity(outcome: Outcome) -> dict[str, Any]:
    """All that makes two runs different experiments."""
    config = essentials(complete(outcome.entry.config))
    del config["seed"]
    return config


def _by_config(outcomes: Iterable[Outcome]) -> list[list[Outcome]]:
    found: dict[str, list[Outcome]] = {}
    for outcome in outcomes:
        key = json.dumps([outcome.entry.name, outcome.entry.values, _identity(outcome)], sort_keys=True)
        found.setdefault(key, []).append(outcome)
    for same in found.values():
        for seed, count in Counter(outcome.entry.seed for outcome in same).items():
            if count > 1:
                twins = " and ".join(str(outcome.folder) for outcome in same if outcome.entry.seed == seed)
                raise InputError(f"{twins} have one config and one seed, so they would count twice: leave one out")
    return list(found.values())


def _common_name(outcomes: list[Outcome]) -> str:
    """Several folders' names without their seeds, as in `absorb-0` or `absorb/seed-0`."""
    folders = [outcome.folder for outcome in outcomes]
    names = [re.sub(r"[-_,]?(seed[-_=]?)?\d+$", "", folder.name) or folder.parent.name for folder in folders]
    return " + ".join(dict.fromkeys(names)) if folders[1:] else folders[0].name


def _tell_apart(groups: list[Group]) -> list[Group]:
    """Namesakes get the keys in which they differ."""
    for label in {group.label for group in groups}:
        namesakes = [group for group in groups if group.label == label]
        configs = [_identity(group.outcomes[0]) for group in namesakes]
        keys = [key for key, value in configs[0].items() if any(config[key] != value for config in configs)]
        for group, config in zip(namesakes, configs, strict=True):
            group.label = ", ".join([label, *(f"{key}={config[key]}" for key in keys)])
    return groups
