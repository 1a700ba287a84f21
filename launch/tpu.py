"""Run jsedd on a Cloud TPU pod.

python -m launch.tpu run NAME --tpu v5e-64 --zone ZONE --project PROJECT -- train --workdir gs://BUCKET/run
"""

import argparse
import re
import shutil
import signal
import sys
from collections.abc import Callable

from jsedd import tpus
from jsedd.errors import InputError, JseddError, OneLineParser
from launch import commands
from launch.gcloud import ROUTES, QueuedResource, Request
from launch.record import Job
from launch.supervisor import Policy, say
from launch.workers import BACKLOG, Workers


def _at_least(minimum: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not (value := type(minimum)(text)) >= minimum:
            raise argparse.ArgumentTypeError(f"must be at least {minimum}")
        return value

    return number


def _matching(pattern: str, cure: str) -> Callable[[str], str]:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise argparse.ArgumentTypeError(f"{text!r} must be {cure}")
        return text

    return check


def _parser() -> argparse.ArgumentParser:
    label = _matching(r"[a-z]([a-z0-9-]*[a-z0-9])?", "lower-case letters, digits and hyphens, starting with a letter")
    seconds = _at_least(0.0)
    pod = OneLineParser(add_help=False)
    pod.add_argument("name", type=label, help="the queued resource")
    pod.add_argument("--zone", required=True, type=label)
    pod.add_argument("--project", required=True, type=_matching(r"[a-z0-9][a-z0-9.:-]*", "a project's id"))
    pod.add_argument("--route", choices=ROUTES, default="external", help="how ssh reaches the workers")
    pod.add_argument("--dry-run", action="store_true", help="print the gcloud commands and run none")

    parser = OneLineParser(
        prog="python -m launch.tpu", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    verbs = parser.add_subparsers(dest="verb", required=True)
    run = verbs.add_parser("run", parents=[pod], help="see the jsedd command after -- to its end, or re-attach to it")
    run.add_argument("--tpu", required=True, help="one slice, such as v5e-64")
    run.add_argument("--slices", type=_at_least(1), default=1)
    run.add_argument("--spot", action="store_true")
    run.add_argument("--create-flag", action="append", default=[], help="for gcloud, as in --create-flag=--reserved")
    run.add_argument("--keep", action="store_true", help="do not delete the pod when the job ends")
    run.add_argument("--retries", type=_at_least(0), default=3, help="restarts after a crash (3)")
    run.add_argument("--grace", type=seconds, default=300, help="seconds hosts may run on after one has exited (300)")
    run.add_argument("--patience", type=seconds, default=1800, help="seconds to repeat a failing gcloud call (1800)")
    verbs.add_parser("status", parents=[pod], help="show the state of the pod, and of the job on each host")
    logs = verbs.add_parser("logs", parents=[pod], help="print every host's log")
    logs.add_argument("--lines", type=_at_least(1), default=BACKLOG, help=f"from the end of each log ({BACKLOG})")
    logs.add_argument("--follow", action="store_true", help="go on until the job exits")
    verbs.add_parser("delete", parents=[pod], help="delete the pod, and any job on it")
    for verb in (run, logs):
        verb.add_argument("--poll", type=seconds, default=30, help="seconds between looks (30)")
    return parser


def _job(options: argparse.Namespace, command: list[str]) -> Job:
    """Refuse here what would otherwise fail, or be lost, on a paid pod."""
    tpus.pod(options.tpu)
    if not command or command[0] not in ("train", "sweep", "eval", "judge", "sample"):
        raise InputError("name the job after --: train, sweep, eval, judge or sample, then its arguments")
    if command[0] in ("train", "sweep"):
        reader = OneLineParser(prog=f"jsedd {command[0]}", add_help=False, allow_abbrev=False)
        reader.add_argument("--workdir", required=True)
        workdir = reader.parse_known_args(command)[0].workdir
        if not workdir.startswith(("gs://", "/")):
            raise InputError(f"the workdir {workdir!r} would be deleted with the pod: use gs://BUCKET/FOLDER")
    if "--distributed" not in command:
        command = [*command, "--distributed"]
    return Job(Request(options.tpu, options.slices, options.spot, options.create_flag), command)


def _dispatch(arguments: list[str]) -> int:
    split = arguments.index("--") if "--" in arguments else len(arguments)
    options = _parser().parse_args(arguments[:split])
    job = _job(options, arguments[split + 1 :]) if options.verb == "run" else None
    pod = QueuedResource(options.name, options.zone, options.project, options.route, options.dry_run)
    if pod.dry_run:
        if job:
            commands.rehearse(pod, job, options.keep)
        elif options.verb == "delete":
            pod.delete()
        else:
            pod.describe()
            Workers(pod).report(options.lines if options.verb == "logs" else 0)
    elif not shutil.which("gcloud"):
        raise InputError("gcloud is not on PATH: install it from https://cloud.google.com/sdk/docs/install")
    elif job:
        policy = Policy(options.retries, options.poll, options.grace, options.patience)
        return commands.run(pod, job, policy, options.keep)
    elif options.verb == "status":
        commands.status(pod)
    elif options.verb == "logs":
        commands.logs(pod, options.lines, options.follow, options.poll)
    else:
        commands.delete(pod)
    return 0


def main(arguments: list[str]) -> int:
    try:
        return _dispatch(arguments)
    except JseddError as error:
        say(str(error))
        return error.exit_code
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that `kill`, too, says that the pod is left.
    sys.exit(main(sys.argv[1:]))
