import json
import os
import shutil
import subprocess
from contextlib import contextmanager
from textwrap import dedent
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from jsedd.cli import main
from jsedd.errors import InputError
from tests.gpt2 import write_gpt2
from tests.processes import Spawner
from tests.support import TEXT, flags


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(tmp_path_factory):
    """Many tests compile the same micro model."""
    jax.config.update("jax_compilation_cache_dir", str(tmp_path_factory.mktemp("compiled")))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.3)


@pytest.fixture
def refused():
    """Expect a one-line InputError that holds each of the phrases."""

    @contextmanager
    def refused(*phrases):
        with pytest.raises(InputError) as caught:
            yield
        message = str(caught.value)
        assert len(message.splitlines()) == 1
        assert all(phrase in message for phrase in phrases), message

    return refused


@pytest.fixture
def cli(capsys):
    """Run a command in this process, and expect an exit code. A failure must end in one line, with the phrases."""

    def run(*arguments, code=0, says=()):
        capsys.readouterr()
        returned = main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert returned == code, err
        message = err.splitlines()[-1] if code else err
        assert all(phrase in message for phrase in says), err
        if code:
            assert message.startswith("jsedd: ") and not out
        return SimpleNamespace(out=out, err=err, json=json.loads(out) if "--json" in arguments and out else None)

    return run


@pytest.fixture
def fake_hub(monkeypatch):
    """Put a function of (id, file name) in the Hub's place."""
    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", lambda *_, **__: None)
    return lambda download: monkeypatch.setattr("huggingface_hub.hf_hub_download", download)


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    path = tmp_path_factory.mktemp("corpus") / "squares.txt"
    path.write_text(TEXT)
    return path


@pytest.fixture(scope="session")
def trained(tmp_path_factory, corpus):
    """A finished run of six steps. Tests that change it take `workdir`."""
    path = tmp_path_factory.mktemp("trained") / "run"
    assert main(["train", "--workdir", str(path), "--data", str(corpus), *flags()]) == 0
    return path


@pytest.fixture
def workdir(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "moved")


@pytest.fixture(scope="module")
def spawn(tmp_path_factory):
    with Spawner(tmp_path_factory.mktemp("output"), jax.config.jax_compilation_cache_dir) as spawner:
        yield spawner


@pytest.fixture
def oracle(tmp_path):
    """Run code beside `transformers` and `mauve-text`, whose pins need a Python of their own. Arrays go in and out."""
    if not (python := os.environ.get("JSEDD_ORACLE_PYTHON")):
        pytest.skip("JSEDD_ORACLE_PYTHON names no Python with torch, transformers and mauve-text")

    def run(code, **arrays):
        np.savez(tmp_path / "in.npz", **arrays)
        script = f"import numpy as np\nglobals().update(np.load('in.npz'))\n{dedent(code)}\nnp.savez('out.npz', *out)"
        done = subprocess.run([python, "-c", script], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return list(np.load(tmp_path / "out.npz").values())

    return run


@pytest.fixture(scope="session")
def small_gpt2(tmp_path_factory):
    """A folder in GPT-2's layout, with random weights, whose tokens are the letters a to e and an end-of-text."""
    return write_gpt2(tmp_path_factory.mktemp("gpt2"))
