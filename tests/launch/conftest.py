import json
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from launch.snapshot import CHECKOUT
from tests.launch.stand_ins.gcloud import Cloud

STAND_INS = Path(__file__).with_name("stand_ins")
# All that is on PATH besides the stand-ins, so that no test can reach a real gcloud.
PROGRAMS = "awk bash cat chmod cp flock git gzip mkdir mv realpath rm setsid sha256sum tail tar touch true wc"


class Laptop:
    """A checkout, and a launcher in it that sees no site-packages, facing the stand-in cloud."""

    def __init__(self, folder):
        self.folder = folder
        self.bin, self.checkout, self.workdir = folder / "bin", folder / "check out", folder / "run"
        self.cloud = Cloud(folder / "cloud")
        self.launchers = []
        for path in (self.bin, self.checkout, self.cloud.folder):
            path.mkdir()
        for name in PROGRAMS.split():
            (self.bin / name).symlink_to(shutil.which(name) or pytest.skip(f"the stand-in workers need {name}"))
        python = shlex.quote(sys.executable)
        self.program("gcloud", f'exec {python} -IS {shlex.quote(str(STAND_INS / "gcloud.py"))} "$@"')
        self.program("uv", (STAND_INS / "uv.sh").read_text())
        self.environment = {
            "PATH": str(self.bin),
            "HOME": str(folder / "home"),
            "STAND_IN_CLOUD": str(self.cloud.folder),
            "STAND_IN_PYTHON": f"{python} -S",
        }
        subprocess.run(["git", "init", "--quiet", self.checkout], check=True)
        self.copy("launch", ".gitignore")

    def program(self, name, text):
        (self.bin / name).write_text(f"#!/usr/bin/env bash\n{text}\n")
        (self.bin / name).chmod(0o755)

    def copy(self, *names):
        for name in names:
            (self.checkout / name).parent.mkdir(exist_ok=True)
            (shutil.copytree if (CHECKOUT / name).is_dir() else shutil.copy)(CHECKOUT / name, self.checkout / name)

    def start(self, verb, *arguments):
        command = [sys.executable, "-S", "-m", "launch.tpu", verb, "pod", "--zone=z", "--project=p", *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        self.launchers.append(subprocess.Popen(command, cwd=self.checkout, env=self.environment, **pipes))
        return self.launchers[-1]

    def run(self, *options, job=(), plan=((0, 0),)):
        """Start `run`. `plan` has the two hosts' exit codes for each start of the stand-in job."""
        if not self.workdir.exists():
            self.workdir.mkdir()
            (self.workdir / "plan.json").write_text(json.dumps(plan))
        return self.start("run", "--tpu=v5e-8", "--poll=0.02", *options, "--", "train", "--workdir", self.workdir, *job)

    def end(self, launcher, timeout=60):
        stdout, stderr = launcher.communicate(timeout=timeout)
        assert "Traceback" not in stderr, stderr
        return subprocess.CompletedProcess(launcher.args, launcher.returncode, stdout, stderr)

    def call(self, verb, *arguments):
        return self.end(self.start(verb, *arguments))

    def wait_for(self, condition, launcher, timeout=60):
        deadline = time.monotonic() + timeout
        while not condition():
            assert launcher.poll() is None, launcher.communicate()
            assert time.monotonic() < deadline
            time.sleep(0.01)

    def running(self, *options, plan=(("wait", "wait"),), job=()):
        """Start `run`, and return once it watches a job that both hosts have begun."""
        launcher = self.run(*options, plan=plan, job=job)
        self.wait_for(lambda: self.starts(0) and self.starts(1) and " report " in str(self.calls("ssh")), launcher)
        return launcher

    def calls(self, verb=None):
        return [call for call in _lines(self.cloud.folder / "calls.jsonl") if verb in (None, call[0])]

    def starts(self, host):
        return _lines(self.workdir / f"w-{host}.jsonl")

    def fault(self, name, count=10**6):
        (self.cloud.folder / name).write_text(str(count))


def _lines(path):
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


@pytest.fixture
def bare_laptop(tmp_path):
    laptop = Laptop(tmp_path)
    yield laptop
    for launcher in laptop.launchers:
        launcher.kill()
        launcher.communicate()
    laptop.cloud.power_off()


@pytest.fixture
def laptop(bare_laptop):
    """With a stand-in for the trainer."""
    bare_laptop.copy("jsedd/__init__.py", "jsedd/errors.py", "jsedd/tpus.py")
    shutil.copy(STAND_INS / "job.py", bare_laptop.checkout / "jsedd/__main__.py")
    return bare_laptop
