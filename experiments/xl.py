"""The paper's network at 1.5B parameters. Nothing is published at this size, and the rate is not tuned."""

from jsedd.experiments import small
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = small.get_config()
    config.model.update(width=2048, blocks=26, heads=16)
    config.optimizer.learning_rate = 2e-4
    config.runtime.remat = "attention"
    return config
