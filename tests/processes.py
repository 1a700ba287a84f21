"""jsedd as real processes: one, or several hosts on loopback."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

PATIENCE = 1200


def confine_to_this_worker_s_core(process):
    """Where every core has a test to run, a second thread only spins and slows its neighbour."""
    workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 0))
    if hasattr(os, "sched_setaffinity") and workers >= len(cores := sorted(os.sched_getaffinity(0))):
        worker = int(os.environ["PYTEST_XDIST_WORKER"].removeprefix("gw"))
        os.sched_setaffinity(process.pid, [cores[worker % len(cores)]])


@dataclass
class Host:
    process: subprocess.Popen
    out: Path
    err: Path

    def end(self, code=0):
        """Wait for the exit code, and return what was said."""
        returned, said = self.process.wait(PATIENCE), self.err.read_text()
        assert returned == code, said
        assert "Traceback" not in said, said
        return said

    def result(self):
        """Wait for success, and return the JSON that was printed, if any."""
        self.end()
        return json.loads(self.out.read_text() or "null")

    def wait_until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert self.process.poll() is None and time.monotonic() < deadline, self.err.read_text()
            time.sleep(0.002)


class Spawner(contextlib.ExitStack):
    def __init__(self, folder, cache):
        super().__init__()
        self.folder, self.cache, self.count = folder, cache, 0

    def one(self, *arguments, devices=1, environment=(), prefix=(), optimised=False):
        self.count += 1
        out, err = (self.folder / f"{self.count}.{name}" for name in ("out", "err"))
        variables = {
            **os.environ,
            "JAX_NUM_CPU_DEVICES": str(devices),
            "JAX_COMPILATION_CACHE_DIR": str(self.cache),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
            **({"XLA_FLAGS": ""} if optimised else {}),
            **dict(environment),
        }
        command = [*prefix, sys.executable, "-m", "jsedd", *arguments]
        with out.open("w") as stdout, err.open("w") as stderr:
            process = subprocess.Popen(list(map(str, command)), env=variables, stdout=stdout, stderr=stderr)
        self.callback(process.wait)
        self.callback(process.kill)
        if optimised:
            confine_to_this_worker_s_core(process)
        return Host(process, out, err)

    def two(self, *arguments):
        """Two hosts of two devices each."""
        with socket.create_server(("127.0.0.1", 0)) as free:
            cluster = {"JAX_COORDINATOR_ADDRESS": f"127.0.0.1:{free.getsockname()[1]}", "JAX_NUM_PROCESSES": "2"}
        environments = [{**cluster, "JAX_PROCESS_ID": index} for index in "01"]
        return [self.one(*arguments, "--distributed", devices=2, environment=each) for each in environments]
