"""The errors a user can cause. Each message is one line: the cause, then the cure."""

import argparse
import difflib
import textwrap
from collections.abc import Iterable, Mapping
from typing import NoReturn, TypeVar

T = TypeVar("T")


class JseddError(Exception):
    """The family's base. The command line prints the message and exits with `exit_code`."""

    exit_code = 1


class InputError(JseddError, ValueError):
    """A file, flag, config key or argument that cannot be used."""

    exit_code = 2


class NonFiniteError(JseddError, ArithmeticError):
    """A loss or a network output that is NaN or infinite."""


class Preempted(JseddError):
    """Training was asked to stop, and saved first. The same command continues it."""

    exit_code = 75


class OneLineParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")


def suggest(name: str, known: Iterable[str]) -> str:
    """The cure for an unknown name.

    >>> suggest("absorbe", ["absorb", "uniform"])
    "did you mean 'absorb'?"
    """
    names = list(known)
    nearest = difflib.get_close_matches(name, names, n=1)
    return f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(names)}"


def choose(table: Mapping[str, T], name: str, what: str) -> T:
    """Look `name` up in a name table, or say which names there are."""
    if name not in table:
        raise InputError(f"unknown {what} {name!r}: {suggest(name, table)}")
    return table[name]


def one_line(error: BaseException) -> str:
    """Another library's error, short enough to quote."""
    # TensorStore appends its source locations and its whole specification.
    message = " ".join(str(error).partition(" [source locations")[0].partition(" [tensorstore_spec")[0].split())
    return f"{type(error).__name__}: {textwrap.shorten(message, 400, placeholder=' …')}"
