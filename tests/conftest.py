import json
import shutil
from contextlib import contextmanager
from types import SimpleNamespace

import jax
import pytest

from jsedd.cli import main
from jsedd.errors import InputError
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
