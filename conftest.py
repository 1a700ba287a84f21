"""Settings for every test and doctest: no cloud, eight CPU devices, strict broadcasting."""

import os
from pathlib import Path

import pytest

os.environ.update(JAX_PLATFORMS="cpu", TPU_SKIP_MDS_QUERY="1", NO_GCE_CHECK="true", EPATH_USE_TF="0")

import jax

jax.config.update("jax_num_cpu_devices", 8)
jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture(scope="session")
def shared():
    """The folder of real corpora and reference checkpoints, which is not part of the repository."""
    folder = Path(os.environ.get("JSEDD_TEST_DATA", Path(__file__).parent.parent / "shared"))
    if not folder.is_dir():
        pytest.skip("the reference data is absent; JSEDD_TEST_DATA names its folder")
    return folder
