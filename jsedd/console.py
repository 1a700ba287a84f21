"""Messages and progress bars. They go to stderr, which leaves stdout to results."""

import sys

from tqdm import tqdm

_muted = False


def mute() -> None:
    """Silence this process: of many hosts, only the first one talks."""
    global _muted
    _muted = True


def say(message: str) -> None:
    if not _muted:
        tqdm.write(message, file=sys.stderr)


class _LogLines:
    """Turns a bar's redraws into whole lines, for a log file."""

    def write(self, text: str) -> None:
        if text.strip():
            print(text.strip(), file=sys.stderr, flush=True)


def progress(description: str, total: int | None, unit: str = "tok", initial: int = 0) -> tqdm:
    """A bar with the rate and the time left. Quick work shows nothing; a log file gets a line every ten seconds."""
    interactive = sys.stderr.isatty() or "ipykernel" in sys.modules
    return tqdm(
        desc=description,
        total=total,
        initial=initial,
        unit=unit,
        unit_scale=True,
        disable=_muted,
        leave=False,
        delay=1 if interactive else 2,
        mininterval=0.2 if interactive else 10,
        miniters=0,
        dynamic_ncols=interactive,
        ascii=None if interactive else True,
        file=sys.stderr if interactive else _LogLines(),
    )
