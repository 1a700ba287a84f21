"""Named tensors: in safetensors files, and checked against those that a model needs."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
import safetensors
import safetensors.numpy
from etils import epath
from jaxtyping import PyTree

from jsedd import storage
from jsedd.errors import InputError, one_line
from jsedd.sharding import leaf_name

SAFETENSORS = "model.safetensors"
_DTYPES = {"F64": np.float64, "F32": np.float32, "F16": np.float16, "BF16": jnp.bfloat16}
# Buffers that `transformers` stores beside the weights.
_INDICES = (".position_ids", ".token_type_ids", ".attn.bias")

Tensors = dict[str, np.ndarray]


def named(tree: PyTree) -> dict:
    return {leaf_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def nested(tensors: Mapping, like: PyTree) -> PyTree:
    """The inverse of `named`."""
    return jax.tree.map_with_path(lambda path, _: tensors[leaf_name(path)], like)


def read_safetensors(path: epath.Path) -> Tensors:
    try:
        stored = dict(safetensors.deserialize(path.read_bytes()))
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is truncated or damaged ({one_line(error)}): copy or download it again") from None
    except OSError as error:
        raise InputError(f"cannot read {path} ({one_line(error)}): check the file") from None
    stored = {name: tensor for name, tensor in stored.items() if not name.endswith(_INDICES)}
    for name, tensor in stored.items():
        if tensor["dtype"] not in _DTYPES:
            raise InputError(f"{path}: the tensor {name} is {tensor['dtype']}: store the weights as floats")
    return {name: np.frombuffer(t["data"], _DTYPES[t["dtype"]]).reshape(t["shape"]) for name, t in stored.items()}


def write_safetensors(path: epath.Path, tensors: Tensors) -> None:
    contiguous = {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
    storage.write_whole(path, safetensors.numpy.save(contiguous, {"format": "pt"}))


def checked(tensors: Tensors, shapes: Mapping[str, tuple[int, ...]], origin: object) -> Tensors:
    """The tensors in float32, if they are exactly those wanted."""
    missing, extra = [name for name in shapes if name not in tensors], [name for name in tensors if name not in shapes]
    if missing or extra:
        faults = [f"lacks the tensor {name}" for name in missing[:1]] + [f"has an unknown {name}" for name in extra[:1]]
        raise InputError(f"{origin} {' and '.join(faults)}: use the weights that were saved with its config")
    for name, shape in shapes.items():
        if tensors[name].shape != shape:
            raise InputError(
                f"{origin}: the tensor {name} has shape {tensors[name].shape}, and its config asks for {shape}: "
                "use the weights that were saved with that config"
            )
    return {name: tensor.astype(np.float32, copy=False) for name, tensor in tensors.items()}
