import json

import numpy as np
import pytest

import jsedd
from jsedd.formats.exports import export
from tests.support import fingerprint, random_model


def test_an_export_says_what_it_is_and_gives_the_same_samples(cli, trained, tmp_path):
    cli("export", trained, tmp_path / "model")
    config = json.loads((tmp_path / "model/config.json").read_text())
    described = [config[key] for key in ("format_version", "kernel", "schedule", "output", "step")]
    assert described == [2, "absorb", "log-linear", "denoiser", 6]
    first, second = (cli("sample", model, "--prompt", "12 ", "--json").json for model in (trained, tmp_path / "model"))
    assert first == second

    before = fingerprint(tmp_path)
    cli("export", trained, tmp_path / "model", code=2, says=["not an empty folder"])
    cli("export", trained, tmp_path / "theirs", "--layout", "sedd", code=2, says=["denoiser"])
    cli("sample", tmp_path / "model", "--step", 4, code=2, says=["one set of weights"])
    assert fingerprint(tmp_path) == before


@pytest.mark.parametrize(
    "overrides",
    [
        {"diffusion.kernel": "unigram", "diffusion.given_probability": 0.5},
        {"diffusion.kernel": "matrix", "diffusion.alphabet": "ca", "diffusion.rates": [[-1, 2], [1, -2]]},
        {"diffusion.objective": "masking_chain", "diffusion.alphas": [1, 0.9, 0.2, 0]},
    ],
)
def test_a_process_s_own_numbers_are_exported(tmp_path, overrides):
    model = random_model(overrides)
    export(model, tmp_path)
    loaded = jsedd.load(tmp_path)
    assert loaded.blueprint.to_record() == model.blueprint.to_record()
    np.testing.assert_allclose(loaded.log_score([[0, 4]], 0.5), model.log_score([[0, 4]], 0.5), atol=1e-5)


def test_a_newer_format_is_refused(tmp_path, refused):
    export(random_model(), tmp_path)
    config = tmp_path / "config.json"
    config.write_text(config.read_text().replace('"format_version": 2', '"format_version": 3'))
    with refused("version 3", "upgrade"):
        jsedd.load(tmp_path)
