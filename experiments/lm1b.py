"""The paper's One Billion Words table. First: `jsedd prepare lm1b`."""

from typing import Any

from jsedd.experiments import _variants, small
from ml_collections import ConfigDict

PUBLISHED = {
    "absorb": 32.79, "uniform": 40.25, "autoregressive": 31.98, "d3pm": 77.50,
    "DiffusionBERT": 63.78, "Diffusion-LM": 118.62, "BERT-Mouth": 142.89,
}  # fmt: skip
_BOUNDS = ["DiffusionBERT", "Diffusion-LM", "BERT-Mouth"]


def get_config(variant: str = "") -> ConfigDict:
    config = small.get_config()
    config.data.update(source="tfds:lm1b", valid="tfds:lm1b:test", protocol="sedd-lm1b", length=128)
    config.data.update(tokenizer="google-bert/bert-base-uncased", vocab_size=30_522)
    config.train.steps = 1_000_000
    return _variants.vary(config, variant)


def get_sweep(variant: str = "") -> dict[str, Any]:
    test = {"1BW": "eval --data tfds:lm1b:test --protocol sedd-lm1b --draws 16"}
    rows = ["absorb", "uniform", "d3pm", "autoregressive"]
    return _variants.sweep(variant, rows, test, {"figures": {"1BW": PUBLISHED}, "bounds": _BOUNDS})
