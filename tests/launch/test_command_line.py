import shlex

import pytest

from launch.tpu import main

POD = ["pod", "--zone=z", "--project=p"]
TRAIN = ["--", "train", "--workdir", "/shared/run"]


@pytest.fixture(autouse=True)
def empty_machine(tmp_path, monkeypatch):
    """No gcloud, and nothing may be written."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    yield
    assert list(tmp_path.iterdir()) == []


def rehearse(capsys, verb, *arguments):
    assert main([verb, *POD, "--dry-run", *arguments]) == 0
    return [shlex.split(line)[4:] for line in capsys.readouterr().out.splitlines()]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--tpu=v5e-8", *TRAIN], "gcloud is not on PATH: install"),
        (["--tpu=v9-8", *TRAIN], "v9"),
        (["--tpu=v5e-7", *TRAIN], "v5e-7"),
        (["--tpu=v5e-8", "--slices=0", *TRAIN], "at least 1"),
        (["--tpu=v5e-8", "--poll=nan", *TRAIN], "at least 0"),
        (["--tpu=v5e-8", "--zone=../z", *TRAIN], "lower-case"),
        (["--tpu=v5e-8"], "name the job after --"),
        (["--tpu=v5e-8", "--", "train"], "--workdir"),
        (["--tpu=v5e-8", "--", "train", "--workdir=runs/a"], "deleted with the pod"),
        (["--tpu=v5e-8", "--", "sweep", "--workdir=runs/a"], "deleted with the pod"),
        (TRAIN, "--tpu"),
    ],
)
def test_bad_input_gets_one_line(capsys, arguments, words):
    assert main(["run", *POD, *arguments]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line


def test_a_dry_run_prints_the_life_cycle(capsys):
    calls = rehearse(capsys, "run", "--tpu=v5e-64", "--spot", *TRAIN, "--data", "my text's $name")
    assert [call[0] for call in calls] == ["create", "describe", "scp", "ssh", "ssh", "ssh", "delete"]
    assert shlex.join(calls[0]) == (
        "create pod --accelerator-type=v5litepod-64 --runtime-version=v2-alpha-tpuv5-lite --node-id=pod --spot "
        "--zone=z --project=p --quiet"
    )
    assert shlex.split(calls[4][4].removeprefix("--command="))[-2:] == ["my text's $name", "--distributed"]


def test_a_sweep_is_a_job_like_any_other(capsys):
    calls = rehearse(capsys, "run", "--tpu=v5e-64", "--", "sweep", "--workdir=gs://b/s")
    assert calls[4][4].endswith(" sweep --workdir=gs://b/s --distributed")


def test_several_slices_on_demand_through_a_tunnel(capsys):
    calls = rehearse(capsys, "run", "--tpu=v5p-128", "--slices=3", "--keep", "--route=iap", *TRAIN)
    assert shlex.join(calls[0][2:-3]) == (
        "--accelerator-type=v5p-128 --runtime-version=v2-alpha-tpuv5 --node-count=3 --node-prefix=pod"
    )
    assert all({"--node=all", "--worker=all", "--tunnel-through-iap"} <= set(call) for call in calls[2:])


@pytest.mark.parametrize(("verb", "last"), [("status", "ssh"), ("logs", "ssh"), ("delete", "delete")])
def test_every_command_has_a_dry_run(capsys, verb, last):
    assert rehearse(capsys, verb)[-1][0] == last
