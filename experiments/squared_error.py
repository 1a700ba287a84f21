"""The paper's ablation at the size of `tiny`: a score network trained on squared error, not score entropy."""

from jsedd.experiments import tiny
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = tiny.get_config()
    config.diffusion.objective = "squared_error"
    config.model.output = "score"
    config.optimizer.focus = 0.0  # The objective exactly as it is defined.
    return config
