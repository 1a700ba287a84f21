"""Files on a disk, a bucket or a mounted drive. Only whole-file reads and writes work on all three."""

import atexit
import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import psutil
from etils import epath

from jsedd.errors import InputError

PathLike = str | os.PathLike[str]


def as_path(path: PathLike) -> epath.Path:
    """An absolute path, or a bucket's URL as it is."""
    if not is_url(path):
        return epath.Path(os.path.abspath(os.path.expanduser(path)))
    if not os.fspath(path).startswith("gs://"):
        raise InputError(f"{path}: only local paths and gs:// are supported; copy it to one of those")
    import fsspec.config

    # gcsfs would keep a listing for ever, while TensorStore and other hosts write behind its back.
    fsspec.config.conf.setdefault("gcs", {}).setdefault("use_listings_cache", False)
    return epath.Path(path)


def is_url(path: PathLike) -> bool:
    return "://" in os.fspath(path)


def is_disk(path: PathLike) -> bool:
    """Whether `path` is on a real file system, not in a bucket or behind FUSE (Drive, gcsfuse)."""
    if is_url(path):
        return False
    resolved = Path(path).resolve()
    mounts = [mount for mount in psutil.disk_partitions(all=True) if resolved.is_relative_to(mount.mountpoint)]
    return not mounts or not max(mounts, key=lambda mount: len(mount.mountpoint)).fstype.startswith("fuse")


def scratch_folder() -> Path:
    """A new folder on the local disk, removed when the process ends."""
    folder = Path(tempfile.mkdtemp(prefix="jsedd-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def on_disk(path: epath.Path) -> Path:
    """`path` itself if it can be memory-mapped, and otherwise a local copy of that file."""
    if is_disk(path):
        return Path(path)
    copy = scratch_folder() / path.name
    _copy_file(path, epath.Path(copy))
    return copy


def copy_folder(source: epath.Path, target: epath.Path, last: str = "") -> None:
    """Copy everything in `source`. The file named `last` appears whole, and only once the others are there."""
    target.mkdir(parents=True, exist_ok=True)
    for path in sorted(source.iterdir(), key=lambda path: path.name == last):
        if path.is_dir():
            copy_folder(path, target / path.name)
        elif path.name == last:
            write_whole(target / last, path.read_bytes())
        else:
            _copy_file(path, target / path.name)


def _copy_file(source: epath.Path, target: epath.Path) -> None:
    with source.open("rb") as reader, target.open("wb") as writer:
        shutil.copyfileobj(reader, writer)


def write_whole(path: epath.Path, content: bytes) -> None:
    """Replace a file so that a reader, or a crash, sees all of the old content or all of the new."""
    if is_url(path):
        path.write_bytes(content)  # An object appears only once its upload is complete.
        return
    partial = path.parent / f".{path.name}.partial"
    partial.write_bytes(content)
    partial.replace(path)


def write_record(path: epath.Path, version: int, record: dict[str, Any]) -> None:
    """Store a JSON object together with the version of its format."""
    write_whole(path, json.dumps({"format_version": version, **record}, indent=2).encode() + b"\n")


def read_record(path: epath.Path, version: int) -> dict[str, Any]:
    """Read what `write_record` stored, in a format no newer than `version`."""
    try:
        record = json.loads(path.read_bytes())
        stored = int(record.pop("format_version"))
    except FileNotFoundError:
        raise InputError(f"{path} is missing: restore it from a copy of the folder") from None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(f"{path} is damaged or is not jsedd's: restore it from a copy of the folder") from None
    if stored > version:
        raise InputError(f"{path} has format version {stored}, and this jsedd reads up to {version}: upgrade jsedd")
    return record
