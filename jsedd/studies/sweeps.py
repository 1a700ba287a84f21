"""The edge where a sweep is read: an experiment's `get_sweep` in, checked entries out."""

import itertools
import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from jsedd.errors import InputError, choose
from jsedd.studies.entries import Entry, complete, departures, newest_step, slug
from jsedd.training.config import ask_experiment, load_config

VALIDATION = "validation"
# What `get_sweep` may return. A key of `str` stands for any name, and a tuple for a choice.
_SHAPE = {
    "grid": {str: [object]},
    "seeds": [int],
    "models": {str: str},
    "evaluations": {str: (str, {"command": str, "only": [str]})},
    "published": {"source": str, "figures": {str: {str: (float, int)}}, "metrics": {str: str}, "bounds": [str]},
}


@dataclass(frozen=True)
class Sweep:
    name: str
    entries: list[Entry]
    published: dict[str, Any]


def load_sweep(name: str, overrides: Mapping[str, Any], models: Sequence[str] = ()) -> Sweep:
    """An override pins its axis of the grid. `models`, each MODEL or NAME=MODEL, take the place of the grid."""
    answer = ask_experiment(name, "sweep", default={})
    # Through JSON, so that tuples, ranges and NumPy's values come out as they will be stored.
    sweep = json.loads(json.dumps(answer, default=_plain))
    _check(sweep, _SHAPE, "get_sweep()")
    published = sweep.get("published", {})
    if published.get("figures") and not published.get("source"):
        raise InputError(f"the published figures of {name} have no source: add one, as 'source'")

    evaluations = {
        title: {"command": each} if isinstance(each, str) else each
        for title, each in sweep.get("evaluations", {}).items()
    }
    for title, evaluation in evaluations.items():
        if title in ("", VALIDATION, "training") or not evaluation.get("command", "").strip():
            raise InputError(f"the evaluation {title!r} has no command, or a name that is taken: change it")
        verb, *flags = evaluation["command"].split()
        if verb == "judge" and title in published.get("figures", {}):
            # Noted now, because a report may see no run that has this evaluation.
            metric = "mauve" if any(flag.startswith("--against") for flag in flags) else "generative_perplexity"
            published.setdefault("metrics", {}).setdefault(title, metric)
    _refuse_twins(map(slug, evaluations))

    entries = [_given(model) for model in models] or list(_runs(name, sweep, overrides))
    entries += [_model(title, model) for title, model in sweep.get("models", {}).items()]
    _refuse_twins(entry.folder for entry in entries)
    return Sweep(name, [replace(entry, evaluations=_suited(evaluations, entry)) for entry in entries], published)


def _runs(name: str, sweep: dict[str, Any], overrides: Mapping[str, Any]) -> Iterator[Entry]:
    """Seed by seed, so that the first runs to finish make a whole table."""
    source, _, own_variant = name.partition(":")
    grid = {key: [overrides[key]] if key in overrides else axis for key, axis in sweep.get("grid", {}).items()}
    if "seed" in grid:
        raise InputError(f"the grid of {name} has 'seed': list them as 'seeds', beside the grid")
    variants = grid.pop("variant", [own_variant])
    seeds = [{}] if "seed" in overrides or "seeds" not in sweep else [{"seed": seed} for seed in sweep["seeds"]]
    for seed, variant, *values in itertools.product(seeds, variants, *grid.values()):
        point = dict(zip(grid, values, strict=True))
        config = complete(load_config(f"{source}:{variant}", {**point, **seed, **overrides}))
        yield Entry(str(variant), {key: config.get(key, value) for key, value in point.items()}, departures(config))


def _given(model: str) -> Entry:
    name, equals, path = model.partition("=")
    # A run's own folder may have an equals sign.
    return _model(name, path) if equals and "/" not in name else _model(model, model)


def _model(name: str, model: str) -> Entry:
    if not (name and model):
        raise InputError(f"the model {name!r} is {model!r}: give both a name and a MODEL")
    return Entry(name, model=model, step=newest_step(model))


def _suited(evaluations: dict[str, dict[str, Any]], entry: Entry) -> dict[str, str]:
    return {
        title: evaluation["command"]
        for title, evaluation in evaluations.items()
        if any(map(entry.answers_to, evaluation.get("only", [""])))
    }


def _refuse_twins(names: Iterator[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"the sweep has {name} {count} times: list each value, seed and name once")


def _plain(value: Any) -> Any:
    for conversion in ("tolist", "to_dict", "__fspath__"):
        if hasattr(value, conversion):
            return getattr(value, conversion)()
    if isinstance(value, range):
        return list(value)
    raise InputError(f"get_sweep returned a {type(value).__name__}: use dicts, lists, text and numbers")


def _check(value: Any, shape: Any, where: str) -> None:
    if isinstance(shape, tuple):
        shape = next((each for each in shape if type(value) in (each, type(each))), shape[0])
    kind = shape if isinstance(shape, type) else type(shape)
    if not issubclass(type(value), kind) or (kind is list and not value):
        wanted = "list with something in it" if kind is list else kind.__name__
        raise InputError(f"{where} has {value!r}: it must be a{'n' * (kind is int)} {wanted}")
    if kind is list:
        for item in value:
            _check(item, shape[0], where)
    elif kind is dict:
        for key, item in value.items():
            _check(item, shape.get(str) or choose(shape, key, f"key of {where},"), f"{where}[{key!r}]")
