"""Fetching a file over HTTP, from where the last try stopped, and unpacking archives."""

import gzip
import hashlib
import lzma
import re
import shutil
import tarfile
import urllib.parse
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO

import requests
from etils import epath

import jsedd
from jsedd import console, storage
from jsedd.data.jobs import writing
from jsedd.errors import InputError, one_line

VERSION = 1
_ARCHIVES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.xz", ".tar.bz2")
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, gzip.BadGzipFile, lzma.LZMAError, zlib.error, EOFError, RuntimeError)


def is_address(spec: str) -> bool:
    return spec.startswith(("http://", "https://"))


def download(url: str, folder: Path, command: str) -> Path:
    """The file at `url`, which may end in `#sha256=...`. It gets its name only once it is whole and checked."""
    url, fragment = urllib.parse.urldefrag(url)
    if fragment and not re.fullmatch("sha256=[0-9a-fA-F]{64}", fragment):
        raise InputError(f"#{fragment} after {url} is no checksum: write #sha256= and 64 hexadecimal digits")
    folder = folder / hashlib.sha256(f"{url}#{fragment}".encode()).hexdigest()[:16]
    path = folder / (PurePosixPath(urllib.parse.urlsplit(url).path).name.lstrip(".") or "download")
    if path.exists():
        return path
    folder.mkdir(parents=True, exist_ok=True)
    partial, furthest = folder / ".download", 0
    partial.touch()
    while True:
        furthest = max(furthest, partial.stat().st_size)
        try:
            announced = _fetch_rest(url, partial, path.name)
            break
        except requests.RequestException as error:
            if partial.stat().st_size <= furthest:  # It is worth trying again for as long as that gets further.
                raise InputError(
                    f"the download of {url} stopped after {partial.stat().st_size:,} bytes ({one_line(error)}):"
                    f" run `{command}` to continue it, or give --from a copy"
                ) from None
    with partial.open("rb") as file:
        found = hashlib.file_digest(file, "sha256").hexdigest()
    if found != (expected := fragment.removeprefix("sha256=").lower() or announced or found):
        partial.unlink()
        raise InputError(
            f"the download of {url} is corrupt (SHA-256 {found[:12]}, not {expected[:12]}) and was deleted:"
            f" run `{command}` again, or give --from a copy"
        )
    return partial.replace(path)


def _fetch_rest(url: str, partial: Path, name: str) -> str:
    """Complete `partial`. Returns its SHA-256 if the server tells it, as the Hugging Face Hub does."""
    note, size = epath.Path(partial.with_suffix(".json")), partial.stat().st_size
    headers = {"User-Agent": f"jsedd/{jsedd.__version__}", "Accept-Encoding": "identity"}
    if size and note.exists():
        # If the file has changed since, the server sends all of the new one.
        headers |= {"Range": f"bytes={size}-", "If-Range": storage.read_record(note, VERSION)["validator"]}
    with requests.get(url, headers=headers, stream=True, timeout=60) as response:
        if response.status_code == requests.codes.range_not_satisfiable and size:
            partial.write_bytes(b"")
            return _fetch_rest(url, partial, name)
        response.raise_for_status()
        size = size if response.status_code == requests.codes.partial_content else 0
        total = size + int(response.headers.get("Content-Length", 0))
        with partial.open("ab" if size else "wb") as file, console.progress(name, total, "B", size) as bar:
            validator = response.headers.get("ETag") or response.headers.get("Last-Modified")
            storage.write_record(note, VERSION, {"validator": validator})
            for block in response.iter_content(2**16):
                bar.update(file.write(block))
        tag = [*response.history, response][0].headers.get("X-Linked-ETag", "").strip('"')
    return tag if len(tag) == 64 else ""


def is_archive(path: epath.Path) -> bool:
    return path.name.lower().endswith(_ARCHIVES)


def unpack(archive: epath.Path, folder: Path, wanted: Callable[[PurePosixPath], bool]) -> list[epath.Path]:
    """The wanted files of an archive, in the order of their names. Those already in `folder` are kept."""
    files = {}
    try:
        with archive.open("rb") as raw:
            for index, (name, member) in enumerate(_members(archive, raw)):
                inside = PurePosixPath(name)
                if not inside.name.startswith(".") and wanted(inside):
                    # Only the last two names are used, so that no member can lie outside the folder.
                    path = files[inside.parts] = epath.Path(
                        folder, str(index), inside.parent.name.strip("."), inside.name
                    )
                    if not path.exists():
                        path.parent.mkdir(parents=True, exist_ok=True)
                        with writing(path) as partial, partial.open("wb") as file:
                            shutil.copyfileobj(member, file)
    except _DAMAGE as error:
        raise InputError(
            f"{archive} is a truncated or damaged archive ({one_line(error)}):"
            " delete it, and run `jsedd prepare` again with an intact copy"
        ) from None
    return [files[name] for name in sorted(files)]


def _members(archive: epath.Path, raw: IO[bytes]) -> Iterator[tuple[str, IO[bytes]]]:
    if archive.suffix.lower() == ".zip":
        with zipfile.ZipFile(raw) as zipped:
            yield from ((each.filename, zipped.open(each)) for each in zipped.infolist() if not each.is_dir())
    else:
        with tarfile.open(fileobj=raw) as tar:
            yield from ((each.name, file) for each in tar if each.isfile() and (file := tar.extractfile(each)))
            while tar.fileobj.read(2**20):  # type: ignore[union-attr]  # Only at its end does gzip check its sum.
                pass
