"""The benchmark is fair only if its twin computes what jsedd does."""

import json
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest

from benchmarks import results, twin
from benchmarks.sides import make_model
from benchmarks.work import Work
from jsedd.diffusion import ScoreEntropy, exact, total_loss
from jsedd.diffusion.losses import Corrupted
from tests.support import random_weights


def micro(output, length):
    model = make_model(Work("sample", length=length, output=output, vocab_size=3, width=16, blocks=2, heads=2))
    return replace(model, weights=random_weights(model.network.shapes, 0.8))


@pytest.mark.parametrize("output", ["score", "denoiser"])
def test_the_twin_has_the_same_loss_and_gradient(output):
    model, x = micro(output, 8), np.random.default_rng(0).integers(0, 3, (4, 8))
    t, z = twin.draw_noise(jax.random.key(0), x, 3)
    schedule = model.diffusion.schedule
    weight = schedule.rate(t)[:, None] * (z == 3)
    corrupted = Corrupted(*jax.numpy.broadcast_arrays(z, schedule.total_noise(t)[:, None], weight, 0))

    def ours(weights):
        return total_loss(ScoreEntropy(model.diffusion), model.network.bind(weights), x, corrupted)

    def plain(weights):
        logits = twin.network(twin.unstacked(weights), z, twin.total_noise(t), 2, "float32")
        return twin.score_entropy(logits, x, z, t, output == "denoiser").sum()

    both = (jax.tree.leaves(jax.jit(jax.value_and_grad(loss))(model.weights)) for loss in (ours, plain))
    for fast, slow in zip(*both, strict=True):
        np.testing.assert_allclose(fast, slow, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("output", ["score", "denoiser"])
def test_the_twin_s_samples_have_the_same_law(output):
    model = micro(output, 2)
    plain = twin.sample(2, "float32", (8000, 2), twin.unstacked(model.weights), jax.random.key(0), 3)
    ours = [sample.tokens for sample in model.sample(num=8000, steps=3, batch_size=8000)]
    laws = [exact.frequencies(samples, 3) for samples in (plain, ours)]
    assert exact.total_variation(*laws) < 0.03 < exact.total_variation(laws[0], np.full((3, 3), 1 / 9)) / 4


def test_faster_matrix_products_are_not_counted_and_slower_ones_are_no_excuse():
    sides = {"jsedd": {"seconds": [1, 2, 9]}, "peer": {"seconds": [6]}}
    assert results.ratios(sides, {"jsedd": [2], "peer": [1]}) == {"peer": 1.5, "peer_raw": 3}
    assert results.ratios(sides, {"jsedd": [1], "peer": [2]}) == {"peer": 3, "peer_raw": 3}


@pytest.mark.slow
def test_the_command_runs_every_side_and_refuses_a_mute_peer(tmp_path):
    def run(code):
        peer = shlex.join([sys.executable, "-c", code])
        command = [
            "-m",
            "benchmarks",
            "--micro",
            "--out",
            tmp_path,
            "--peer",
            peer,
            "--only",
            "train",
            "autoregressive",
        ]
        return subprocess.run([sys.executable, *command], cwd=Path(__file__).parents[1], capture_output=True, text=True)

    done = run("""print('{"seconds": [7]}')""")
    assert done.returncode == 0, done.stderr
    train, *others = json.loads((tmp_path / "benchmark.json").read_text())["rows"]
    assert train["ratios"]["peer_raw"] == pytest.approx(7 / np.median(train["sides"]["jsedd"]["seconds"]))
    assert train["sides"]["twin"]["temp_bytes"] > 0 and len(others) == 3 and (tmp_path / "benchmark.png").exists()
    mute = run("print('done')")
    assert (mute.returncode, mute.stderr.count("\n")) == (2, 1) and "seconds" in mute.stderr
