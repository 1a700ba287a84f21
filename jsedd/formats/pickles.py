"""PyTorch's checkpoint files, read without PyTorch and without running anything that they name."""

import pickle
import zipfile
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from etils import epath

from jsedd.errors import InputError, one_line

_STORAGES = {
    "FloatStorage": np.float32,
    "DoubleStorage": np.float64,
    "HalfStorage": np.float16,
    "BFloat16Storage": jnp.bfloat16,
    "LongStorage": np.int64,
    "IntStorage": np.int32,
    "ByteStorage": np.uint8,
    "BoolStorage": np.bool_,
}


class _Tensor(NamedTuple):
    """Where a tensor lies in the archive. An optimiser's tensors, which no one asks for, are never read."""

    storage: tuple[str, str]
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Mapping(dict):
    def __setstate__(self, state: Any) -> None:
        """A state dict carries its modules' versions, which are of no use here."""


class _Ignored:
    def __setstate__(self, state: Any) -> None:
        pass


_ALLOWED: dict[tuple[str, str], Callable[..., Any]] = {
    ("collections", "OrderedDict"): _Mapping,
    ("torch._utils", "_rebuild_tensor_v2"): lambda *arguments: _Tensor(*arguments[:4]),
    ("torch._utils", "_rebuild_parameter"): lambda tensor, *_: tensor,
    # After warm-up the optimiser's learning rate is a NumPy scalar, which is pickled with these four.
    ("numpy._core.multiarray", "scalar"): lambda *_: _Ignored(),
    ("numpy.core.multiarray", "scalar"): lambda *_: _Ignored(),
    ("numpy", "dtype"): lambda *_: _Ignored(),
    ("_codecs", "encode"): lambda *_: _Ignored(),
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module == "torch" and name in _STORAGES:
            return name
        if (module, name) not in _ALLOWED:
            raise InputError(f"its pickle names {module}.{name}, which is neither a tensor nor a plain container")
        # A new function each time, since a pickle can set attributes on whatever it is handed.
        return lambda *arguments: _ALLOWED[module, name](*arguments)

    def persistent_load(self, reference: Any) -> tuple[str, str]:
        _, kind, key, *_ = reference
        return kind, key


def read_torch(path: epath.Path, select: Callable[[Any], dict[str, Any]]) -> dict[str, np.ndarray]:
    """The named tensors that `select` picks from the file's content."""
    try:
        with path.open("rb") as file, zipfile.ZipFile(file) as archive:
            (index,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
            chosen = select(_Unpickler(archive.open(index)).load())
            root = index.removesuffix("data.pkl")
            return {name: _read(archive, root, name, tensor) for name, tensor in chosen.items()}
    except InputError as error:
        raise InputError(f"{path} is refused: {error}") from None
    except OSError as error:
        raise InputError(f"cannot read {path} ({one_line(error)}): check the file") from None
    except Exception as error:  # A damaged pickle can fail in any way.
        raise InputError(f"{path} is truncated or damaged ({one_line(error)}): copy or download it again") from None


def _read(archive: zipfile.ZipFile, root: str, name: str, tensor: Any) -> np.ndarray:
    if not isinstance(tensor, _Tensor):
        raise InputError(f"{name} is not a tensor")
    kind, key = tensor.storage
    dtype = np.dtype(_STORAGES[kind])
    strides = [stride * dtype.itemsize for stride in tensor.strides]
    # Unlike `as_strided`, this constructor checks that the view stays within the buffer.
    return np.ndarray(tensor.shape, dtype, archive.read(f"{root}data/{key}"), tensor.offset * dtype.itemsize, strides)
