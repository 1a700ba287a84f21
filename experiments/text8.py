"""The paper's text8 table, in bits a character. First: `jsedd prepare text8`."""

from typing import Any

from jsedd.experiments import _variants, small
from ml_collections import ConfigDict

PUBLISHED = {
    "absorb": 1.39, "uniform": 1.47, "autoregressive": 1.23, "d3pm": 1.45,
    "Discrete Flow": 1.23, "MAC": 1.40, "BFN": 1.41,
}  # fmt: skip


def get_config(variant: str = "") -> ConfigDict:
    config = small.get_config()
    config.data.update(source="tfds:text8", valid="tfds:text8:validation", tokenizer="char", vocab_size=27)
    config.data.update(length=256, random_crops=True)
    config.train.steps = 1_000_000
    return _variants.vary(config, variant)


def get_sweep(variant: str = "") -> dict[str, Any]:
    published = {"figures": {"text8": PUBLISHED}, "metrics": {"text8": "bits_per_token"}, "bounds": ["MAC", "BFN"]}
    test = {"text8": "eval --data tfds:text8:test --draws 16"}
    sweep = _variants.sweep(variant, list(_variants.METHODS), test, published)
    sweep.setdefault("published", {}).setdefault("metrics", {})["validation"] = "bits_per_token"
    return sweep
