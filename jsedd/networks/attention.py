"""Attention by each platform's kernel. Keys past a sequence's length are padding, and are not seen."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Float, Int

from jsedd.sharding import BATCH

Heads = Float[Array, "batch length heads head_width"]
Lengths = Int[Array, " batch"] | None
Start = Int[Array, ""] | int

SAVED_BY_ATTENTION = "attention"
_SPLASH_LANES = 128


def xla(q: Heads, k: Heads, v: Heads, lengths: Lengths, mesh: Mesh, causal: bool = False, first: Start = 0) -> Heads:
    """The plain twin of the two kernels below. With a KV cache, the queries begin at the `first` position."""
    q, k, v = (array.swapaxes(1, 2) for array in (q * q.shape[-1] ** -0.5, k, v))
    logits = jnp.einsum("bhqd,bhkd->bhqk", q, k, preferred_element_type=jnp.float32)
    if lengths is not None:
        logits = jnp.where(is_real(lengths, k.shape[2])[:, None, None], logits, -1e30)
    if causal:
        logits = jnp.where(is_real(first + 1 + jnp.arange(q.shape[2]), k.shape[2])[None, None], logits, -1e30)
    mixed = jnp.einsum("bhqk,bhkd->bhqd", jax.nn.softmax(logits).astype(v.dtype), v)
    return checkpoint_name(mixed.swapaxes(1, 2), SAVED_BY_ATTENTION)


def cudnn(q: Heads, k: Heads, v: Heads, lengths: Lengths, mesh: Mesh, causal: bool = False) -> Heads:
    _, length, _, head_width = q.shape
    if head_width % 8 or head_width > 128 or length % 2:  # Shapes that cuDNN refuses.
        return xla(q, k, v, lengths, mesh, causal)

    def on_one_device(q: Heads, k: Heads, v: Heads, lengths: Lengths) -> Heads:
        keys = None if lengths is None else jnp.maximum(lengths, 1)
        return jax.nn.dot_product_attention(
            q, k, v, is_causal=causal, key_value_seq_lengths=keys, implementation="cudnn"
        )

    return checkpoint_name(_per_device(on_one_device, mesh)(q, k, v, lengths), SAVED_BY_ATTENTION)


def splash(q: Heads, k: Heads, v: Heads, lengths: Lengths, mesh: Mesh, causal: bool = False) -> Heads:
    """The TPU's kernel. Off a TPU it is interpreted, which is slow and serves to check its numbers."""
    from jax.experimental.pallas.ops.tpu import splash_attention as pallas

    length = q.shape[1]
    padded = length + -length % _SPLASH_LANES
    if lengths is None and padded > length:
        lengths = jnp.full(len(q), length)
    block = next(size for size in (512, 256, _SPLASH_LANES) if padded % size == 0)

    def on_one_device(q: Heads, k: Heads, v: Heads, lengths: Lengths) -> Heads:
        kernel = pallas.make_splash_mha_single_device(
            pallas.MultiHeadMask([(pallas.CausalMask if causal else pallas.FullMask)((padded, padded))] * q.shape[2]),
            block_sizes=pallas.BlockSizes(
                block, block, block_q_dkv=block, block_kv_dkv=block, use_fused_bwd_kernel=True
            ),
            residual_checkpoint_name=SAVED_BY_ATTENTION,
            interpret=mesh.devices.flat[0].platform != "tpu",
        )
        padding = [(0, 0), (0, 0), (0, padded - length), (0, 0)]
        q, k, v = (jnp.pad(array.swapaxes(1, 2), padding) for array in (q, k, v))
        # Padding is a segment of its own, so that no row of the softmax is empty.
        segments = None if lengths is None else pallas.SegmentIds(*[is_real(lengths, padded).astype(jnp.int32)] * 2)
        return jax.vmap(kernel)(q, k, v, segments)[:, :, :length].swapaxes(1, 2)

    return _per_device(on_one_device, mesh)(q * q.shape[-1] ** -0.5, k, v, lengths)


def is_real(lengths: Int[Array, " batch"], length: int) -> Array:
    return jnp.arange(length)[None] < lengths[:, None]


def _per_device(kernel: Callable[..., Heads], mesh: Mesh) -> Callable[..., Heads]:
    heads = PartitionSpec(BATCH, None, "tensor")
    specs = (heads, heads, heads, PartitionSpec(BATCH))
    return jax.shard_map(kernel, mesh=mesh, in_specs=specs, out_specs=heads, check_vma=False)


KERNELS: dict[str, Callable[..., Heads]] = {"xla": xla, "cudnn": cudnn, "splash": splash}
