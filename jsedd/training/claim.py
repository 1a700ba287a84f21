"""One run a workdir. A bucket or a mounted drive has no locks, so the lock is local and other machines see a lease."""

import contextlib
import fcntl
import hashlib
import json
import os
import socket
import tempfile
import threading
import time
from pathlib import Path

from etils import epath

from jsedd import console, storage
from jsedd.errors import InputError

RENEW_SECONDS = 5.0
EXPIRE_SECONDS = 30.0


class Claim:
    def __init__(self, workdir: epath.Path) -> None:
        self._workdir, self._lease = workdir, workdir / ".lease"
        identity = os.fspath(workdir) if storage.is_url(workdir) else os.path.realpath(workdir)
        name = f"jsedd-{os.getuid()}-{hashlib.sha256(os.fsencode(identity)).hexdigest()[:24]}.lock"
        self._lock = Path(tempfile.gettempdir(), name)
        self._holder = {"host": socket.gethostname(), "lock": str(self._lock)}
        self._release = contextlib.ExitStack()

    def take(self) -> None:
        """Refuse a workdir that is in use. Nothing is written to it."""
        file = self._release.enter_context(self._lock.open("w"))
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise self._in_use("this machine") from None
        lease = self._read()
        # A lease under the lock that we now hold was left by a run that died.
        if lease is None or lease["holder"] == self._holder:
            return
        wait = min(EXPIRE_SECONDS, lease["time"] + EXPIRE_SECONDS - time.time())
        if wait > 0:
            console.say(f"waiting up to {wait:.0f} s to see whether the run on {lease['holder']['host']} is alive")
        deadline = time.monotonic() + wait
        while time.monotonic() < deadline:
            time.sleep(RENEW_SECONDS / 10)
            if (newer := self._read()) is None:
                return
            if newer != lease:
                raise self._in_use(newer["holder"]["host"])

    def publish(self) -> None:
        """Keep a lease fresh in the workdir, which must exist by now."""
        released = threading.Event()

        def renew() -> None:
            while True:
                with contextlib.suppress(OSError):  # A full disk is reported by a write that matters.
                    storage.write_whole(self._lease, json.dumps({"holder": self._holder, "time": time.time()}).encode())
                if released.wait(RENEW_SECONDS):
                    break
            with contextlib.suppress(OSError):
                self._lease.unlink()

        thread = threading.Thread(target=renew, daemon=True)
        thread.start()
        self._release.callback(thread.join)
        self._release.callback(released.set)

    def close(self) -> None:
        self._release.close()

    def _read(self) -> dict | None:
        try:
            lease = json.loads(self._lease.read_bytes())
            return {"holder": {key: lease["holder"][key] for key in self._holder}, "time": float(lease["time"])}
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def _in_use(self, host: str) -> InputError:
        return InputError(f"{self._workdir} is in use by a run on {host}: stop that one, or name another workdir")
