"""Work in parts that each leave whole files behind, so that it can be spread out, stopped and continued."""

import contextlib
import os
import shutil
import signal
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from etils import epath

from jsedd import console, storage
from jsedd.errors import InputError, JseddError, one_line

Job = Callable[[], None]


@dataclass(frozen=True)
class Runner:
    workers: int = 0  # 0 is one for each core.
    beam: tuple[str, ...] | None = None  # The options of a Beam pipeline, to run on in place of this machine's cores.

    def __post_init__(self) -> None:
        if self.workers < 0:
            raise InputError(f"--workers is {self.workers}: give a number of processes, or 0 for one a core")
        if self.beam is not None:
            try:
                import apache_beam  # noqa: F401
            except ImportError:
                raise InputError("--beam needs Apache Beam: run `pip install apache-beam`") from None

    def run(self, jobs: Sequence[Job], activity: str) -> None:
        if jobs and self.beam is not None:
            _run_on_beam(jobs, self.beam)
        elif jobs:
            _run_here(jobs, self.workers, activity)


def _run_here(jobs: Sequence[Job], workers: int, activity: str) -> None:
    # Unlike multiprocessing, joblib neither forks a process that runs JAX nor runs the user's script again.
    import joblib
    from joblib.externals.loky import BrokenProcessPool

    workers = min(workers or joblib.cpu_count(), len(jobs))
    pool = joblib.Parallel(
        workers, return_as="generator_unordered", batch_size=1, initializer=_follow, initargs=(os.getpid(),)
    )
    try:
        with console.progress(activity, len(jobs), unit="part") as bar:
            for _ in pool(joblib.delayed(job)() for job in jobs):
                bar.update()
    except BrokenProcessPool:
        raise JseddError(f"a process died while {activity}: run `jsedd prepare` again, with fewer --workers") from None


def _follow(parent: int) -> None:
    """Make a worker leave Ctrl-C to its parent, and end when that does, however it ends."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def _run_on_beam(jobs: Sequence[Job], options: Sequence[str]) -> None:
    import apache_beam as beam

    try:
        with beam.Pipeline(argv=list(options)) as pipeline:
            pipeline | beam.Create(jobs) | beam.Reshuffle() | beam.Map(lambda job: job())
    except JseddError:
        raise
    except Exception as error:  # Each runner has its own.
        raise JseddError(f"Beam failed ({one_line(error)}): check --beam; the same command continues") from None


@contextlib.contextmanager
def writing(path: epath.Path) -> Iterator[Path]:
    """A local file to fill, which then appears whole as `path`."""
    folder = tempfile.gettempdir() if storage.is_url(path) else path.parent
    partial = Path(folder) / f".{uuid.uuid4().hex}.partial"
    try:
        yield partial
        if storage.is_url(path):
            with partial.open("rb") as reader, path.open("wb") as writer:
                shutil.copyfileobj(reader, writer)
        else:
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def alone_in(folder: epath.Path) -> Iterator[None]:
    """Make `folder`, and wait for any other process that works in it, as those of a job array would."""
    import filelock

    folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder / ".lock") if storage.is_disk(folder) else contextlib.nullcontext():
        yield
        for abandoned in folder.glob(".*.partial"):
            abandoned.unlink(missing_ok=True)
