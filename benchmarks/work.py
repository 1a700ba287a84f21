"""What a side is asked to do, and how it is timed. A peer gets a `Work` as JSON, and answers as `measure` does."""

import itertools
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Answer = dict[str, Any]


@dataclass(frozen=True)
class Work:
    """The defaults are the paper's small absorbing model."""

    kind: str  # A peer is asked for matmul ([length, width] by [width, 4 width]), train and sample.
    batch: int = 1
    length: int = 64
    steps: int = 0
    output: str = "score"  # Or "denoiser", without a time input; or "autoregressive".
    vocab_size: int = 50_257
    width: int = 768
    blocks: int = 12
    heads: int = 12
    dtype: str = "float32"
    repeats: int = 3
    model: str = ""  # For a bound, whose variance needs trained weights and real text.
    data: str = ""


def measure(warm_up: Callable[[], Any], run: Callable[[int], Any], repeats: int) -> Answer:
    """Both must wait for their results. `run` is given the repeat's number, as a seed."""
    marks = [time.perf_counter()]
    for action in (lambda _: warm_up(), *[run] * repeats):
        action(len(marks))
        marks.append(time.perf_counter())
    first, *seconds = (end - start for start, end in itertools.pairwise(marks))
    return {"warm_up_seconds": first, "seconds": seconds}


def median(answer: Answer) -> float:
    return statistics.median(answer["seconds"])
