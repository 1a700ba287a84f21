"""Discrete diffusion language models in JAX."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from jsedd.errors import JseddError

if TYPE_CHECKING:
    from jsedd.formats.loading import load
    from jsedd.inference.model import Model
    from jsedd.training.config import load_config
    from jsedd.training.run import train

__version__ = "0.1.0"
__all__ = ["JseddError", "Model", "load", "load_config", "train"]

# Resolved on first use, so that `import jsedd` and `jsedd --help` do not wait for JAX.
_HOMES = {
    "Model": "jsedd.inference.model",
    "load": "jsedd.formats.loading",
    "load_config": "jsedd.training.config",
    "train": "jsedd.training.run",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'jsedd' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
