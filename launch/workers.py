"""The hosts of a pod: the launcher's half of the conversation with jsedd-worker.sh."""

import re
from pathlib import Path

from launch.gcloud import QueuedResource

SCRIPT = Path(__file__).with_name("jsedd-worker.sh")
BACKLOG = 200  # Lines shown of a log that is seen for the first time.
_STATE = re.compile(r"jsedd-worker (\S+) state (\w+)$", re.MULTILINE)
_LOG = re.compile(r"^jsedd-worker (\S+) log (\d+) (.*)$", re.MULTILINE)


class Workers:
    """Each method returns the state of the hosts that answered, by name. gcloud skips a slice it cannot reach."""

    def __init__(self, pod: QueuedResource) -> None:
        self._pod = pod
        self._seen: dict[str, str] = {}

    def install(self, archive: Path, frozen_at: str) -> dict[str, str]:
        """A host ends up `ready` or `broken`."""
        self._pod.upload([SCRIPT, archive])
        return self._ask("install", frozen_at)

    def start(self, attempt: str, command: list[str]) -> dict[str, str]:
        return self._ask("start", attempt, *command)

    def stop(self) -> dict[str, str]:
        return self._ask("stop")

    def report(self, backlog: int = BACKLOG) -> dict[str, str]:
        """Print the logs' new lines. A host is `idle`, `running`, `lost` (killed, or rebooted) or an exit code."""
        return self._ask("report", str(backlog), *(f"{host}={line}" for host, line in self._seen.items()))

    def _ask(self, *arguments: str) -> dict[str, str]:
        output = self._pod.execute(["bash", SCRIPT.name, *arguments])
        for host, line, text in _LOG.findall(output):
            self._seen[host] = line
            print(f"[{host}] {text}", flush=True)
        return dict(sorted(_STATE.findall(output)))
