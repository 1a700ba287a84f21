"""Settings for the whole process, which a command may make and a library may not. They precede JAX's import."""

import contextlib
import ctypes
import glob
import logging
import os
import platform
import re
import sys
import warnings
import zlib
from pathlib import Path

_CACHE_BYTES = 2**31


def quieten_libraries() -> None:
    """Orbax logs tracebacks for an error that it also raises, and the Hub's client logs every retry."""
    for name in ("absl", "asyncio", "huggingface_hub.utils._http", "huggingface_hub.file_download"):
        logging.getLogger(name).disabled = True
    sys.unraisablehook = lambda event: "loop is closed" in str(event.exc_value) or sys.__unraisablehook__(event)


def stay_offline_without_a_tpu() -> None:
    """Where libtpu is installed, as for `plan`, JAX starts it, and it would ask the cloud's metadata host."""
    if not (glob.glob("/dev/accel[0-9]*") or glob.glob("/dev/vfio/[0-9]*")):
        os.environ.setdefault("TPU_SKIP_MDS_QUERY", "1")


def keep_compiled_programs() -> None:
    """So that the next command need not compile them. A damaged entry or a full disk costs only a compilation."""
    # Of many hosts, only the first would write. They need a folder that they share, which the user must name.
    if {"JAX_COMPILATION_CACHE_DIR", "JAX_NUM_PROCESSES", "--distributed"} & {*os.environ, *sys.argv}:
        return
    with contextlib.suppress(OSError, RuntimeError):  # There may be no home folder, or one that is read-only.
        # Machines with different processors may share a home, and a CPU's programs do not travel.
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jsedd" / f"compiled-{_processor()}"
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
            os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(_CACHE_BYTES))
            warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


def _processor() -> str:
    features = re.search(r"(?m)^(flags|Features).*", Path("/proc/cpuinfo").read_text())
    return f"{zlib.crc32(features[0].encode() if features else b''):08x}"


def keep_freed_memory() -> None:
    """On a CPU, XLA allocates a step's temporaries afresh each time, and glibc would fault every page in again.

    This leaves all threads one arena to share, which suits only a small machine.
    """
    if platform.libc_ver()[0] == "glibc" and len(os.sched_getaffinity(0)) <= 16:
        trim_threshold, mmap_max, arena_max = -1, -4, -8
        never = -1
        for parameter, value in {trim_threshold: never, mmap_max: 0, arena_max: 1}.items():
            ctypes.CDLL(None).mallopt(parameter, value)
