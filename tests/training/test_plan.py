import importlib.util
import json

import pytest

from jsedd.training.plan import advise
from tests.support import flags, micro_settings


@pytest.fixture
def plan(spawn):
    if not importlib.util.find_spec("libtpu"):
        pytest.skip("the TPU compiler, libtpu, is not installed")

    def plan(*arguments, code=0):
        host = spawn.one("plan", *arguments, "--json", optimised=True)
        said = host.end(code)
        return json.loads(host.out.read_text()) if code < 2 else said

    return plan


@pytest.mark.slow
def test_small_fits_in_four_gibibytes_on_v5e_64(plan):
    result = plan("--config", "small", "--tpu", "v5e-64")
    assert (result["fits"], result["chips"], result["parameters"]) == (True, 64, 169_627_218)
    assert result["argument_bytes"] + result["temp_bytes"] <= 4 * 2**30
    assert "all-gather" in result["collectives"]
    assert [kernel for kernel in result["kernels"] if kernel.startswith("splash")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "mesh"),
    [
        (["--tpu", "v4-8", "--all", "--config.data.length=200"], [4, 1, 1]),
        (["--tpu", "v5p-8", "--config.mesh.tensor=2"], [2, 1, 2]),
        (["--tpu", "v6e-4", "--slices", 2, "--config.mesh.fsdp=4"], [2, 4, 1]),
        (["--tpu", "v5e-1"], [1, 1, 1]),
    ],
)
def test_every_generation_compiles(plan, arguments, mesh):
    result = plan(*flags({"model.width": 128}), *arguments)
    assert result["fits"] and list(result["mesh"].values()) == mesh
    assert set(result["other_programs"]) == ({"evaluation", "sampler"} if "--all" in arguments else set())


@pytest.mark.slow
def test_a_job_that_does_not_fit_gets_advice(plan):
    sizes = {"model.width": 512, "model.blocks": 16, "train.batch_size": 512, "data.length": 512, "runtime.scan": True}
    result = plan("--tpu", "v5e-4", *flags(sizes | {"model.heads": 4, "optimizer.name": "adam"}), code=1)
    assert not result["fits"] and "runtime.remat" in result["advice"]
    assert result["argument_bytes"] + result["temp_bytes"] > result["hbm_bytes"]


@pytest.mark.slow
def test_a_mesh_that_is_not_the_pod_is_refused(plan):
    assert "64 device" in plan("--config", "small", "--tpu", "v5e-64", "--config.mesh.fsdp=8", code=2)


def test_an_unknown_tpu_or_a_missing_compiler_gets_one_line(cli, monkeypatch):
    monkeypatch.setattr("os.environ", {})
    cli("plan", "--tpu", "v5e-63", code=2, says=["v5e-64"])
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    cli("plan", "--tpu", "v5e-64", code=2, says=["libtpu", "pip install"])


@pytest.mark.parametrize(
    ("data", "remat", "state_share", "advice"),
    [
        (4, "none", 0.9, "mesh.fsdp=-1"),
        (1, "none", 0.1, "remat=full"),
        (1, "full", 0.1, "accumulate=2"),
        (1, "full", 0.9, "larger pod"),
    ],
)
def test_advice_names_the_cheapest_setting_left(data, remat, state_share, advice):
    mesh = {"data": data, "fsdp": 4 // data, "tensor": 1}
    assert advice in advise(micro_settings({"runtime.remat": remat}), mesh, 1, state_share)
