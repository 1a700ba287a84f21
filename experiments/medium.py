"""The paper's medium absorbing model, 424M parameters."""

from jsedd.experiments import small
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = small.get_config()
    config.model.update(width=1024, blocks=24, heads=16)
    return config
