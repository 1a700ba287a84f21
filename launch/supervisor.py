"""See one job to its end, through preemptions and crashes."""

import enum
import sys
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import TypeVar

from jsedd.errors import InputError, JseddError, Preempted
from launch.gcloud import ABSENT, RELEASED, CloudError, QueuedResource
from launch.record import Job, Record
from launch.workers import Workers

T = TypeVar("T")
DEAD = ("SUSPENDED", "FAILED")  # Final, but they hold the name and the quota until deleted.


class Outcome(enum.IntEnum):
    """How an attempt ended, as an exit code."""

    FINISHED = 0
    CRASHED = 1
    BAD_INPUT = InputError.exit_code
    PREEMPTED = Preempted.exit_code


@dataclass(frozen=True)
class Policy:
    retries: int  # Crashes to forgive. Preemptions are free.
    poll: float  # Seconds between looks.
    grace: float  # Seconds that the other hosts may run on after one has exited.
    patience: float  # Seconds for which a failing gcloud call is repeated.


class _PodLost(Exception):
    """The pod stopped being ACTIVE under an attempt."""


def say(message: str) -> None:
    print(f"launch: {message}", file=sys.stderr, flush=True)


def judge(states: Collection[str]) -> Outcome:
    """One host's bad input or preemption explains the others' crashes."""
    for cause in (Outcome.BAD_INPUT, Outcome.PREEMPTED):
        if str(cause.value) in states:
            return cause
    return Outcome.FINISHED if set(states) == {"0"} else Outcome.CRASHED


class Supervisor:
    def __init__(self, pod: QueuedResource, job: Job, record: Record, policy: Policy) -> None:
        self.pod, self.job, self.record, self.policy = pod, job, record, policy
        self.workers = Workers(pod)

    def run(self) -> Outcome:
        crashes = 0
        while True:
            state = self._settled_state()
            if state == ABSENT:
                self.record.forget()
                raise JseddError(f"{self.pod.name} was deleted from elsewhere, so it is not re-created")
            if state == RELEASED:
                raise JseddError(f"the nodes of {self.pod.name} were deleted from elsewhere: `delete` it before reuse")
            if state == "FAILED":
                say(self._insist(self.pod.failure))
                outcome = Outcome.CRASHED
            elif state == "SUSPENDED":
                outcome = Outcome.PREEMPTED
            else:
                try:
                    outcome = self._attempt()
                except _PodLost:
                    continue
            crashes += outcome is Outcome.CRASHED
            if outcome in (Outcome.FINISHED, Outcome.BAD_INPUT) or crashes > self.policy.retries:
                return outcome
            say(f"failed: retry {crashes} of {self.policy.retries}" if outcome is Outcome.CRASHED else "preempted")
            self.job.next_attempt()
            self.record.save(self.job)
            if state in DEAD:
                say(f"re-creating {self.pod.name}")
                self._insist(self._recreate)
                self.workers = Workers(self.pod)

    def _settled_state(self) -> str:
        """Wait, for as long as it takes, while the pod is queued or on its way up or down."""
        last = None
        while True:
            state = self._insist(self.pod.state)
            if state != last:
                say(f"{self.pod.name} is {state}")
            if state in ("ACTIVE", ABSENT, RELEASED, *DEAD):
                return state
            last = state
            time.sleep(self.policy.poll)

    def _recreate(self) -> None:
        # Safe to repeat: a call that reported an error may have worked all the same.
        if self.pod.state() in (*DEAD, "DELETING"):
            self.pod.delete()
        if self.pod.state() == ABSENT:
            self.pod.create(self.job.request)

    def _attempt(self) -> Outcome:
        if not self.job.hosts:
            # Install everywhere before starting anywhere: JAX waits only minutes for the other hosts.
            say(f"installing the source of {self.job.frozen_at}")
            states = self._ask(lambda: self.workers.install(self.record.archive, self.job.frozen_at), 1)
            if set(states) != {"ready"}:
                return Outcome.CRASHED
            self.job.hosts = len(self._ask(lambda: self.workers.start(self.job.attempt, self.job.command), len(states)))
            self.record.save(self.job)
            say(f"started on {self.job.hosts} hosts")
        outcome = self._watch()
        if outcome is Outcome.CRASHED:
            self._require_active()  # To the hosts that go last, a preemption looks like a crash.
        return outcome

    def _watch(self) -> Outcome:
        deadline = None
        while True:
            states = self._ask(self.workers.report, self.job.hosts)
            if "running" not in states:
                return judge(states)
            if set(states) != {"running"}:
                deadline = deadline or time.monotonic() + self.policy.grace
                if judge(states) is Outcome.BAD_INPUT or time.monotonic() > deadline:
                    say(f"killing the job on the hosts that have not exited ({states.count('running')})")
                    self._ask(self.workers.stop, 0)
                    return judge(states)
            time.sleep(self.policy.poll)

    def _ask(self, question: Callable[[], dict[str, str]], hosts: int) -> list[str]:
        """The answers of at least so many hosts."""

        def ask() -> list[str]:
            self._require_active()
            states = question()
            if len(states) < hosts:
                raise CloudError(f"{len(states)} of {hosts} hosts answered")
            return list(states.values())

        return self._insist(ask)

    def _require_active(self) -> None:
        if self._insist(self.pod.state) != "ACTIVE":
            raise _PodLost

    def _insist(self, action: Callable[[], T]) -> T:
        deadline = None
        while True:
            try:
                return action()
            except CloudError as error:
                deadline = deadline or time.monotonic() + self.policy.patience
                if time.monotonic() > deadline:
                    raise
                say(f"{error}; trying again")
                time.sleep(self.policy.poll)
