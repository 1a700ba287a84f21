import ast
import configparser
import subprocess
import sys
from pathlib import Path

import pytest

from jsedd.training.config import experiments

ROOT = Path(__file__).parent.parent
# A module may import its own layer and those after it.
LAYERS = [
    "__main__", "cli", "studies", "training", "formats", "inference", "data", "networks", "sharding", "diffusion",
    "hosts", "hub", "storage", "console", "tpus", "errors",
]  # fmt: skip
SOURCES = [path for path in (ROOT / "jsedd").rglob("*.py") if path != ROOT / "jsedd/__init__.py"]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def layer(path):
    return path.relative_to(ROOT).parts[1].removesuffix(".py")


def test_imports_go_down_the_layers():
    edges = {(layer(path), name[1]) for path in SOURCES for name in imports(path) if name[0] == "jsedd" and name[1:]}
    assert ("training", "diffusion") in edges
    assert [edge for edge in edges if LAYERS.index(edge[0]) > LAYERS.index(edge[1])] == []


@pytest.mark.parametrize(("library", "home"), [("flax", "networks"), ("ml_collections", "training")])
def test_a_library_stays_in_its_layer(library, home):
    assert {layer(path) for path in SOURCES for name in imports(path) if name[0] == library} == {home}


def test_the_mathematics_needs_only_jax():
    used = {tuple(name[:2]) for path in SOURCES if layer(path) == "diffusion" for name in imports(path)}
    assert {name[0] for name in used} - sys.stdlib_module_names == {"jax", "jaxtyping", "numpy", "jsedd"}
    assert {name[1] for name in used if name[0] == "jsedd"} == {"diffusion", "errors"}


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "jsedd", "train", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "--workdir" in done.stdout
    assert "jsedd.cli" in imported
    assert not imported & {"jax", "flax", "numpy", "orbax", "grain", "matplotlib"}


def test_every_package_is_shipped():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    found = {".".join(path.parent.relative_to(ROOT).parts) for path in (ROOT / "jsedd").rglob("__init__.py")}
    assert set(setup["options"]["packages"].split()) == found | {"jsedd.experiments"}
    assert {"tiny", "small", "medium"} <= set(experiments())
