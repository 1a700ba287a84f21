"""The shell scripts and the GKE manifest."""

import math
import re
import shutil
import subprocess

import pytest
import yaml

from jsedd import tpus
from launch.snapshot import CHECKOUT

# Notes its arguments. Exits with $CODE, or without one, with 75 once the stand-in scancel has signalled its tasks.
SRUN = """printf '%s\\n' "$@" >srun.partial; mv srun.partial srun
while [[ -z $CODE && ! -e scancel ]]; do sleep 0.02; done
exit "${CODE:-75}"
"""


def test_shellcheck_finds_nothing():
    if not shutil.which("shellcheck"):
        pytest.skip("shellcheck is not installed")
    scripts = [*CHECKOUT.glob("launch/*.sh"), *CHECKOUT.glob("tests/launch/*/*.sh")]
    done = subprocess.run(["shellcheck", *scripts], capture_output=True, text=True)
    assert (len(scripts), done.returncode, done.stdout) == (3, 0, "")


def sbatch(laptop, code="", state="RUNNING", verb="train", **variables):
    (laptop.bin / "sleep").symlink_to(shutil.which("sleep"))
    laptop.program("srun", SRUN)
    laptop.program("squeue", f"echo {state}")
    for name in ("scancel", "scontrol"):
        laptop.program(name, f'echo "$*" >{name}')
    command = ["bash", CHECKOUT / "launch/slurm.sh", verb, "--data", "a  $b {c}"]
    environment = laptop.environment | {"SLURM_JOB_ID": "7", "CODE": str(code)} | variables
    laptop.launchers.append(subprocess.Popen(command, cwd=laptop.folder, env=environment))
    return laptop.launchers[-1]


def test_slurm_forwards_sigterm_waits_for_the_save_and_requeues(bare_laptop):
    batch, folder = sbatch(bare_laptop), bare_laptop.folder
    bare_laptop.wait_for((folder / "srun").exists, batch)
    batch.terminate()
    assert batch.wait(timeout=30) == 75
    assert (folder / "srun").read_text().splitlines()[-5:] == ["jsedd", "train", "--data", "a  $b {c}", "--distributed"]
    assert (folder / "scancel").read_text() == "--signal=TERM 7\n"
    assert (folder / "scontrol").read_text() == "requeue 7\n"


@pytest.mark.parametrize(("code", "state"), [(0, "RUNNING"), (1, "RUNNING"), (2, "RUNNING"), (75, "COMPLETING")])
def test_slurm_requeues_no_job_that_ended_or_was_cancelled(bare_laptop, code, state):
    assert sbatch(bare_laptop, code, state).wait(timeout=30) == code
    assert not (bare_laptop.folder / "scontrol").exists()


def test_an_array_element_does_its_own_index_and_requeues_only_itself(bare_laptop):
    batch = sbatch(bare_laptop, verb="sweep", SLURM_ARRAY_JOB_ID="7", SLURM_ARRAY_TASK_ID="3")
    folder = bare_laptop.folder
    bare_laptop.wait_for((folder / "srun").exists, batch)
    batch.terminate()
    assert batch.wait(timeout=30) == 75
    assert (folder / "srun").read_text().splitlines()[-2:] == ["--index=3", "--distributed"]
    assert [(folder / name).read_text().split()[-1] for name in ("scancel", "scontrol")] == ["7_3", "7_3"]


@pytest.fixture
def jobset():
    return yaml.safe_load((CHECKOUT / "launch/gke.yaml").read_text())["spec"]


def test_the_manifest_covers_its_slice(jobset):
    job = jobset["replicatedJobs"][0]["template"]["spec"]
    pod = job["template"]["spec"]
    (container,) = pod["containers"]
    chips = math.prod(map(int, pod["nodeSelector"]["cloud.google.com/gke-tpu-topology"].split("x")))
    assert job["completions"] == job["parallelism"]
    assert job["parallelism"] * container["resources"]["limits"]["google.com/tpu"] == chips == tpus.pod("v5e-64").chips
    assert "--distributed" in container["args"]


@pytest.mark.parametrize(
    ("code", "action"), [(2, "FailJobSet"), (75, "RestartJobSetAndIgnoreMaxRestarts"), (1, None), (255, None)]
)
def test_the_manifest_tells_exit_codes_apart(jobset, code, action):
    rules = jobset["replicatedJobs"][0]["template"]["spec"]["podFailurePolicy"]["rules"]
    reason = "PodFailurePolicy" if code in rules[1]["onExitCodes"]["values"] else "BackoffLimitExceeded"
    # As the Kubernetes job controller words it.
    message = f"Container jsedd for pod default/p failed with exit code {code} matching FailJob rule at index 1"
    actions = (
        rule["action"]
        for rule in jobset["failurePolicy"]["rules"]
        if reason in rule["onJobFailureReasons"]
        and any(re.search(pattern, message) for pattern in rule.get("onJobFailureMessagePatterns", [""]))
    )
    assert next(actions, None) == action
