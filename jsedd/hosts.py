"""Several processes that run one program. With a single process, all of this is trivial."""

import contextlib
import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from concurrent import futures
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from jsedd import console
from jsedd.errors import InputError, JseddError, one_line

_VARIABLES = ("JAX_COORDINATOR_ADDRESS", "JAX_NUM_PROCESSES", "JAX_PROCESS_ID")
# How long the other hosts outlive one that has died or failed alone.
_PATIENCE_SECONDS = 60


@contextlib.contextmanager
def connected() -> Iterator[None]:
    """Join the other hosts: those that the environment names, or else those of the TPU pod, GKE or Slurm job."""
    address, count, index = (os.environ.get(name, "") for name in _VARIABLES)
    named: dict[str, Any] = {}
    if count or index:
        if not (":" in address and count.isdigit() and index.isdigit() and int(index) < int(count)):
            raise InputError("set JAX_COORDINATOR_ADDRESS=HOST:PORT, JAX_NUM_PROCESSES=N and JAX_PROCESS_ID below N")
        named = {"num_processes": int(count), "process_id": int(index), "cluster_detection_method": "deactivate"}
    try:
        jax.distributed.initialize(
            address or None,
            heartbeat_timeout_seconds=_PATIENCE_SECONDS,
            shutdown_timeout_seconds=_PATIENCE_SECONDS,
            **named,
        )
    except ValueError:
        raise InputError(
            f"--distributed found no pod or cluster: leave it out, or set {', '.join(_VARIABLES)}"
        ) from None
    # Gloo announces its connections on stdout, which belongs to results.
    sys.stdout = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    if not is_first():
        console.mute()
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if isinstance(error, JseddError) or not re.search("Gloo|NCCL|UNAVAILABLE|DEADLINE_EXCEEDED", str(error)):
            raise
        print(f"jsedd: another host is gone ({one_line(error)}): run the job again", file=sys.stderr, flush=True)
        os._exit(1)  # An orderly exit would wait for that host.


def is_first() -> bool:
    return jax.process_index() == 0


def everywhere(holds: bool) -> bool:
    """Whether something holds on every host. It waits for them all."""
    return holds if jax.process_count() == 1 else bool(multihost_utils.process_allgather(np.array(holds)).all())


def on_first(work: Callable[[], Any]) -> Any:
    """Do `work`, which must not use JAX's devices, on the first host. All get its JSON result, or its error."""
    if jax.process_count() == 1:
        return work()

    def outcome() -> dict[str, Any]:
        try:
            return {"result": work() if is_first() else None}
        except (JseddError, OSError) as error:
            return {"error": str(error), "bad_input": isinstance(error, InputError)}

    with futures.ThreadPoolExecutor(1) as pool:
        task = pool.submit(outcome)
        # The hosts keep meeting, because a collective gives up long before a large corpus is tokenised.
        while not everywhere(bool(futures.wait([task], timeout=1).done)):
            pass
    message = np.frombuffer(json.dumps(task.result()).encode(), np.uint8)
    size = int(multihost_utils.broadcast_one_to_all(np.int32(message.size)))
    shared = json.loads(multihost_utils.broadcast_one_to_all(np.resize(message, size)).astype(np.uint8).tobytes())
    if "error" in shared:
        raise (InputError if shared["bad_input"] else JseddError)(shared["error"])
    return shared["result"]
