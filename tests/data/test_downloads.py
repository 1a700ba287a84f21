"""Downloads from a server on loopback that can be told to misbehave."""

import hashlib
import http.server
import io
import tarfile
import threading
import zipfile

import numpy as np
import pytest
from etils import epath

from jsedd.data.downloads import download, unpack
from jsedd.data.jobs import Runner
from jsedd.data.prepare import prepare

CONTENT = np.random.default_rng(0).bytes(5 * 2**16)
CHECKED = f"/a.bin#sha256={hashlib.sha256(CONTENT).hexdigest()}"


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server, tag = self.server, f'"{hashlib.md5(self.server.content).hexdigest()}"'
        ranged = server.ranges and "Range" in self.headers and self.headers["If-Range"] == tag
        start = int(self.headers["Range"][6:-1]) if ranged else 0
        server.starts.append(start)
        limit = server.limits.pop(0) if server.limits else len(server.content)
        if limit == 0 or start >= len(server.content):
            return self.send_error(416 if limit else 503)
        self.send_response(206 if ranged else 200)
        for name, value in {"Content-Length": len(server.content) - start, "ETag": tag, **server.extra}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(server.content[start : start + limit])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    """`limits` are the bytes that the next answers break off after, with 0 for an error."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        vars(server).update(content=CONTENT, ranges=True, limits=[], starts=[], extra={})
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def fetch(server, tmp_path):
    return lambda name=CHECKED: download(server.url + name, tmp_path, "jsedd prepare a").read_bytes()


@pytest.mark.parametrize("ranges", [True, False])
def test_an_interrupted_download_continues(server, fetch, refused, ranges):
    server.limits, server.ranges = [2**16, 2**17, 0], ranges
    with refused("stopped after", "`jsedd prepare a` to continue"):
        fetch()
    assert fetch() == fetch() == CONTENT
    assert server.starts == ([0, 2**16, 3 * 2**16, 3 * 2**16] if ranges else [0] * 4)


def test_a_file_that_changed_meanwhile_is_not_spliced(server, fetch, refused):
    server.limits = [2**16, 0]
    with refused("stopped after 65,536 bytes"):
        fetch("/a.bin")
    server.content = CONTENT[::-1]
    assert fetch("/a.bin") == CONTENT[::-1]


def test_a_download_that_was_stopped_before_its_check_is_completed(server, fetch, tmp_path):
    path = download(server.url + CHECKED, tmp_path, "")
    path.rename(path.parent / ".download")
    assert fetch() == CONTENT


@pytest.mark.parametrize("name", [CHECKED, "/a.bin"], ids=["given", "announced"])
def test_a_corrupt_download_is_not_kept(server, fetch, refused, name):
    server.content, server.extra = b"x" + CONTENT[1:], {"X-Linked-ETag": f'"{CHECKED[-64:]}"'}
    with refused("corrupt", "`jsedd prepare a` again"):
        fetch(name)
    server.content = CONTENT
    assert fetch(name) == CONTENT


def test_a_data_set_is_prepared_from_an_address(server, tfds_dir, refused):
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as zipped:
        zipped.writestr("text8", "ab c" * 25_000)
    server.content, server.limits, url = archive.getvalue(), [2**16, 0], f"{server.url}/text8.zip"
    with refused(f"`jsedd prepare text8 --from={url}`"):
        prepare("text8", [url])
    splits = prepare("text8", [url], runner=Runner(1))["splits"]
    assert [split["tokens"] for split in splits.values()] == [90_000, 5000, 5000]
    assert server.starts == [0, 2**16, 2**16]


def test_an_archive_is_unpacked_into_its_folder_or_refused(tmp_path, refused):
    with tarfile.open(path := epath.Path(tmp_path / "a.tar.gz"), "w:gz") as tar:
        for name in ("z/b", "../../a", "z/._b"):
            member = tarfile.TarInfo(name)
            member.size = len(CONTENT)
            tar.addfile(member, io.BytesIO(CONTENT))
    files = unpack(path, tmp_path / "out", lambda _: True)
    assert [(file.name, file.read_bytes()) for file in files] == [("a", CONTENT), ("b", CONTENT)]
    assert all(file.resolve().is_relative_to(tmp_path / "out") for file in files)
    whole = path.read_bytes()
    for index, damaged in enumerate([whole[:100_000], whole[:5000] + bytes([whole[5000] ^ 1]) + whole[5001:]]):
        path.write_bytes(damaged)
        with refused("damaged archive", "jsedd prepare"):
            unpack(path, tmp_path / str(index), lambda _: True)
