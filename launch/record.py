"""What this machine remembers of a pod it created, so that a later launcher can carry on."""

import fcntl
import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from jsedd.errors import InputError
from launch.gcloud import QueuedResource, Request


@dataclass
class Job:
    request: Request
    command: list[str]
    # When the source was frozen. Dependencies are resolved as of this moment.
    frozen_at: str = field(default_factory=lambda: datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"))
    # A worker starts each attempt once, however often it is asked.
    attempt: str = field(default_factory=lambda: secrets.token_hex(4))
    hosts: int = 0  # How many workers started this attempt: none yet.
    ended: bool = False

    def next_attempt(self) -> None:
        self.attempt, self.hosts = secrets.token_hex(4), 0


class Record:
    """A folder that holds the job and its source from just before a pod is created until it is deleted."""

    def __init__(self, pod: QueuedResource) -> None:
        state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
        self.folder = state / "jsedd" / pod.project / pod.zone / pod.name
        self.archive = self.folder / "jsedd-source.tar.gz"
        self._file = self.folder / "job.json"

    def load(self) -> Job | None:
        if not self._file.exists():
            return None
        fields = json.loads(self._file.read_text())
        return Job(Request(**fields.pop("request")), **fields)

    def save(self, job: Job) -> None:
        self.folder.mkdir(exist_ok=True)  # A `delete` in another terminal may have removed it.
        partial = self._file.with_suffix(".partial")
        partial.write_text(json.dumps(asdict(job), indent=2))
        partial.replace(self._file)

    def forget(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Two launchers would each delete the pod that the other has just re-created."""
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        with self.folder.with_suffix(".lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"another launcher is watching {self.folder.name}: follow it with `logs`") from None
            yield
