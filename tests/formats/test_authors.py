"""Against what the authors' own code computed from the same checkpoints."""

import json
import shutil

import jax
import numpy as np
import pytest
import safetensors.numpy

import jsedd
from jsedd.diffusion import euler, total_loss, tweedie
from jsedd.diffusion.losses import Corrupted
from jsedd.formats import authors
from jsedd.formats.exports import export
from jsedd.formats.tensors import named
from tests.support import flags, random_model, rows


def assert_matches(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.fixture
def hub(shared, tmp_path):
    return shutil.copytree(shared / "golden/absorb/hub_safetensors", tmp_path / "hub", copy_function=shutil.copyfile)


@pytest.mark.parametrize("layout", ["hub", "hub_safetensors", "run"])
@pytest.mark.parametrize("kernel", ["absorb", "uniform"])
def test_scores_losses_gradients_and_steps(shared, kernel, layout):
    expected = dict(np.load(shared / "golden" / kernel / "expected.npz"))
    model = jsedd.load(shared / "golden" / kernel / layout)
    diffusion, x, z, t = model.diffusion, expected["x0"], expected["xt"], expected["t"][:, None]
    assert_matches(model.log_score(z, expected["sigma"]), expected["log_score"])

    @jax.jit
    def compute(weights, outputs):
        noise, rate = diffusion.schedule.total_noise(t), diffusion.schedule.rate(t)
        entropy = diffusion.process.score_entropy(diffusion.log_score(outputs, z, noise), x, z, noise)
        # The loss that training uses. Two rows without weight fill the batch up for eight devices.
        order = np.arange(8) % 6
        weight = rate * diffusion.process.can_move(z) / 6
        corrupted = jax.tree.map(lambda leaf: leaf[order], Corrupted(*jax.numpy.broadcast_arrays(z, noise, weight, 0)))
        corrupted = corrupted._replace(weight=corrupted.weight.at[6:].set(0))
        loss = jax.value_and_grad(
            lambda w: total_loss(model.blueprint.loss, model.network.bind(w), x[order], corrupted)
        )
        steps = [rule(diffusion, outputs, z, t, t - expected["dt"]) for rule in (euler, tweedie)]
        return entropy, (rate * entropy).sum(-1), loss(weights), steps

    entropy, loss, (mean, gradients), steps = jax.device_get(compute(model.weights, model(z, expected["sigma"])))
    assert_matches(entropy, expected["score_entropy"])
    assert_matches(loss, expected["loss"])
    assert_matches(mean, expected["loss"].mean())
    assert_matches(steps[0], expected["euler_probs"])
    assert_matches(steps[1], expected["analytic_probs"])
    theirs = authors.to_theirs(named(gradients), model.blueprint.architecture)
    for name in ("blocks.0.attn_qkv.weight", "output_layer.linear.weight"):
        assert_matches(theirs[name], expected[f"grad.{name}"])


def test_a_run_s_raw_weights_are_not_its_ema(shared):
    ema, raw = (jsedd.load(shared / "golden/absorb/run", raw_weights=choice) for choice in (False, True))
    assert ema.step == 3
    assert np.abs(ema.weights["output"]["kernel"] - raw.weights["output"]["kernel"]).max() > 1e-4


def test_an_export_in_their_layout_is_their_file_again(hub, tmp_path):
    export(jsedd.load(hub), tmp_path / "again", "sedd")
    ours, theirs = (safetensors.numpy.load_file(folder / "model.safetensors") for folder in (tmp_path / "again", hub))
    assert ours.keys() == theirs.keys()
    for name in theirs:
        np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-6 if "inv_freq" in name else 0)
    ours, theirs = (json.loads((folder / "config.json").read_text()) for folder in (tmp_path / "again", hub))
    assert ours["model"].items() <= theirs["model"].items()
    assert (ours["tokens"], ours["graph"]["type"], ours["noise"]["type"]) == (23, "absorb", "loglinear")


@pytest.mark.parametrize("kernel", ["absorb", "uniform"])
def test_sizes_come_from_the_checkpoint(tmp_path, kernel):
    sizes = {"model.width": 30, "model.heads": 3, "model.blocks": 11, "model.time_width": 7, "diffusion.kernel": kernel}
    model = random_model(sizes, "small")
    export(model, tmp_path / "theirs", "sedd")
    tokens = np.array([[0, 4, 2]])
    assert_matches(jsedd.load(tmp_path / "theirs").log_score(tokens, [0.7]), model.log_score(tokens, [0.7]))


@pytest.mark.parametrize(
    ("change", "phrases"),
    [
        (lambda tensors: tensors.pop("blocks.1.mlp.2.bias"), ["lacks", "blocks.1.mlp.2.bias"]),
        (
            lambda tensors: tensors.update(embed=tensors.pop("vocab_embed.embedding")),
            ["vocab_embed.embedding", "embed"],
        ),
        (lambda tensors: tensors.update({"blocks.2.norm1.weight": np.ones(32)}), ["unknown", "blocks.2.norm1.weight"]),
        (lambda tensors: tensors.update({"blocks.0.norm1.weight": np.ones(1)}), ["blocks.0.norm1.weight", "(32,)"]),
    ],
)
def test_a_wrong_tensor_is_named(hub, refused, change, phrases):
    tensors = safetensors.numpy.load_file(hub / "model.safetensors")
    change(tensors)
    (hub / "model.safetensors").write_bytes(safetensors.numpy.save(tensors))
    with refused(*phrases):
        jsedd.load(hub)


@pytest.mark.parametrize(
    ("layout", "name"),
    [
        ("hub", "pytorch_model.bin"),
        ("hub", "config.json"),
        ("hub_safetensors", "model.safetensors"),
        ("run", "checkpoints-meta/checkpoint.pth"),
        ("run", ".hydra/config.yaml"),
    ],
)
def test_a_truncated_file_is_named(shared, tmp_path, refused, layout, name):
    folder = shutil.copytree(shared / "golden/absorb" / layout, tmp_path / "cut", copy_function=shutil.copyfile)
    content = (folder / name).read_bytes()
    (folder / name).write_bytes(content[: len(content) // 2])
    with refused(name):
        jsedd.load(folder)


def test_a_hub_id_is_fetched(shared, fake_hub):
    from huggingface_hub.errors import RemoteEntryNotFoundError

    def download(hub_id, name):
        assert hub_id == "someone/sedd"
        if not (path := shared / "golden/uniform/hub" / name).exists():
            raise RemoteEntryNotFoundError.__new__(RemoteEntryNotFoundError)
        return str(path)

    fake_hub(download)
    assert jsedd.load("someone/sedd").blueprint.kernel == "uniform"


def test_a_hub_error_is_reported_and_not_a_fallback_s(hub, fake_hub, refused):
    def download(hub_id, name):
        if name != "config.json":
            raise ConnectionError(f"lost while fetching {name}")
        return str(hub / name)

    fake_hub(download)
    with refused("ConnectionError: lost while fetching model.safetensors"):
        jsedd.load("someone/sedd")


@pytest.mark.slow
def test_such_a_model_samples_evaluates_and_fine_tunes_on_ids(hub, tmp_path, cli):
    (sample,) = cli("sample", hub, "--prompt", "7 22{3}0", "--steps", 4, "--json").json["samples"]
    assert sample["tokens"][:2] + sample["tokens"][5:] == [7, 22, 0]
    assert sample["text"] == " ".join(map(str, sample["tokens"]))

    np.save(ids := tmp_path / "ids.npy", np.arange(800) % 23)
    plain, normalized = (cli("eval", hub, "--data", ids, "--json", *flag).json for flag in ([], ["--normalize"]))
    assert plain["bits_per_byte"] is None
    assert normalized["nats_per_token"] < plain["nats_per_token"]

    still = {"init_from": hub, "optimizer.learning_rate": 0, "train.steps": 1, "train.checkpoint_every": 0}
    cli("train", "--workdir", tmp_path / "tuned", "--data", ids, *flags(still))
    jax.tree.map(
        np.testing.assert_array_equal,
        *(jsedd.load(tmp_path / "tuned", raw_weights=True).weights, jsedd.load(hub).weights),
    )
    shutil.rmtree(hub)
    longer = ["--config.train.steps=40", "--config.optimizer.learning_rate=0.01"]
    cli("train", "--workdir", tmp_path / "tuned", *longer)
    assert rows(tmp_path / "tuned")[-1]["valid_nats_per_token"] < 0.8 * plain["nats_per_token"]


@pytest.mark.parametrize("timed", [False, True])
def test_mdlm_s_layout_is_the_same_network_read_as_a_denoiser(shared, hub, timed):
    """Its config names the sizes differently. Without time conditioning, its time layers are given zero."""
    theirs, expected = jsedd.load(hub), np.load(shared / "golden/absorb/expected.npz")
    sizes, z, noise = json.loads((hub / "config.json").read_text())["model"], expected["xt"], expected["sigma"]
    config = {key: sizes[key] for key in ("n_blocks", "n_heads", "cond_dim", "dropout")}
    config |= {"hidden_dim": sizes["hidden_size"], "model_length": sizes["length"], "time_conditioning": timed}
    vocab_size = theirs.blueprint.vocab_size
    (hub / "config.json").write_text(json.dumps({**config, "model_type": "mdlm", "vocab_size": vocab_size + 1}))
    tensors = safetensors.numpy.load_file(hub / "model.safetensors")
    safetensors.numpy.save_file({f"backbone.{name}": t for name, t in tensors.items()}, hub / "model.safetensors")

    model, masked = jsedd.load(hub), z == vocab_size
    log_score = expected["log_score"] if timed else theirs(z, 0.0)
    denoiser = model.diffusion.log_denoiser(model(z, noise), z, noise[:, None])
    assert_matches(denoiser[masked], jax.nn.log_softmax(log_score[masked][:, :-1]))
    assert model.diffusion.timed == timed and masked.any()
