"""Run each row's sides in turn, each as a process of its own, and write benchmark.json and benchmark.png."""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
from dataclasses import asdict, replace
from pathlib import Path
from typing import IO

from benchmarks import results, table
from benchmarks.work import Answer, Work, median
from jsedd.errors import InputError, JseddError, choose

_MICRO: dict = {"width": 16, "blocks": 1, "heads": 2, "vocab_size": 50, "length": 16, "repeats": 2}


def ask(command: list[str], work: Work) -> Answer:
    """The JSON on a side's last line. Its peak memory is the process's, unless it states its device's."""
    environment = {**os.environ, "JAX_ENABLE_COMPILATION_CACHE": "false"}
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        child = subprocess.Popen([*command, json.dumps(asdict(work))], stdout=out, stderr=err, env=environment)
        _, child.returncode, usage = os.wait4(child.pid, 0)
        printed, said = _last_line(out), _last_line(err)
    if child.returncode:
        raise JseddError(f"`{shlex.join(command)}` failed on {work.kind} ({said}): run it alone to see why")
    try:
        answer = {"peak_bytes": 1024 * usage.ru_maxrss} | json.loads(printed)
        if work.kind not in ("fit", "ablate") and not median(answer) > 0:
            raise ValueError
    except (ValueError, TypeError, KeyError):
        raise InputError(f'`{shlex.join(command)}` printed {printed[:60]!r}: end with {{"seconds": [...]}}') from None
    return answer


def _last_line(file: IO[str]) -> str:
    file.seek(0)
    return file.read().strip().rpartition("\n")[2]


def run(options: argparse.Namespace) -> None:
    commands = {side: [sys.executable, "-m", "benchmarks.sides", side] for side in ("jsedd", "twin", "paper")}
    commands |= {"peer": shlex.split(options.peer)} if options.peer else {}
    device = ask(commands["jsedd"], Work("matmul", repeats=1))["device"]
    rows, product = (
        table.rows(device != "cpu", options.text8, options.prose, options.model),
        table.matmul(device != "cpu"),
    )
    groups = dict.fromkeys(row.group for row in rows)
    chosen = [choose({name: name for name in groups}, name, "group") for name in options.only or groups]
    options.out.mkdir(parents=True, exist_ok=True)

    rates: dict[str, list[float]] = {side: [] for side in ("jsedd", "peer") if side in commands}
    done: list[results.Result] = []
    for group in chosen:
        for side, measured in rates.items():  # Again and again, because a shared machine's speed drifts.
            measured.append(8 * product.length * product.width**2 / median(ask(commands[side], product)))
        print("matrix products:", ", ".join(f"{side} {each[-1] / 1e9:,.0f} GFLOP/s" for side, each in rates.items()))
        for row in (row for row in rows if row.group == group):
            work = replace(row.work, **_MICRO, steps=min(row.work.steps, 4)) if options.micro else row.work
            sides = {side: ask(commands[side], work) for side in ("jsedd", *row.targets) if side in commands}
            done.append(asdict(replace(row, work=work)) | {"sides": sides})
            for result in done:
                result["ratios"] = results.ratios(result["sides"], rates)
            print(results.describe(done[-1], statistics.median(rates["jsedd"])), flush=True)
            record = {"format_version": 1, "device": device, "matmul_flops_per_second": rates, "rows": done}
            (options.out / "benchmark.json").write_text(json.dumps(record, indent=2))
    results.plot(done, options.out / "benchmark.png")


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/benchmark"), help="a folder (%(default)s)")
    parser.add_argument("--peer", metavar="COMMAND", help="is given a work as JSON, and prints its timings as JSON")
    parser.add_argument("--text8", default="", metavar="FILE", help="for the groups learn and ablate")
    parser.add_argument("--prose", default="", metavar="FILE", help="English text, for the group bound")
    parser.add_argument("--model", default="FacebookAI/roberta-base", help="a trained MODEL, for the group bound")
    groups = dict.fromkeys(row.group for row in table.rows(False, "any", "any", ""))
    parser.add_argument("--only", nargs="+", metavar="GROUP", help=f"some of {', '.join(groups)}")
    parser.add_argument("--micro", action="store_true", help="a toy network, only to see that every side works")
    try:
        run(parser.parse_args())
    except (JseddError, OSError) as error:
        print(f"benchmarks: {error}", file=sys.stderr)
        return getattr(error, "exit_code", 2)
    return 0


if __name__ == "__main__":
    sys.exit(main())
