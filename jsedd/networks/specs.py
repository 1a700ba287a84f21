"""What a network computes, which is stored with it, and how it is run, which is not."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from jsedd.errors import InputError, choose
from jsedd.networks.attention import KERNELS, SAVED_BY_ATTENTION

_policies = jax.checkpoint_policies
REMAT: dict[str, Any] = {
    "none": None,
    "matmuls": _policies.save_from_both_policies(
        _policies.dots_with_no_batch_dims_saveable, _policies.save_only_these_names(SAVED_BY_ATTENTION)
    ),
    "attention": _policies.save_only_these_names(SAVED_BY_ATTENTION),
    "full": _policies.nothing_saveable,
}
DTYPES = {"float32": jnp.float32, "bfloat16": jnp.bfloat16}


@dataclass(frozen=True)
class Architecture:
    """The paper's network has the defaults."""

    width: int
    blocks: int
    heads: int
    time_width: int  # 0 for a network without the time input.
    dropout: float = 0.0
    qk_norm: bool = False
    convolution: int = 0  # The width of a depthwise convolution before each attention.
    unit_embeddings: bool = False
    marks_given: bool = False  # Whether the network is told which tokens are a prompt.
    causal: bool = False
    positions: int = 0  # The size of a learned table of positions, if there is one.
    rotary: bool = True
    biases: bool = False  # In the norms and in attention's projections.
    bert: bool = False  # Norms follow the embedding and each sum, the GELU is exact, and the head has a hidden layer.
    ends: tuple[int, ...] = ()  # The tokens that the network puts before and after every sequence, if any.
    norm_epsilon: float = 1e-5
    frozen_time: bool = False  # The time layers are there, and are always given zero.

    def __post_init__(self) -> None:
        object.__setattr__(self, "ends", tuple(self.ends))  # JSON gives a list, which has no hash.
        if self.width % (2 * self.heads):
            raise InputError(
                f"model.width={self.width} cannot be split into model.heads={self.heads} of even width: "
                f"make it a multiple of {2 * self.heads}"
            )

    @property
    def timed(self) -> bool:
        return self.time_width > 0 and not self.frozen_time

    def flops_per_token(self, length: int) -> int:
        """Of the blocks' matrix products, in one forward pass."""
        return self.blocks * (24 * self.width**2 + 4 * length * self.width)


@dataclass(frozen=True)
class Placement:
    mesh: Mesh
    dtype: Any
    attention: str
    remat: str
    scan: bool


def place(
    mesh: Mesh, dtype: str = "auto", attention: str = "auto", remat: str = "none", scan: bool = True
) -> Placement:
    """Settle each "auto" for the mesh's devices."""
    device = mesh.devices.flat[0]
    # Before Ampere (the T4, the V100), a GPU only emulates bfloat16, and cuDNN has no fused attention for it.
    major = str(getattr(device, "compute_capability", "")).partition(".")[0]
    ampere = device.platform == "gpu" and major.isdigit() and int(major) >= 8
    native = jnp.bfloat16 if device.platform == "tpu" or ampere else jnp.float32
    chosen = choose({"auto": native, **DTYPES}, dtype, "runtime.dtype")
    fastest = "splash" if device.platform == "tpu" else "cudnn" if ampere and chosen == jnp.bfloat16 else "xla"
    choose({"auto": None, **KERNELS}, attention, "runtime.attention")
    choose(REMAT, remat, "runtime.remat")
    if attention == "cudnn" != fastest:
        raise InputError("runtime.attention=cudnn needs bfloat16 on an Ampere or newer GPU: use auto")
    return Placement(mesh, chosen, fastest if attention == "auto" else attention, remat, scan)
