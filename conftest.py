"""Settings for every test and doctest: no cloud, quick compilation, eight CPU devices, strict broadcasting."""

import atexit
import os
import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path

import pytest

os.environ.update(JAX_PLATFORMS="cpu", TPU_SKIP_MDS_QUERY="1", NO_GCE_CHECK="true", EPATH_USE_TF="0")
os.environ["TFDS_DATA_DIR"] = os.environ["TFDS_CACHE_DIR"] = tempfile.mkdtemp(prefix="jsedd-tfds-")
os.environ["JSEDD_TOKENS_DIR"] = os.environ["JAX_COMPILATION_CACHE_DIR"] = ""
# Tests wait on the compiler far longer than on what it makes. Later releases of JAX refuse the second flag.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
if version("jaxlib").startswith("0.10."):
    os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"

import jax

jax.config.update("jax_num_cpu_devices", 8)
jax.config.update("jax_numpy_rank_promotion", "raise")
atexit.register(shutil.rmtree, os.environ["TFDS_DATA_DIR"], ignore_errors=True)


@pytest.fixture
def tfds_dir(tmp_path, monkeypatch):
    """An empty folder for data sets."""
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    return tmp_path / "tfds"


@pytest.fixture(scope="session")
def shared():
    """The folder of real corpora and reference checkpoints, which is not part of the repository."""
    folder = Path(os.environ.get("JSEDD_TEST_DATA", Path(__file__).parent.parent / "shared"))
    if not folder.is_dir():
        pytest.skip("the reference data is absent; JSEDD_TEST_DATA names its folder")
    return folder
