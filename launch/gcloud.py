"""A Cloud TPU queued resource, through the gcloud command line."""

import json
import shlex
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from jsedd import tpus
from jsedd.errors import JseddError

# Two states of ours; the others are Google's. A pod is SUSPENDED on its way to deletion too, and that is no preemption.
ABSENT = "ABSENT"
RELEASED = "SUSPENDED_BY_USER"
ROUTES = {"external": [], "internal": ["--internal-ip"], "iap": ["--tunnel-through-iap"]}
TIMEOUT = 1200  # Seconds. An ssh connection to a host that vanished can hang for ever.


class CloudError(JseddError):
    """A gcloud call failed, or some workers did not answer it. That says nothing about the pod or the job."""


@dataclass(frozen=True)
class Request:
    """What to ask Google for."""

    tpu: str
    slices: int
    spot: bool
    flags: list[str]


@dataclass(frozen=True)
class QueuedResource:
    name: str
    zone: str
    project: str
    route: str = "external"
    dry_run: bool = False

    def create(self, request: Request) -> None:
        pod = tpus.pod(request.tpu)
        flags = [f"--accelerator-type={pod.accelerator_type}", f"--runtime-version={pod.runtime_version}"]
        if request.slices == 1:
            flags += [f"--node-id={self.name}"]
        else:
            flags += [f"--node-count={request.slices}", f"--node-prefix={self.name}"]
        if request.spot:
            flags += ["--spot"]
        self._call("create", self.name, *flags, *request.flags)

    def describe(self) -> str:
        return self._call("describe", self.name, "--format=json")

    def state(self) -> str:
        try:
            found = json.loads(self.describe())["state"]
        except CloudError:
            # `describe` also fails on a dropped network or an expired login. Only a listing proves absence.
            listed = json.loads(self._call("list", "--format=json"))
            if any(resource["name"].rpartition("/")[2] == self.name for resource in listed):
                raise
            return ABSENT
        return RELEASED if (found["state"], found.get("stateInitiator")) == ("SUSPENDED", "USER") else found["state"]

    def failure(self) -> str:
        """Why the pod is FAILED."""
        state = json.loads(self.describe())["state"]
        return state.get("failedData", {}).get("error", {}).get("message", "Google gives no reason")

    def delete(self) -> None:
        self._call("delete", self.name, "--force")

    def upload(self, files: Sequence[Path]) -> None:
        """Copy files into every worker's home."""
        self._call("scp", *map(str, files), f"{self.name}:", *self._everywhere)

    def execute(self, command: Sequence[str]) -> str:
        """Run a command on every worker, and return their mingled output. gcloud may run it more than once."""
        return self._call("ssh", self.name, *self._everywhere, f"--command={shlex.join(command)}")

    @property
    def _everywhere(self) -> list[str]:
        return ["--node=all", "--worker=all", *ROUTES[self.route]]

    def _call(self, verb: str, *arguments: str) -> str:
        command = ["gcloud", "compute", "tpus", "queued-resources", verb, *arguments]
        command += [f"--zone={self.zone}", f"--project={self.project}", "--quiet"]
        if self.dry_run:
            print(shlex.join(command))
            return ""
        try:
            done = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", timeout=TIMEOUT
            )
        except subprocess.TimeoutExpired:
            raise CloudError(f"gcloud {verb} did not return in {TIMEOUT} s") from None
        if done.returncode:
            # gcloud's own verdict follows its progress chatter, and may span lines.
            reason = " ".join(done.stderr.rpartition("ERROR:")[2].split())[-600:]
            raise CloudError(f"gcloud {verb} exited with {done.returncode}: {reason}")
        return done.stdout
