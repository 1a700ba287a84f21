"""Arrays of token ids, such as those that come ready-made in .npy files."""

import tokenize
from collections.abc import Iterator, Sequence

import numpy as np
from etils import epath

from jsedd import storage
from jsedd.data.shards import Shards
from jsedd.data.textfile import reading
from jsedd.errors import InputError


def slabs(ids: np.ndarray | Shards, size: int = 2**20) -> Iterator[np.ndarray]:
    """`ids` in runs of whole rows, about `size` tokens each."""
    step = max(1, size // (ids.shape[1] if ids.ndim == 2 else 1))
    return (ids[start : start + step] for start in range(0, len(ids), step))


def counted(ids: np.ndarray, padding: int | None) -> np.ndarray:
    """Which ids are a text's own: not its prompt, where an id is stored as ~id, nor `padding` after the first.

    >>> counted(np.array([[~1, 2, 9, 9]]), padding=9).tolist()
    [[False, True, True, False]]
    """
    own = ids >= 0
    if padding is not None:
        own[..., 1:] &= (ids[..., 1:] != padding) | (ids[..., :-1] != padding)
    return own


def read_ids(paths: Sequence[epath.Path], vocab_size: int, cure: str) -> Iterator[np.ndarray]:
    """The files' ids in slabs, checked to lie below `vocab_size`; `cure` says what to do if they do not."""
    row_shape = None
    for path in paths:
        ids = _open(path)
        if row_shape not in (None, ids.shape[1:]):
            raise InputError(
                f"{path} has shape {ids.shape}, unlike {paths[0]}: use only streams, or only rows of one width"
            )
        row_shape = ids.shape[1:]
        for slab in slabs(ids):
            if slab.min() < 0:
                raise InputError(f"{path} holds the negative token id {slab.min()}: ids count from 0; remove padding")
            if slab.max() >= vocab_size:
                raise InputError(f"{path} holds token id {slab.max()}, out of range 0 to {vocab_size - 1}: {cure}")
            yield slab


def _open(path: epath.Path) -> np.ndarray:
    with reading(path):
        try:
            ids = np.lib.format.open_memmap(storage.on_disk(path), mode="r")
        except (ValueError, OverflowError, SyntaxError, tokenize.TokenError) as error:
            raise InputError(
                f"{path} is truncated, pickled or not a .npy file ({str(error).splitlines()[0][:100]}):"
                " write an integer array with numpy.save"
            ) from None
    if ids.size == 0:
        raise InputError(f"{path} is empty: save at least one token id in it")
    if ids.dtype.kind not in "iu":
        raise InputError(f"{path} holds {ids.dtype} values, not token ids: save integers, as with .astype('int32')")
    if ids.ndim not in (1, 2):
        raise InputError(f"{path} has shape {ids.shape}: save a 1-D stream, or a 2-D array with one sequence a row")
    return ids
