import math

import numpy as np
import pytest
from jsedd.experiments._variants import METHODS

from jsedd.studies.sweeps import load_sweep
from jsedd.training.config import load_config, to_settings
from jsedd.training.design import design

DATA = {"text8": "text8.head", "lm1b": "lm1b_heldout_00000.txt", "openwebtext": "openwebtext-600.jsonl"}


@pytest.mark.parametrize(
    ("name", "length", "steps", "width"),
    [("text8", 256, 10**6, 768), ("lm1b", 128, 10**6, 768), ("openwebtext:medium", 1024, 400_000, 1024)],
)
def test_the_paper_s_settings(name, length, steps, width):
    config = load_config(name)
    assert (config.data.length, config.train.steps, config.model.width) == (length, steps, width)
    assert (config.train.batch_size, config.optimizer.learning_rate, config.model.output) == (512, 3e-4, "score")


def test_every_method_has_the_same_blocks_and_its_own_model():
    blueprints = [design(to_settings(load_config(f"text8:{method}")), np.ones(27), None) for method in METHODS]
    assert {blueprint.architecture.flops_per_token(256) for blueprint in blueprints} == {12 * 768 * (24 * 768 + 1024)}
    assert len({(blueprint.kernel, blueprint.objective) for blueprint in blueprints}) == len(METHODS)


def test_a_variant_chooses_a_sweep_s_rows(refused):
    assert len(load_sweep("openwebtext", {}).entries) == 9 + 2
    assert len(load_sweep("openwebtext:medium", {}).entries) == 4 + 2
    assert len(load_sweep("text8:uniform,laptop", {}).entries) == 2
    with refused("both absorb and uniform"):
        load_config("text8:absorb,uniform")
    with refused("did you mean 'smoke'"):
        load_config("lm1b:smok")


@pytest.mark.slow
@pytest.mark.parametrize(
    "config", [f"{name}:{entry.name}" for name in DATA for entry in load_sweep(f"{name}:smoke", {}).entries]
)
def test_a_smoke_variant_trains_evaluates_and_samples(shared, tmp_path, spawn, config):
    def run(*arguments):
        return spawn.one(*arguments).result()

    source = shared / "data" / DATA[config.partition(":")[0]]
    lines = source.read_text()[:300_000].splitlines(keepends=True)
    data = tmp_path / source.name
    data.write_text("".join(lines[:-1] or lines))
    (held_out := tmp_path / "held_out.txt").write_text("the rest of the world was not at war" * 8)
    run("train", "--config", config, "--workdir", tmp_path / "run", "--data", data)
    result = run("eval", tmp_path / "run", "--data", held_out, "--draws", 64, "--json")
    (sample,) = run("sample", tmp_path / "run", "--prompt", "the {7}", "--steps", 4, "--json")["samples"]
    assert math.isfinite(result["perplexity"]) and result["nats_per_token"] > 1
    assert result["kind"] == ("exact" if "autoregressive" in config else "upper_bound")
    assert sample["text"].startswith("the") and len(sample["tokens"]) > 7
