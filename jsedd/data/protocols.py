"""The SEDD paper's ways of preparing a data set: what a row is, how it is detokenised, and how rows become blocks."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

GROUP = 1000  # Rows that are joined and cut into blocks together.

Rule = Callable[[str], str]


@dataclass(frozen=True)
class Protocol:
    rules: tuple[Rule, ...] = ()  # Each is one pass over a row, in time that is linear in its length.
    row: Rule = lambda line: line.removesuffix("\n")  # The row that a line of a plain text file stands for.

    def detokenize(self, row: str) -> str:
        """
        >>> PROTOCOLS["sedd-ptb"].detokenize("it was n't <unk> 's $ N loss")
        "it wasn't ?'s $1 loss"
        """
        for rule in self.rules:
            row = rule(row)
        return row


def pack(runs: Iterable[tuple[np.ndarray, bool]], end_of_text: np.ndarray, length: int) -> Iterator[np.ndarray]:
    """Blocks, [n, length], of runs of ids that each say whether they start a row. A group's remainder is dropped.

    >>> [blocks.tolist() for blocks in pack([(np.array([1, 2]), True), (np.array([3]), True)], np.array([0]), 4)]
    [[[1, 2, 0, 3]]]
    """
    held, size = list[np.ndarray](), 0
    for ids in _ended(runs, end_of_text):
        if ids is None:
            held, size = [], 0
            continue
        held.append(ids)
        if (size := size + len(ids)) >= length:
            joined, size = np.concatenate(held), size % length
            yield joined[: len(joined) - size].reshape(-1, length)
            held = [joined[len(joined) - size :]]


def _ended(runs: Iterable[tuple[np.ndarray, bool]], end_of_text: np.ndarray) -> Iterator[np.ndarray | None]:
    """The runs, with an end-of-text after each row and None after each group."""
    rows = 0
    for ids, first in runs:
        if first and rows:
            yield end_of_text
            if rows % GROUP == 0:
                yield None
        rows += first
        yield ids
    if rows:
        yield end_of_text


def _swap(old: str, new: str) -> Rule:
    return lambda row: row.replace(old, new)


def _close_up(spaced: str) -> Rule:
    return _swap(spaced, spaced.replace(" ", ""))


def _substitute(pattern: str, new: str) -> Rule:
    compiled = re.compile(pattern)
    return lambda row: compiled.sub(new, row)


def _strip_inside(opening: str, closing: str) -> Rule:
    # A mark that is never closed takes the rest of the row, or each such mark would search it again.
    pair = re.compile(rf"{re.escape(opening)}([^{re.escape(closing)}]*)({re.escape(closing)})?")
    return lambda row: pair.sub(lambda match: opening + match[1].strip() + closing if match[2] else match[0], row)


def _unpad(opening: str, closing: str) -> Rule:
    """Only a pair with a space inside both marks counts, so an apostrophe opens none."""
    marks = re.escape(opening + closing)
    return _substitute(rf"({re.escape(opening)}) ([^{marks}]+) ({re.escape(closing)})", r"\1\2\3")


_PTB = (
    _close_up(" 's"),
    _swap("s ' ", "s' "),
    _close_up(" n't"),
    _swap("\\/", "/"),
    _substitute("(?<= )N(?= )", "1"),
    _close_up("$ 1"),
    _close_up("# 1"),
    _swap("<unk>", "?"),
)
_WIKITEXT = (
    _close_up("s '"),
    *(_swap(f" @{mark}@ ", mark) for mark in "-,."),
    *(_swap(f" {mark} ", f"{mark} ") for mark in ":;.!?,"),
    *(_strip_inside(pair[0], pair[1]) for pair in ("()", "[]", "{}", '""', "''")),
    *map(_close_up, ("= = = =", "= = =", "= =", " ° ", " \n", "\n ")),
    _swap(" N ", " 1 "),
    _close_up(" 's"),
)
_LAMBADA = (_substitute("[“”]", '"'), lambda row: "\n" + row.strip())
_LM1B = (
    *map(_close_up, ("http : / / ", "https : / / ")),
    _substitute(r" (?='\w)", ""),
    _substitute(r"(?<=\w) (?=\.(?: |$))", ""),
    _substitute(r" (?=[?!,:;])", ""),
    _close_up(" / "),
    *(_unpad(pair[0], pair[1]) for pair in ('""', "''", "()", "[]")),
    *map(_close_up, ("$ ", "£ ")),
)

PROTOCOLS = {
    "sedd-ptb": Protocol(_PTB, row=str.strip),
    "sedd-wikitext": Protocol(_WIKITEXT, row=lambda line: line if line.strip() else ""),
    "sedd-lambada": Protocol(_LAMBADA),
    "sedd-lm1b": Protocol(_LM1B),
    "sedd-openwebtext": Protocol(),
}
