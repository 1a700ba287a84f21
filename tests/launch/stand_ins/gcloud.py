"""`gcloud compute tpus queued-resources` for one pod, whose two workers are local processes with a home each.

The folder $STAND_IN_CLOUD holds pod.json, the homes, calls.jsonl, and faults: while a file `fail-VERB` holds a
positive count, that verb fails. `mute-1` makes ssh skip worker 1, and `doomed` makes a new pod end up FAILED.
"""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

# From the synopses at https://cloud.google.com/sdk/gcloud/reference/compute/tpus/queued-resources, in part.
WIDE = {"zone=", "project=", "quiet", "format="}
REMOTE = {"node=", "worker=", "batch-size=", "internal-ip", "tunnel-through-iap"}
NODES = {"node-id=", "node-count=", "node-prefix="}
FLAGS = {
    "create": NODES | {"accelerator-type=", "runtime-version=", "spot", "reserved", "service-account=", "async"},
    "describe": set(),
    "list": set(),
    "delete": {"force", "async"},
    "ssh": REMOTE | {"command="},
    "scp": REMOTE | {"recurse", "compress"},
}
WORKERS = 2


class Refused(Exception):
    pass


class Cloud:
    def __init__(self, folder):
        self.folder = folder
        self.file = folder / "pod.json"
        self.homes = [folder / f"worker-{index}" for index in range(WORKERS)]

    @property
    def pod(self):
        return json.loads(self.file.read_text()) if self.file.exists() else None

    def update(self, **fields):
        partial = self.folder / f"pod.{os.getpid()}"
        partial.write_text(json.dumps((self.pod or {}) | fields))
        partial.replace(self.file)

    def signal(self, index, number):
        """Signal a worker's job, if its process id still belongs to it."""
        with contextlib.suppress(OSError, ValueError):
            leader = int((self.homes[index] / "jsedd-job/pid").read_text())
            if f"HOME={self.homes[index]}".encode() in Path(f"/proc/{leader}/environ").read_bytes().split(b"\0"):
                os.killpg(leader, number)

    def power_off(self):
        for index in range(WORKERS):
            self.signal(index, signal.SIGKILL)
        for home in self.homes:
            shutil.rmtree(home, ignore_errors=True)

    def preempt(self):
        """As Google may: no SIGTERM, and the disks are gone."""
        self.update(states=["SUSPENDING", "SUSPENDED"])
        self.power_off()

    def create(self, flags, name):
        if self.pod:
            raise Refused("ALREADY_EXISTS")
        if ("node-id" in flags) == ("node-count" in flags) or {"accelerator-type", "runtime-version"} - set(flags):
            raise Refused("the flags do not describe a pod")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        for home in self.homes:
            home.mkdir(exist_ok=True)
        last = "FAILED" if (self.folder / "doomed").exists() else "ACTIVE"
        slices = int(flags.get("node-count", 1))
        self.update(name=name, port=port, slices=slices, states=["WAITING_FOR_RESOURCES", "PROVISIONING", last])

    def describe(self, flags, name):
        pod = self._find(name)
        state, *later = pod["states"]
        if later:
            self.update(states=later)
        details = {"failedData": {"error": {"message": "Out of quota."}}} if state == "FAILED" else {}
        print(json.dumps({"state": {"state": state, "stateInitiator": pod.get("initiator", "SERVICE"), **details}}))

    def list(self, flags):
        names = ["other", *([self.pod["name"]] if self.pod else [])]
        parent = f"projects/{flags['project']}/locations/{flags['zone']}/queuedResources"
        print(json.dumps([{"name": f"{parent}/{name}"} for name in names]))

    def delete(self, flags, name):
        if "quiet" not in flags or (self._find(name)["states"][0] == "ACTIVE" and "force" not in flags):
            raise Refused("FAILED_PRECONDITION")
        self.file.unlink()
        self.power_off()

    def scp(self, flags, *paths):
        name, _, target = paths[-1].partition(":")
        for index in self._reach(name, flags):
            for path in paths[:-1]:
                shutil.copy(path, self.homes[index] / target)

    def ssh(self, flags, name):
        workers = []
        for index in self._reach(name, flags):
            environment = os.environ | {
                "HOME": str(self.homes[index]),
                "HOSTNAME": f"w-{index}",
                "JAX_PLATFORMS": "cpu",
                "JAX_COORDINATOR_ADDRESS": f"127.0.0.1:{self.pod['port']}",
                "JAX_NUM_PROCESSES": str(WORKERS),
                "JAX_PROCESS_ID": str(WORKERS - 1 - index),  # On a pod, too, process 0 need not be worker 0.
            }
            workers.append(subprocess.Popen(["bash", "-c", flags["command"]], cwd=self.homes[index], env=environment))
        if any([worker.wait() for worker in workers]):  # noqa: C419 (wait for every one)
            raise Refused("the command failed on a worker")

    def _find(self, name):
        if not (pod := self.pod) or pod["name"] != name:
            raise Refused("NOT_FOUND")
        return pod

    def _reach(self, name, flags):
        pod = self._find(name)
        if pod["states"] != ["ACTIVE"]:
            raise Refused("the nodes are not ready")
        everywhere = flags.get("worker" if pod["slices"] == 1 else "node") == "all"
        return range(WORKERS if everywhere and not (self.folder / "mute-1").exists() else 1)

    def call(self, arguments):
        with (self.folder / "calls.jsonl").open("a") as calls:
            calls.write(json.dumps(arguments[3:]) + "\n")
        if arguments[:3] != ["compute", "tpus", "queued-resources"] or (verb := arguments[3]) not in FLAGS:
            raise Refused("invalid choice")
        flags, positional = {}, []
        for argument in arguments[4:]:
            name, equals, value = argument.removeprefix("--").partition("=")
            if not argument.startswith("-"):
                positional.append(argument)
            elif name + equals in FLAGS[verb] | WIDE:
                flags[name] = value
            else:
                raise Refused(f"unrecognized arguments: {argument}")
        fault = self.folder / f"fail-{verb}"
        if fault.exists() and (count := int(fault.read_text() or 0)):
            fault.write_text(str(count - 1))
            raise Refused("UNAVAILABLE:\n  try again later")
        getattr(self, verb)(flags, *positional)


if __name__ == "__main__":
    try:
        Cloud(Path(os.environ["STAND_IN_CLOUD"])).call(sys.argv[1:])
    except Refused as error:
        sys.exit(f"ERROR: (gcloud) {error}")
