"""Messages and progress bars. They go to stderr, which leaves stdout to results."""

import shutil
import sys
import time
from typing import Self

from tqdm import tqdm

_muted = False


def mute() -> None:
    """Silence this process: of many hosts, only the first one talks."""
    global _muted
    _muted = True


def say(message: str) -> None:
    if not _muted:
        tqdm.write(message, file=sys.stderr)


def result(text: str) -> None:
    if not _muted:
        print(text, flush=True)


class Live:
    """Text that is redrawn in place in a terminal, and gone at the end."""

    _FRAME_SECONDS = 0.04

    def __init__(self) -> None:
        self._height, self._drawn_at = 0, 0.0

    def draw(self, text: str) -> None:
        columns, rows = shutil.get_terminal_size()
        # Half the columns, for scripts whose characters are two wide. A line that wrapped could not be erased.
        width = max(1, (columns - 1) // (1 if all(ord(sign) < 0x2E80 for sign in text) else 2))
        lines = ["".join(sign if sign.isprintable() else " " for sign in line) for line in text.split("\n")]
        cut = [line[start : start + width] for line in lines for start in range(0, len(line) or 1, width)]
        time.sleep(max(0, self._drawn_at + self._FRAME_SECONDS - time.monotonic()))
        self._replace(cut[: rows - 1])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._replace([])

    def _replace(self, lines: list[str]) -> None:
        erase = f"\x1b[{self._height}F\x1b[J" if self._height else ""
        print(erase + "".join(f"{line}\n" for line in lines), end="", file=sys.stderr, flush=True)
        self._height, self._drawn_at = len(lines), time.monotonic()


class _LogLines:
    """Turns a bar's redraws into whole lines, for a log file."""

    def write(self, text: str) -> None:
        if text.strip():
            print(text.strip(), file=sys.stderr, flush=True)


def progress(description: str, total: int | None, unit: str = "tok", initial: int = 0, hidden: bool = False) -> tqdm:
    """A bar with the rate and the time left. Quick work shows nothing; a log file gets a line every ten seconds."""
    interactive = sys.stderr.isatty() or "ipykernel" in sys.modules
    return tqdm(
        desc=description,
        total=total,
        initial=initial,
        unit=unit,
        unit_scale=True,
        disable=_muted or hidden,
        leave=False,
        position=None if interactive else 0,
        delay=1 if interactive else 2,
        mininterval=0.2 if interactive else 10,
        miniters=0,
        dynamic_ncols=interactive,
        ascii=None if interactive else True,
        file=sys.stderr if interactive else _LogLines(),
    )
