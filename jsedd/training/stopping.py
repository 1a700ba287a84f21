"""SIGTERM and Ctrl-C: stop at a step that every host agrees on."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator

import jax
from jax.experimental import multihost_utils

from jsedd.errors import Preempted


def preemptible() -> contextlib.AbstractContextManager:
    """Outside the loop there is nothing to save, so SIGTERM stops the run at once."""

    def stop(*_: object) -> None:
        raise Preempted("stopped, with nothing new to save: the same command continues")

    return _handling(stop, signal.SIGTERM)


@contextlib.contextmanager
def stop_requests() -> Iterator[Callable[[int], bool]]:
    """Gives a question to ask after every step: is this the one to stop at?"""
    asked = threading.Event()

    def note(*_: object) -> None:
        asked.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A second Ctrl-C does not wait.

    with _handling(note, signal.SIGTERM, signal.SIGINT):
        yield lambda step: asked.is_set() or multihost_utils.reached_preemption_sync_point(step)


@contextlib.contextmanager
def _handling(handler: Callable[..., None], *numbers: int) -> Iterator[None]:
    # Among many hosts JAX has the handler, and its coordinator chooses the step.
    ours = threading.current_thread() is threading.main_thread() and not jax.distributed.is_initialized()
    previous = {number: signal.signal(number, handler) for number in numbers if ours}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)
