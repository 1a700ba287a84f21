"""The quick tests have a stand-in for the child process. The slow ones train."""

import json
import signal
import sys

import pytest

from jsedd.studies import ledger, runner
from jsedd.studies.sweeps import load_sweep
from tests.support import MICRO, fingerprint, saved_steps

EXPERIMENT = """
import jsedd
import numpy as np

def get_config(variant="absorb"):
    return jsedd.load_config("tiny", {micro} | {{"diffusion.kernel": variant.split(",")[0]}})

def get_sweep(variant=""):
    return {sweep}
"""
SWEEP = {
    "grid": {"variant": ["absorb,smoke", "uniform,smoke"], "optimizer.learning_rate": [1e-3]},
    "seeds": [0, 1],
    "models": {"GPT-2 small": "some/model"},
    "evaluations": {"PTB": "eval --data ptb.txt", "infill": {"command": "sample --num 2", "only": ["absorb"]}},
}
FIRST = "runs/absorb,smoke,optimizer.learning_rate=0.001/seed-0"


@pytest.fixture
def experiment(tmp_path):
    def write(sweep):
        (tmp_path / "paper.py").write_text(EXPERIMENT.format(micro=MICRO, sweep=sweep))
        return str(tmp_path / "paper.py")

    return write


@pytest.fixture
def sweep(cli, experiment, tmp_path, monkeypatch):
    """Returns the tasks that a call started. `exits` has the exit codes of those that do not finish."""

    def run(*arguments, exits=(), code=0, says=(), **changes):
        started = []

        def launch(self, task):
            started.append(name := f"{task.folder.removeprefix(f'{tmp_path}/sweep/')} {task.name}")
            if name in exits:
                return exits[name]
            if task.name == ledger.TRAINING:
                folder = tmp_path / task.folder
                (folder / f"checkpoints/{task.inputs['config']['train.steps']}").mkdir(parents=True, exist_ok=True)
                (folder / "run.json").write_text(json.dumps({"format_version": 1, "config": task.inputs["config"]}))
            runner.perform(task, dict)
            return 0

        monkeypatch.setattr(runner.Runner, "_launch", launch)
        flags = ["--config", experiment(SWEEP | changes), "--workdir", tmp_path / "sweep"]
        done = cli("sweep", *flags, *arguments, code=code, says=says)
        return done.json["runs"] if done.json else started

    return run


def test_the_grid_is_a_product_seed_by_seed(sweep, tmp_path):
    runs = sweep("--list", "--json", grid={"variant": ["absorb,smoke", "uniform,smoke"], "model.blocks": [1, 2]})
    points = [f"{name}, model.blocks={blocks}" for name in ("absorb", "uniform") for blocks in (1, 2)]
    expected = [*((point, seed) for seed in (0, 1) for point in points), ("GPT-2 small", None)]
    assert [(run["label"], run["seed"]) for run in runs] == expected
    assert [list(run["tasks"]) for run in runs[::2]] == [
        *[["training", "PTB", "infill"], ["training", "PTB"]] * 2,
        ["PTB"],
    ]
    assert not (tmp_path / "sweep").exists()


def test_overrides_pin_an_axis_and_a_file_needs_no_sweep(experiment):
    name = experiment("{'grid': {'optimizer.b1': np.array([0.5, 0.6])}, 'seeds': range(2)}")
    assert len(load_sweep(name, {}).entries) == 4
    (entry,) = load_sweep(f"{name}:uniform", {"optimizer.b1": "7e-1", "seed": "5"}).entries
    assert (entry.folder, entry.config["diffusion.kernel"]) == ("runs/uniform,optimizer.b1=0.7/seed-5", "uniform")
    assert [entry.folder for entry in load_sweep("tiny", {}).entries] == ["runs/default/seed-0"]


def test_a_published_mauve_is_never_taken_for_a_perplexity(experiment):
    evaluations = {"infill": {"command": "judge --against real.txt", "only": ["medium"]}, "plain": "judge"}
    published = {"source": "A paper", "figures": {"infill": {"absorb": 0.9}, "plain": {"absorb": 30}}}
    found = load_sweep(experiment({"evaluations": evaluations, "published": published}), {})
    assert found.published["metrics"] == {"infill": "mauve", "plain": "generative_perplexity"}


def test_a_second_call_does_only_what_is_new(sweep, tmp_path):
    assert len(sweep()) == 11
    before = fingerprint(tmp_path / "sweep")
    assert sweep() == [] and fingerprint(tmp_path / "sweep") == before
    assert {name.split()[0][-6:] for name in sweep(seeds=[2, 0])} == {"seed-2"}
    assert len(ledger.Ledger(tmp_path / "sweep").read()[0]) == 7
    assert sweep("--index=0", evaluations={"PTB": "eval --data other.txt"}) == [f"{FIRST} PTB"]
    assert sweep("--index=4", models={"GPT-2 small": "another/model"}) == ["models/GPT-2_small PTB"]


def test_a_failure_stops_no_other_run_and_is_tried_again(sweep):
    exits = {f"{FIRST} training": -9, "models/GPT-2_small PTB": 2}
    assert len(sweep(exits=exits, code=1, says=["seed 0 (training); [4] GPT-2 small (PTB) failed"])) == 9
    runs = sweep("--list", "--json")
    assert [run["state"] for run in runs] == ["failed", "finished", "finished", "finished", "failed"]
    assert runs[0]["errors"] == {"training": "killed by signal 9"}
    assert len(sweep(exits={f"{FIRST} PTB": 2}, code=2)) == 4
    assert sweep() == [f"{FIRST} PTB"]


@pytest.mark.parametrize("code", [75, -signal.SIGTERM])
def test_a_stopped_child_stops_the_sweep(sweep, code):
    assert len(sweep(exits={f"{FIRST} PTB": code}, code=75)) == 2
    assert [run["state"] for run in sweep("--list", "--json")[:2]] == ["unfinished", "not started"]


def test_a_changed_config_does_not_pass_for_finished(sweep):
    assert len(sweep("--index=0")) == 3
    assert sweep("--config.optimizer.b1=0.5", code=2, says=["optimizer.b1 is 0.5", "trained with 0.9"]) == []
    assert sweep("--config.train.steps=4", code=2, says=["train.steps is 4"]) == []
    assert sweep("--index=0", "--config.train.keep=1") == [f"{FIRST} training"]
    assert len(sweep("--index=0", "--config.train.steps=8")) == 3


def test_given_models_replace_the_grid_and_are_evaluated_again_once_trained_on(sweep, tmp_path):
    models = ["--model", f"absorb={tmp_path}/mine", "runs/lr=1"]
    started = sweep(*models)
    assert started[:2] == ["models/absorb PTB", "models/absorb infill"] and len(started) == 4
    assert started[2].startswith("models/runs-lr=1-")
    (tmp_path / "mine/checkpoints/10").mkdir(parents=True)
    assert sweep(*models) == started[:2]


@pytest.mark.parametrize(
    ("arguments", "changes", "phrase"),
    [
        ([], {"seed": [0]}, "did you mean 'seeds'"),
        ([], {"seeds": 3}, "must be a list"),
        ([], {"seeds": [1, 1]}, "2 times"),
        ([], {"grid": {"variant": []}}, "must be a list with"),
        ([], {"grid": {"seed": [1]}}, "as 'seeds'"),
        ([], {"grid": {"learning_rate": [1]}}, "'optimizer.learning_rate'"),
        ([], {"grid": {"train.steps": [1, 0]}}, "train.steps is 0"),
        (["--index=0"], {"grid": {"variant": ["absorb", "unifrom"]}}, "did you mean 'uniform'"),
        ([], {"evaluations": {"PTB": "eval"}}, "--data"),
        ([], {"evaluations": {"PTB": "eval --data 'open"}}, "closing quotation"),
        ([], {"evaluations": {"PTB": "export folder"}}, "without MODEL and --json"),
        ([], {"evaluations": {"validation": "sample"}}, "taken"),
        ([], {"evaluations": {"PTB": {"only": ["absorb"]}}}, "no command"),
        ([], {"published": {"figures": {"PTB": {"absorb": 1}}}}, "no source"),
        ([], {"published": {"figures": {"PTB": {"absorb": "1"}}}}, "must be a float"),
        (["--index=5"], {}, "0 to 4"),
        (["--model=a", "--data=b"], {}, "would go unused"),
        (["--model=a="], {}, "both a name and a MODEL"),
        (["--workdir="], {}, "path is empty"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(sweep, tmp_path, arguments, changes, phrase):
    assert sweep(*arguments, code=2, says=[phrase], **changes) == []
    assert not (tmp_path / "sweep").exists()


def test_a_single_runs_workdir_is_refused(cli, trained):
    cli("sweep", "--workdir", trained, code=2, says=["single run's workdir"])


def test_a_finished_sweep_imports_no_jax(sweep, tmp_path, spawn):
    sweep()
    flags = ["--config", tmp_path / "paper.py", "--workdir", tmp_path / "sweep"]
    said = spawn.one("sweep", *flags, environment={"PYTHONPROFILEIMPORTTIME": "1"}).end()
    assert "jsedd.studies.runner" in said and "jax" not in said


def test_sigterm_reaches_the_child_and_no_other_task_starts(tmp_path):
    # It finishes its task although it is asked to stop, as among many hosts an evaluation does.
    child = """import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
os.kill(os.getppid(), signal.SIGTERM)
raise SystemExit(signal.sigtimedwait([signal.SIGTERM], 30) is None)"""
    through = runner.Runner([sys.executable, "-c", child])
    with through.stoppable(), pytest.raises(runner.Preempted, match="second"):
        through.run({"run": [ledger.Task(str(tmp_path), name, {}) for name in ("first", "second")]})
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_a_real_sweep_is_stopped_continued_in_parallel_and_reported(cli, experiment, corpus, spawn, tmp_path):
    evaluations = {"own": f"eval --data {corpus} --draws 1"}
    name = experiment({"grid": {"variant": ["absorb"]}, "seeds": [0, 1], "evaluations": evaluations})
    command = ["sweep", "--config", name, "--workdir", tmp_path / "sweep", "--data", corpus, "--config.train.steps=40"]
    run = tmp_path / "sweep/runs/absorb/seed-0"
    first = spawn.one(*command)
    first.wait_until(lambda: saved_steps(run))
    first.process.terminate()
    assert "which is saved" in first.end(75) and not run.with_name("seed-1").exists()

    said = [job.end() for job in [spawn.one(*command, f"--index={index}") for index in (0, 1)]]
    assert "resuming from the checkpoint" in said[0]
    assert [state["state"] for state in cli(*command, "--list", "--json").json["runs"]] == ["finished"] * 2
    stored = json.loads((run / "evaluations/own.json").read_text())["result"]
    direct = cli("eval", run, "--data", corpus, "--draws", 1, "--json").json
    assert (stored["step"], stored["nats_per_token"]) == (40, pytest.approx(direct["nats_per_token"], rel=1e-4))
    cli("report", tmp_path / "sweep", "--out", tmp_path / "out")
    assert (tmp_path / "out/report.md").read_text().count("(n=2)") == 2


@pytest.mark.slow
def test_two_hosts_keep_in_step_past_a_failure(experiment, corpus, spawn, tmp_path):
    name = experiment({"evaluations": {"lost": "eval --data no.txt", "texts": "sample --num 4 --steps 2"}})
    for host in spawn.two("sweep", "--config", name, "--workdir", tmp_path / "sweep", "--data", corpus):
        assert "(lost) failed" in host.end(2)
        assert host.out.read_text() == ""
    run = tmp_path / "sweep/runs/default/seed-0"
    assert saved_steps(run)[-1] == 6
    assert "no.txt does not exist" in json.loads((run / "evaluations/lost.json").read_text())["error"]
    assert len(json.loads((run / "evaluations/texts.json").read_text())["result"]["samples"]) == 4
