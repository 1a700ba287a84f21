"""From stored tokens to batches: shuffled blocks for training, and every token once for evaluation."""

import sys
from collections.abc import Generator
from contextlib import closing

import numpy as np

from jsedd.data.corpus import Tokens
from jsedd.errors import InputError

Rows = slice | np.ndarray


def train_batches(
    tokens: Tokens, *, length: int, batch_size: int, seed: int, start_step: int, rows: Rows, random_crops: bool
) -> Generator[np.ndarray, None, None]:
    """This host's `rows` of each global batch from `start_step` on, as int32. Close it to stop the prefetching.

    Shuffled epochs of blocks form one endless stream, and step s takes `batch_size` of them from position
    s × batch_size. So the step is all the state there is, and a run resumes on any number of hosts.
    """
    import grain  # It takes seconds to import, and evaluation does without it.

    ids = np.asarray(tokens.ids)
    if ids.ndim == 1 and len(ids) < length:
        raise InputError(f"{len(ids):,} tokens do not fill one block of {length:,}: lower data.length")
    blocks = ids if ids.ndim == 2 else np.lib.stride_tricks.sliding_window_view(ids, length)
    stride = 1 if ids.ndim == 2 else length
    # Grain adds the epoch to its seed, so seeds 0 and 1 would otherwise share their orders.
    order_seed, crop_seed = np.random.SeedSequence(seed % 2**64).generate_state(2).tolist()
    order = grain.MapDataset.range(-(-len(ids) // stride)).shuffle(order_seed).repeat()

    def batch(step: int) -> np.ndarray:
        positions = range(step * batch_size, (step + 1) * batch_size)
        starts = stride * np.array([order[position] for position in np.array(positions)[rows].tolist()], np.int64)
        if random_crops:
            starts += _offsets(crop_seed, positions, stride)[rows]
        # Blocks that overhang are moved inside, which is how the first and the last tokens get their turn.
        return blocks[starts.clip(0, len(blocks) - 1)].astype(np.int32)

    batches = grain.MapDataset.range(start_step, sys.maxsize // batch_size).map(batch)
    with closing(iter(batches.to_iter_dataset(grain.ReadOptions(num_threads=1, prefetch_buffer_size=4)))) as iterator:
        yield from iterator


def _offsets(seed: int, positions: range, stride: int) -> np.ndarray:
    """A shift of up to half a block either way. Philox is a counter-based generator: four words a position."""
    words = np.random.Philox(key=seed, counter=positions.start).random_raw(4 * len(positions))[::4]
    return (words % stride).astype(np.int64) - stride // 2


class Blocks:
    """Consecutive blocks of at most `length` that hold every token once. No block spans two rows.

    >>> ids, sizes = Blocks(Tokens(np.arange(1, 6), None), length=3).take(np.arange(2))
    >>> ids.tolist(), sizes.tolist()
    ([[1, 2, 3], [4, 5, 0]], [3, 2])
    """

    def __init__(self, tokens: Tokens, length: int) -> None:
        self._rows = np.atleast_2d(np.asarray(tokens.ids))
        self.width = min(length, self._rows.shape[1])
        self._per_row = -(-self._rows.shape[1] // self.width)

    def __len__(self) -> int:
        return len(self._rows) * self._per_row

    def take(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The blocks, [n, width] with zeros on the right, and how many tokens each holds, [n]. Both are int32."""
        row, block = np.divmod(np.asarray(indices, np.int64)[:, None], self._per_row)
        columns = block * self.width + np.arange(self.width)
        real = columns < self._rows.shape[1]
        ids = np.where(real, self._rows[row, np.where(real, columns, 0)], 0)
        return ids.astype(np.int32), real.sum(axis=1, dtype=np.int32)
