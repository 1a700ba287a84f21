"""SIGTERM and Ctrl-C: stop at a step that every host agrees on."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator

import jax
from jax.experimental import multihost_utils


@contextlib.contextmanager
def stop_requests() -> Iterator[Callable[[int], bool]]:
    """Gives a question to ask after every step: is this the one to stop at?"""
    if jax.distributed.is_initialized():  # JAX then has the handler, and its coordinator chooses the step.
        yield multihost_utils.reached_preemption_sync_point
        return
    asked = threading.Event()

    def note(number: int, frame: object) -> None:
        asked.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A second Ctrl-C does not wait.

    is_main = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, note) for number in (signal.SIGTERM, signal.SIGINT) if is_main}
    try:
        yield lambda step: asked.is_set()
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
