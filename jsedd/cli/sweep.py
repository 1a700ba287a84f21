"""Train and evaluate every run of an experiment's grid. A second call does only what is left."""

import argparse
import contextlib
import io
import json
import shlex
import sys
from typing import TYPE_CHECKING, Any

from jsedd.cli.options import add_config, add_distributed, add_json, config_overrides, show
from jsedd.errors import InputError

if TYPE_CHECKING:
    from jsedd.studies.entries import Entry
    from jsedd.studies.ledger import Task


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workdir", required=True, metavar="DIR", help="where the runs and their results are kept")
    add_config(parser, "tiny")
    parser.add_argument("--data", metavar="SOURCE", help="every run's training data (default: the experiment's)")
    parser.add_argument("--valid", metavar="SOURCE", help="every run's validation data")
    parser.add_argument("--index", type=int, metavar="N", help="only this run, as --list numbers them")
    parser.add_argument("--list", action="store_true", help="show each run's index and state, and run nothing")
    parser.add_argument(
        "--model",
        nargs="+",
        action="extend",
        metavar="[NAME=]MODEL",
        default=[],
        help="evaluate these in place of the grid",
    )
    add_json(parser)
    # A sweep itself stays off the devices. It is the child for each task that connects to the other hosts.
    add_distributed(parser, dest="many_hosts")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--connect", dest="distributed", action="store_true", help=argparse.SUPPRESS)


def run(options: argparse.Namespace) -> None:
    from jsedd.studies.entries import shared_words
    from jsedd.studies.ledger import FINISHED, TRAINING, Ledger, Task
    from jsedd.studies.runner import Runner, perform
    from jsedd.studies.sweeps import load_sweep

    if options.child:
        task = Task(**json.load(sys.stdin))
        return perform(task, lambda: _train(task) if task.name == TRAINING else _evaluate(task))

    child = [sys.executable, "-m", "jsedd", "sweep", f"--workdir={options.workdir}", "--child"]
    runner = Runner(child + ["--connect"] * options.many_hosts)
    with runner.stoppable():
        sweep, ledger = (
            load_sweep(options.config or "tiny", _overrides(options), options.model),
            Ledger(options.workdir),
        )
        entries, shared = dict(enumerate(sweep.entries)), shared_words(sweep.entries)
        if options.index is not None:
            if options.index not in entries:
                raise InputError(f"--index is {options.index}: this sweep has 0 to {len(entries) - 1}; see --list")
            entries = {options.index: entries[options.index]}
        for name, command in {pair: None for entry in sweep.entries for pair in entry.evaluations.items()}:
            _parse(name, command, "MODEL")
        ledger.check(sweep)
        work = {_title(index, entry, shared): ledger.tasks(entry) for index, entry in entries.items()}
        if not options.list:
            trainings = [task for tasks in work.values() for task in tasks if task.name == TRAINING]
            if any(task.read()["state"] != FINISHED for task in trainings):
                _check_choices(sweep.entries)
            ledger.add(sweep)
            runner.run(work)

    states = [
        {"index": index, "label": entry.label(shared), "seed": entry.seed, "folder": entry.folder}
        | ledger.progress(entry)
        for index, entry in entries.items()
    ]
    width = max(map(len, work))
    lines = [f"{title:{width}}  {_describe(state)}" for title, state in zip(work, states, strict=True)]
    show(options, {"runs": states}, "\n".join(lines))


def _overrides(options: argparse.Namespace) -> dict[str, str]:
    overrides = config_overrides(options)
    if overrides and options.model:
        raise InputError(f"--model trains nothing, so {next(iter(overrides))} would go unused: leave one of them out")
    return overrides


def _title(index: int, entry: "Entry", shared: set[str]) -> str:
    return f"[{index}] {entry.label(shared)}" + ("" if entry.model else f", seed {entry.seed}")


def _describe(progress: dict[str, Any]) -> str:
    return progress["state"] + "".join(f"\n    {name}: {error}" for name, error in progress["errors"].items())


def _check_choices(entries: list["Entry"]) -> None:
    import jax

    jax.config.update("jax_platforms", "cpu")  # For this process alone: the accelerator is the children's.
    from jsedd.training import run as training
    from jsedd.training.config import to_settings

    for entry in entries:
        try:
            if not entry.model:
                training.check_choices(to_settings(entry.config))
        except InputError as error:
            raise InputError(f"in {entry.folder}, {error}") from None


def _parse(name: str, command: str, model: str) -> argparse.Namespace:
    from jsedd.cli import make_parser

    try:
        verb, *rest = shlex.split(command)
        return make_parser().parse_args([verb, model, *rest, "--json"])
    except ValueError as error:
        raise InputError(f"the evaluation {name!r} must be a command without MODEL and --json: {error}") from None


def _train(task: "Task") -> dict[str, Any]:
    from jsedd.training.run import train

    return {"step": train(task.inputs["config"], task.folder).step}


def _evaluate(task: "Task") -> dict[str, Any]:
    from jsedd.cli import COMMANDS

    options = _parse(task.name, task.inputs["command"], task.inputs.get("model", task.folder))
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        COMMANDS[options.command].run(options)
    return json.loads(printed.getvalue() or "{}")  # Only the first host prints.
