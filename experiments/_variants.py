"""The words of a variant, as in `text8:uniform,smoke`: a method, a size, and a scale at which to run."""

from typing import Any

from jsedd.experiments import tiny
from ml_collections import ConfigDict

from jsedd.errors import InputError, choose

SOURCE = "Lou, Meng and Ermon 2024, arXiv 2310.16834v3"
METHODS: dict[str, dict[str, Any]] = {
    "absorb": {},
    "denoiser": {"model.output": "denoiser", "model.time_input": False},
    "uniform": {"diffusion.kernel": "uniform"},
    # D3PM adds 0.01 of the cross-entropy to one step's divergence, which is 10 of it to the sum over 1,000.
    "d3pm": {"model.output": "denoiser", "diffusion.objective": "d3pm", "diffusion.cross_entropy": 10.0},
    "autoregressive": {"diffusion.objective": "autoregressive"},
    "squared_error": {"diffusion.objective": "squared_error"},
}
SIZES: dict[str, dict[str, Any]] = {"small": {}, "medium": {"model.width": 1024, "model.blocks": 24, "model.heads": 16}}
SCALES = ("laptop", "smoke")
_LAPTOP = {
    "seeds": [0, 1],
    "evaluations": {"samples": "judge --steps 4,16,64 --num 32 --judge distilbert/distilgpt2"},
}


def words(variant: str) -> list[str]:
    chosen = [word.strip() for word in variant.split(",") if word.strip()]
    for word in chosen:
        choose(dict.fromkeys([*METHODS, *SIZES, *SCALES]), word, "variant")
    for kind in (METHODS, SIZES, SCALES):
        if len(rivals := [word for word in chosen if word in kind]) > 1:
            raise InputError(f"the variant {variant} has both {rivals[0]} and {rivals[1]}: choose one")
    return chosen


def vary(config: ConfigDict, variant: str) -> ConfigDict:
    chosen = words(variant)
    for word in chosen:
        config.update_from_flattened_dict((METHODS | SIZES).get(word, {}))
    if "laptop" in chosen or "smoke" in chosen:
        _shrink(config)
    if "smoke" in chosen:
        config.model.update(width=32, blocks=2, heads=2)
        config.train.update(steps=20, batch_size=8, log_every=5, eval_every=10, eval_tokens=4096, samples=1)
    return config


def _shrink(config: ConfigDict) -> None:
    """`tiny`'s network and optimiser under the method's own process, output and objective. --data names the text."""
    small = tiny.get_config()
    config.model.update(small.model.to_dict() | {key: config.model[key] for key in ("output", "time_input")})
    config.optimizer.update(small.optimizer.to_dict() | {"focus": 0.0, "decay_fraction": 0.3})
    config.data.update(source="", valid="", protocol="", length=small.data.length, valid_fraction=0.02)
    config.train.update(steps=800, batch_size=32, eval_every=200, eval_tokens=200_000, checkpoint_every=200)
    config.update(mesh=small.mesh, runtime=small.runtime)


def sweep(variant: str, rows: list[str], evaluations: dict[str, Any], published: dict[str, Any]) -> dict[str, Any]:
    """The `rows` that have the variant's method and size. A small scale does without the test sets."""
    chosen = words(variant)
    scale = [word for word in chosen if word in SCALES]
    wanted = set(chosen) - set(scale)
    kept = [row for row in rows if wanted <= set(row.split(","))] or [",".join(sorted(wanted))]
    if scale:  # A size means nothing there.
        kept = list(dict.fromkeys(",".join([row.split(",")[0], *scale]) for row in kept))
        return {"grid": {"variant": kept}, **(_LAPTOP if scale == ["laptop"] else {})}
    return {"grid": {"variant": kept}, "evaluations": evaluations, "published": {"source": SOURCE, **published}}
