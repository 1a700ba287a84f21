"""From stored tokens to batches: shuffled blocks for training, and every token once for evaluation."""

import sys
from collections.abc import Generator
from contextlib import closing

import numpy as np

from jsedd.data.corpus import Tokens
from jsedd.data.shards import Shards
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

    ids = Shards.of(tokens.ids)
    if ids.ndim == 1 and len(ids) < length:
        raise InputError(f"{len(ids):,} tokens do not fill one block of {length:,}: lower data.length")
    width = ids.shape[1] if ids.ndim == 2 else length
    count = -(-ids.size // width)
    # Grain adds the epoch to its seed, so seeds 0 and 1 would otherwise share their orders.
    order_seed, crop_seed = np.random.SeedSequence(seed % 2**64).generate_state(2).tolist()
    shuffled = grain.experimental.index_shuffle

    def block(position: int) -> int:
        """What `MapDataset.range(count).shuffle(order_seed).repeat()` has there, without its cost for each lookup."""
        epoch, index = divmod(position, count)
        return shuffled(index, max_index=count - 1, seed=(order_seed + epoch) % 2**32, rounds=4)

    def batch(step: int) -> np.ndarray:
        positions = range(step * batch_size, (step + 1) * batch_size)
        starts = width * np.array([block(position) for position in np.array(positions)[rows].tolist()], np.int64)
        if random_crops and ids.ndim == 1:
            starts += _offsets(crop_seed, positions, width)[rows]
        # Blocks that overhang are moved inside, which is how the first and the last tokens get their turn.
        return ids.windows(starts.clip(0, ids.size - width), width).astype(np.int32)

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
        self._ids = Shards.of(tokens.ids)
        self._row = self._ids.shape[-1]
        self.width = min(length, self._row)
        self._per_row = -(-self._row // self.width)

    def __len__(self) -> int:
        return self._ids.size // self._row * self._per_row

    def take(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The blocks, [n, width] with zeros on the right, and how many tokens each holds, [n]. Both are int32."""
        row, block = np.divmod(np.asarray(indices, np.int64), self._per_row)
        real = block[:, None] * self.width + np.arange(self.width) < self._row
        ids = np.where(real, self._ids.windows(row * self._row + block * self.width, self.width), 0)
        return ids.astype(np.int32), real.sum(axis=1, dtype=np.int32)
