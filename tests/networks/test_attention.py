import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import softmax

from jsedd import sharding
from jsedd.networks import attention


def by_the_formula(q, k, v, cotangent, causal):
    """One unpadded head in float64: the output, and the gradients of its product with `cotangent`."""
    scale = q.shape[-1] ** -0.5
    p = softmax(np.where(np.tri(len(q)) >= causal, q @ k.T * scale, -np.inf), -1)
    dp = cotangent @ v.T
    logits = p * (dp - (p * dp).sum(-1, keepdims=True)) * scale
    return p @ v, logits @ k, logits.T @ q, p.T @ cotangent


@pytest.mark.parametrize(
    ("kernel", "length", "lengths", "causal"),
    [
        ("xla", 9, None, False),
        ("xla", 9, [9, 4], False),
        ("xla", 9, [9, 4], True),
        ("splash", 128, None, False),
        ("splash", 150, None, False),
        ("splash", 150, [150, 70], True),
        ("splash", 300, [0, 131], False),
    ],
)
def test_a_kernel_matches_the_formula(kernel, length, lengths, causal):
    mesh = sharding.make_mesh(2, 1, 2, jax.devices()[:4])
    *inputs, cotangent = np.random.default_rng(0).normal(size=(4, 2, length, 2, 64))
    sizes = np.array(lengths or [length] * 2)
    cotangent *= (np.arange(length) < sizes[:, None])[..., None, None]

    @jax.jit
    def run(*inputs):
        given = None if lengths is None else jnp.array(lengths)
        output, pull = jax.vjp(lambda *qkv: attention.KERNELS[kernel](*qkv, given, mesh, causal), *inputs)
        return jnp.stack([output, *pull(jnp.asarray(cotangent, jnp.float32))])

    results = np.asarray(run(*np.float32(inputs)))
    assert np.isfinite(results).all()
    for row in np.flatnonzero(sizes):
        for head in range(2):
            at = (row, slice(sizes[row]), head)
            expected = by_the_formula(*(array[at] for array in inputs), cotangent[at], causal)
            np.testing.assert_allclose(results[:, *at], expected, atol=2e-5)
        assert not results[1:, row, sizes[row] :].any()
