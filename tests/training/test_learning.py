"""`jsedd train` learns distributions whose entropy is known."""

import math

import numpy as np
import pytest

from jsedd.diffusion import exact
from tests.support import rows

pytestmark = pytest.mark.slow
# Three tokens, length three: most of the mass is on the rotations of 0 1 2, and on 0 0 0.
TABLE = np.full((3, 3, 3), 0.2 / 27)
TABLE[0, 1, 2] += 0.3
TABLE[1, 2, 0] += 0.2
TABLE[2, 0, 1] += 0.1
TABLE[0, 0, 0] += 0.2
ENTROPY = -(TABLE * np.log(TABLE)).sum() / 3
ENUMERABLE = {
    "model.width": 32,
    "model.heads": 2,
    "model.blocks": 2,
    "optimizer.decay_fraction": 0.8,
    "train.batch_size": 1024,
    "train.steps": 1000,
    "train.samples": 0,
}


@pytest.fixture
def run(spawn):
    def run(*arguments, **config):
        overrides = (f"--config.{key}={value}" for key, value in config.items())
        return spawn.one(*arguments, *overrides, optimised=True).result()

    return run


@pytest.mark.parametrize(
    ("experiment", "overrides"),
    [
        ("tiny", {}),
        ("tiny", {"model.output": "score"}),
        # Uniform noise learns the scores at low noise from the few tokens that moved, so it needs more examples.
        ("tiny", {"diffusion.kernel": "uniform", "diffusion.given_probability": 0.5, "train.steps": 2000}),
        ("chain", {}),
    ],
    ids=["absorb", "absorb-score", "uniform", "chain"],
)
def test_an_enumerable_distribution(run, tmp_path, experiment, overrides):
    # Every sequence in exact proportion, so that the mean of −log p is the entropy itself.
    data = np.repeat(np.argwhere(TABLE), (TABLE.ravel() * 2700).round().astype(int), 0)
    np.save(source := tmp_path / "rows.npy", data)
    workdir = tmp_path / "run"
    run(
        "train",
        "--config",
        experiment,
        "--workdir",
        workdir,
        "--data",
        source,
        "--valid",
        source,
        **(ENUMERABLE | overrides),
    )

    draws = 1000 if "diffusion.kernel" in overrides else 200  # The bound of uniform noise has the heavier tail.
    bound = run("eval", workdir, "--data", source, "--draws", draws, "--json")
    print(f"bound / entropy = {bound['nats_per_token'] / ENTROPY:.4f} ± {bound['stderr'] / ENTROPY:.4f}")
    assert ENTROPY - 4 * bound["stderr"] < bound["nats_per_token"] < 1.02 * ENTROPY

    def distance(prompt, table):
        samples = run("sample", workdir, "--prompt", prompt, "--num", 20_000, "--json")["samples"]
        return exact.total_variation(exact.frequencies([sample["tokens"] for sample in samples], 3), table)

    conditional = TABLE * (np.arange(3) == 0)[None, None]
    distances = distance("", TABLE), distance("{2}0", conditional / conditional.sum())
    print(f"total variation = {distances[0]:.4f}, and with a prompt {distances[1]:.4f}")
    assert max(distances) < 0.03


@pytest.mark.parametrize("kernel", ["absorb", "uniform"])
def test_text_from_a_markov_chain(run, tmp_path, kernel):
    steps = np.array([0.1, 0.7, 0.15, 0.05])  # The chances of moving 0, 1, 2 or 3 letters on.
    letters = np.array(list("acgt"))[np.random.default_rng(0).choice(4, 400_000, p=steps).cumsum() % 4]
    (tmp_path / "chain.txt").write_text("".join(letters))
    run(
        "train",
        "--workdir",
        tmp_path / "run",
        "--data",
        tmp_path / "chain.txt",
        **{"train.steps": 300, "diffusion.kernel": kernel},
    )
    ratio = rows(tmp_path / "run")[-1]["valid_nats_per_token"] / -(steps * np.log(steps)).sum()
    print(f"bound / entropy rate = {ratio:.4f}")
    assert 0.98 < ratio < 1.06


def test_the_default_run_on_shakespeare(run, shared, tmp_path):
    source = shared / "data/tinyshakespeare.txt"
    run("train", "--workdir", tmp_path / "run", "--data", source)
    (tmp_path / "tenth.txt").write_bytes(source.read_bytes()[-111_539:])
    assert run("eval", tmp_path / "run", "--data", tmp_path / "tenth.txt", "--json")["nats_per_token"] < 2.8 * math.log(
        2
    )


def test_proteins_are_sampled_around_a_motif(run, spawn, shared, tmp_path):
    run(
        "train",
        "--config",
        "protein",
        "--workdir",
        tmp_path,
        "--data",
        shared / "data/ecoli_proteins.fasta",
        **{"train.steps": 100},
    )
    assert rows(tmp_path)[-1]["valid_nats_per_token"] < math.log(21)
    host = spawn.one("sample", tmp_path, "--prompt", "{20}GPSGSGKST{20}", "--num", 4, "--fasta", optimised=True)
    assert "warning" not in host.end()
    assert host.out.read_text().startswith(">sample_1")
    assert host.out.read_text().count("GPSGSGKST") == 4
