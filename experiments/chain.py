"""`tiny`, trained on the bound of a finite masking chain. `chain:64` has 64 steps."""

from jsedd.experiments import tiny
from ml_collections import ConfigDict


def get_config(steps: str = "256") -> ConfigDict:
    config = tiny.get_config()
    config.diffusion.update(objective="masking_chain", steps=int(steps))
    config.optimizer.focus = 0.0  # The objective exactly as it is defined.
    return config
