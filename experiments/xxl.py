"""The paper's network at 7B parameters. Nothing is published at this size, and the rate is not tuned."""

from jsedd.experiments import small
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = small.get_config()
    config.model.update(width=4096, blocks=32, heads=32)
    config.optimizer.learning_rate = 1e-4
    config.runtime.remat = "attention"
    return config
