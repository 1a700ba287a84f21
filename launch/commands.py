"""What each command does. Every decision to create or finally delete a pod is here."""

import shlex
import time

from jsedd.errors import InputError
from launch import snapshot
from launch.gcloud import ABSENT, CloudError, QueuedResource
from launch.record import Job, Record
from launch.supervisor import Outcome, Policy, Supervisor, say
from launch.workers import Workers

_ENDINGS = {
    Outcome.FINISHED: "the job finished",
    Outcome.BAD_INPUT: "the job refused its input, and is not retried",
    Outcome.CRASHED: "the job failed, and has no retries left",
}


def run(pod: QueuedResource, wanted: Job, policy: Policy, keep: bool) -> int:
    record = Record(pod)
    with record.locked():
        state = pod.state()
        job = _choose_job(pod, state, wanted, record)
        try:
            if state == ABSENT:
                _create(pod, job, record)
            try:
                outcome = Supervisor(pod, job, record, policy).run()
            except CloudError as error:
                if job.hosts:  # It may be training happily, out of our sight.
                    raise
                say(str(error))
                outcome = Outcome.CRASHED
            say(_ENDINGS[outcome])
            job.ended = True
            record.save(job)
            if not keep:
                delete(pod)
            return outcome
        finally:
            if record.folder.exists():
                remove = f"python -m launch.tpu delete {pod.name} --zone {pod.zone} --project {pod.project}"
                resume = "" if job.ended else "run the same command to re-attach, or "
                say(f"{pod.name} is left in place, and is billed while it is up: {resume}remove it with `{remove}`")


def _choose_job(pod: QueuedResource, state: str, wanted: Job, record: Record) -> Job:
    """The unfinished job that the pod has, or else `wanted`, with its source frozen now."""
    if state != ABSENT:
        known = record.load()
        if known is None:
            raise InputError(f"{pod.name} exists, and was not launched from here: choose another name, or `delete` it")
        if known.request != wanted.request:
            raise InputError(f"{pod.name} exists as {known.request}: ask for the same, or `delete` it first")
        if not known.ended:
            if known.command != wanted.command:
                raise InputError(f"{pod.name} is busy with {shlex.join(known.command)!r}: repeat that, or `delete` it")
            say(f"re-attaching; the job keeps its source of {known.frozen_at}")
            return known
    record.folder.mkdir(exist_ok=True)
    snapshot.write(record.archive)
    record.save(wanted)
    return wanted


def _create(pod: QueuedResource, job: Job, record: Record) -> None:
    say(f"creating {pod.name}")
    try:
        pod.create(job.request)
    except CloudError:
        if pod.state() == ABSENT:
            record.forget()
        raise


def rehearse(pod: QueuedResource, job: Job, keep: bool) -> None:
    """The calls of a run that meets no trouble, for a pod that only prints them."""
    workers = Workers(pod)
    pod.create(job.request)
    pod.describe()
    workers.install(Record(pod).archive, job.frozen_at)
    workers.start(job.attempt, job.command)
    workers.report()
    if not keep:
        pod.delete()


def status(pod: QueuedResource) -> None:
    state = pod.state()
    print(f"{pod.name}: {state}")
    if state == "ACTIVE":
        for host, condition in Workers(pod).report(backlog=0).items():
            print(f"{host}: exited with {condition}" if condition.isdigit() else f"{host}: {condition}")


def logs(pod: QueuedResource, lines: int, follow: bool, poll: float) -> None:
    if (state := pod.state()) != "ACTIVE":
        raise InputError(f"{pod.name} is {state}: only an ACTIVE pod has logs")
    workers = Workers(pod)
    while "running" in workers.report(lines).values() and follow:
        time.sleep(poll)


def delete(pod: QueuedResource) -> None:
    if pod.state() != ABSENT:
        say(f"deleting {pod.name}")
        pod.delete()
    Record(pod).forget()
    say(f"{pod.name} is gone")
