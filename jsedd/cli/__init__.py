"""The command line. A command's file has `add_arguments` and `run`, and imports JAX only inside `run`."""

import argparse
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

import jsedd
from jsedd import console
from jsedd.cli import evaluate, export, judge, plan, prepare, process, report, sample, sweep, train
from jsedd.cli.options import pop_overrides
from jsedd.errors import JseddError, OneLineParser, one_line

COMMANDS = {
    "train": train,
    "sample": sample,
    "eval": evaluate,
    "judge": judge,
    "export": export,
    "prepare": prepare,
    "plan": plan,
    "sweep": sweep,
    "report": report,
}


def make_parser() -> argparse.ArgumentParser:
    parser = OneLineParser(prog="jsedd", description=jsedd.__doc__, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=jsedd.__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in COMMANDS.items():
        module.add_arguments(
            commands.add_parser(name, help=module.__doc__, description=module.__doc__, allow_abbrev=False)
        )
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: console.say(f"warning: {message}")
            return _dispatch(list(sys.argv[1:] if arguments is None else arguments))
    except JseddError as error:
        return _report(str(error), error.exit_code)
    except BrokenPipeError:  # As after `| head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except OSError as error:
        bad_path = isinstance(error, PermissionError | FileNotFoundError | NotADirectoryError | IsADirectoryError)
        return _report(f"{error}: check the path, its permissions and the free space, then run again", 1 + bad_path)
    except KeyboardInterrupt:
        return _report("interrupted", 128 + signal.SIGINT)
    except (RuntimeError, ValueError, MemoryError) as error:
        if isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error):
            return _report(f"out of memory ({one_line(error)}): use a smaller batch, or train.accumulate", 1)
        raise


def _dispatch(arguments: list[str]) -> int:
    overrides = pop_overrides(arguments) if arguments[:1] in (["train"], ["plan"], ["sweep"]) else {}
    options = make_parser().parse_args(arguments, argparse.Namespace(overrides=overrides))
    if not getattr(options, "distributed", False):
        return COMMANDS[options.command].run(options) or 0
    from jsedd import hosts

    with hosts.connected():
        return COMMANDS[options.command].run(options) or 0


def program() -> NoReturn:
    """`main`, with the settings that suit a process of jsedd's own."""
    process.quieten_libraries()
    process.stay_offline_without_a_tpu()
    process.keep_freed_memory()
    process.keep_compiled_programs()
    sys.exit(main())


def _report(message: str, exit_code: int) -> int:
    print(f"jsedd: {' '.join(message.splitlines())}", file=sys.stderr, flush=True)
    return exit_code
