"""`tiny`, trained on D3PM's hybrid loss in 1,000 steps: `d3pm:absorb` or `d3pm:uniform`."""

from jsedd.experiments import tiny
from ml_collections import ConfigDict


def get_config(kernel: str = "absorb") -> ConfigDict:
    config = tiny.get_config()
    config.diffusion.update(kernel=kernel, objective="d3pm", steps=1000, cross_entropy=0.01)
    config.diffusion.schedule = "log-linear" if kernel == "absorb" else "cosine"
    config.model.time_input = True
    config.optimizer.focus = 0.0  # The objective exactly as it is defined.
    return config
