"""Going through a sweep. Each task is a child process, so a crash ends only that task and frees its devices.

On a pod every host's runner starts the same children in the same order, and only the children connect. The runners
need not talk: no task can finish, and so change what they decide, before all of them have started it.
"""

import contextlib
import json
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from typing import Any

from jsedd import console
from jsedd.errors import InputError, JseddError, Preempted, one_line
from jsedd.studies.ledger import FAILED, FINISHED, TRAINING, UNFINISHED, Task

_STOPPED = (Preempted.exit_code, -signal.SIGTERM, -signal.SIGINT, 128 + signal.SIGINT)


class Runner:
    """`command` starts a child that reads a task from stdin and calls `perform`."""

    def __init__(self, command: Sequence[str]) -> None:
        self._command = command
        self._child: subprocess.Popen | None = None
        self._stopping = False

    @contextlib.contextmanager
    def stoppable(self) -> Iterator[None]:
        numbers = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
        previous = {number: signal.signal(number, self._stop) for number in numbers}
        try:
            yield
        finally:
            for number, earlier in previous.items():
                signal.signal(number, earlier)

    def run(self, work: dict[str, list[Task]]) -> None:
        """Do each title's tasks that are not finished. The failures are raised at the end, as one."""
        failures = {}
        for title, tasks in work.items():
            for task in tasks:
                if task.read()["state"] != FINISHED and (code := self._attempt(title, task)):
                    failures[f"{title} ({task.name})"] = code
                    if task.name == TRAINING:
                        break
        if failures:
            # A launcher retries anything but bad input.
            kind = InputError if set(failures.values()) == {InputError.exit_code} else JseddError
            raise kind(f"{'; '.join(failures)} failed: --list says why, and the same command tries only those again")

    def _attempt(self, title: str, task: Task) -> int:
        code = Preempted.exit_code
        if not self._stopping:
            console.say(f"=== {title}: {task.name} ===")
            code = self._launch(task)
        state = task.read()["state"]
        if code == 0 or state == FINISHED:
            return 0
        if self._stopping or code in _STOPPED:
            raise Preempted(f"the sweep stopped at {title} ({task.name}): the same command continues")
        if state != FAILED:  # It had no time to say why.
            task.write(FAILED, error=f"killed by signal {-code}" if code < 0 else f"exited with {code}")
        return code

    def _launch(self, task: Task) -> int:
        # Whatever the child prints goes to stderr. Its result is in its record.
        with subprocess.Popen(self._command, stdin=subprocess.PIPE, stdout=2) as self._child:
            if self._stopping:
                self._child.terminate()
            self._child.communicate(json.dumps(asdict(task)).encode())
        return self._child.returncode

    def _stop(self, *_: object) -> None:
        self._stopping = True
        if self._child:
            self._child.terminate()  # Never SIGINT: a terminal sends the child one too, and a second skips the save.


def perform(task: Task, work: Callable[[], dict[str, Any]]) -> None:
    """The child's half: do the work, and have the first host record how it ended."""
    from jsedd import hosts

    own = [task.name, task.inputs]
    if not hosts.everywhere(hosts.on_first(lambda: own) == own):
        raise JseddError("the hosts are at different tasks of the sweep: start the same command again on all of them")
    hosts.on_first(lambda: task.write(UNFINISHED))
    try:
        result = work()
    except Exception as error:
        if hosts.is_first() and not isinstance(error, Preempted):
            task.write(FAILED, error=str(error) if isinstance(error, JseddError) else one_line(error))
        raise
    hosts.on_first(lambda: task.write(FINISHED, result=result))
