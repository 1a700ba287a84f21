"""The paper's OpenWebText models: the zero-shot table, generative perplexity, MAUVE and the ablation.

First: `jsedd prepare` for each of openwebtext, lambada, wikitext2, ptb, wikitext103 and lm1b.
"""

from typing import Any

from jsedd.experiments import _variants, small
from ml_collections import ConfigDict

TEST_SETS = {
    "LAMBADA": "tfds:lambada:test --protocol sedd-lambada",
    "WikiText2": "tfds:wikitext2:train --protocol sedd-wikitext",
    "PTB": "tfds:ptb:test --protocol sedd-ptb",
    "WikiText103": "tfds:wikitext103:test --protocol sedd-wikitext",
    "1BW": "tfds:lm1b:test --protocol sedd-lm1b",
}
ZERO_SHOT = {
    "GPT-2 small": (45.04, 42.43, 138.43, 41.60, 75.20),
    "absorb,small": (50.92, 41.84, 114.24, 40.62, 79.29),
    "uniform,small": (65.40, 50.27, 140.12, 49.60, 101.37),
    "d3pm,small": (93.47, 77.28, 200.82, 75.16, 138.92),
    "PLAID small": (57.28, 51.80, 142.60, 50.86, 91.12),
    "GPT-2 medium": (35.66, 31.80, 123.14, 31.39, 55.72),
    "absorb,medium": (42.77, 31.04, 87.12, 29.98, 61.19),
}
MAUVE = {
    "prefix": {"absorb,medium": 0.957, "GPT-2 medium": 0.802},
    "prefix, nucleus 0.95": {"GPT-2 medium": 0.955},
    "infill": {"absorb,medium": 0.942},
}
BASELINES = {"GPT-2 small": "openai-community/gpt2", "GPT-2 medium": "openai-community/gpt2-medium"}
STEPS = "--steps 32,64,128,256,512,1024,2048"
REAL = "--num 5000 --against tfds:openwebtext:validation"


def get_config(variant: str = "") -> ConfigDict:
    config = small.get_config()
    config.data.update(source="tfds:openwebtext", valid="tfds:openwebtext:validation", protocol="sedd-openwebtext")
    return _variants.vary(config, variant)


def get_sweep(variant: str = "") -> dict[str, Any]:
    methods = ["absorb", "uniform", "d3pm", "autoregressive"]
    rows = [f"{method},{size}" for size in _variants.SIZES for method in methods] + ["squared_error,small"]
    diffusion, left_to_right = ["absorb", "uniform"], ["autoregressive", *BASELINES]
    evaluations: dict[str, Any] = {name: f"eval --data {data} --draws 1000" for name, data in TEST_SETS.items()}
    evaluations |= {
        "samples": {"command": f"judge {STEPS} --sampler tweedie,euler", "only": diffusion},
        "samples, float32 Gumbel": {"command": f"judge {STEPS} --gumbel32", "only": diffusion},
        "samples, left to right": {"command": "judge", "only": left_to_right},
        "prefix": {"command": f"judge --task prefix {REAL}", "only": ["absorb,medium", "GPT-2 medium"]},
        "prefix, nucleus 0.95": {"command": f"judge --task prefix {REAL} --top-p 0.95", "only": ["GPT-2 medium"]},
        "infill": {"command": f"judge --task infill {REAL}", "only": ["absorb,medium"]},
    }
    figures = {name: {row: cells[column] for row, cells in ZERO_SHOT.items()} for column, name in enumerate(TEST_SETS)}
    published = {"figures": figures | MAUVE, "metrics": dict.fromkeys(TEST_SETS, "mean_block_perplexity")}
    sweep = _variants.sweep(variant, rows, evaluations, published | {"bounds": ["PLAID small"]})
    return sweep | {"models": BASELINES} if "evaluations" in sweep else sweep
