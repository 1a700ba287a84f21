"""One array of token ids that lies in several files."""

import bisect
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np


class Shards:
    """Flat parts of the given `sizes`, joined and seen in `shape`, which may leave out their end.

    A part is opened by `load` when it is first read.

    >>> parts = [np.arange(3), np.arange(3, 8)]
    >>> Shards(parts.__getitem__, [3, 5], (3, 2), parts[0].dtype)[1:].tolist()
    [[2, 3], [4, 5]]
    """

    def __init__(
        self, load: Callable[[int], np.ndarray], sizes: Sequence[int], shape: tuple[int, ...], dtype: np.dtype
    ) -> None:
        self.shape, self.ndim, self.size, self.dtype = shape, len(shape), math.prod(shape), dtype
        self._part = functools.cache(load)
        self._starts = list(itertools.accumulate(sizes, initial=0))

    @classmethod
    def of(cls, ids: "np.ndarray | Shards") -> "Shards":
        if isinstance(ids, Shards):
            return ids
        return cls(lambda _: np.asarray(ids).reshape(-1), [ids.size], ids.shape, ids.dtype)

    def windows(self, starts: np.ndarray, width: int) -> np.ndarray:
        """`width` ids from each flat position, [n, width], with zeros past the end."""
        result = np.zeros((len(starts), width), self.dtype)
        for row, start in zip(result, starts.tolist(), strict=True):
            at, stop = start, min(start + width, self.size)
            while at < stop:
                index = bisect.bisect_right(self._starts, at) - 1
                run = self._part(index)[at - self._starts[index] : stop - self._starts[index]]
                row[at - start : at - start + len(run)] = run
                at += len(run)
        return result

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> np.ndarray:
        """A copy of consecutive rows."""
        start, stop, step = rows.indices(len(self))
        width = math.prod(self.shape[1:])
        flat = self.windows(np.array([start * width]), max(0, stop - start) * width)
        return flat.reshape(-1, *self.shape[1:])[::step]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self[:], dtype)
