from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pytest

from jsedd.networks.specs import place


def mesh_of(platform, capability=""):
    return SimpleNamespace(devices=np.array([SimpleNamespace(platform=platform, compute_capability=capability)]))


@pytest.mark.parametrize(
    ("device", "dtype", "kernel"),
    [
        (["cpu"], jnp.float32, "xla"),
        (["tpu"], jnp.bfloat16, "splash"),
        (["gpu", "7.5"], jnp.float32, "xla"),
        (["gpu", "8.0"], jnp.bfloat16, "cudnn"),
        (["gpu", "10.0"], jnp.bfloat16, "cudnn"),
    ],
)
def test_auto_follows_the_device(device, dtype, kernel):
    placement = place(mesh_of(*device))
    assert (placement.dtype, placement.attention) == (dtype, kernel)


def test_cudnn_is_for_bfloat16_on_a_recent_gpu(refused):
    assert place(mesh_of("gpu", "9.0"), dtype="float32").attention == "xla"
    with refused("runtime.attention=cudnn"):
        place(mesh_of("gpu", "7.5"), attention="cudnn")
