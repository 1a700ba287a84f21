import socket

import pytest

from jsedd import hub


@pytest.fixture
def cut_off(monkeypatch, tmp_path):
    """The Hub's address is a port on loopback that nothing listens on, and the cache is empty."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{unused.getsockname()[1]}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", address)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield tmp_path


def test_without_a_network_the_refusal_does_not_wait(cut_off, monkeypatch, cli):
    monkeypatch.setattr("time.sleep", lambda _: pytest.fail("it waited to retry"))
    cli("sample", "owner/name", code=2, says=["owner/name", "ConnectError", "check the id and the connection"])


def test_without_a_network_a_cached_file_is_used(cut_off):
    repository, commit = cut_off / "models--owner--name", "a" * 40
    for name, text in {"refs/main": commit, f"snapshots/{commit}/config.json": "kept"}.items():
        (repository / name).parent.mkdir(parents=True)
        (repository / name).write_text(text)
    assert hub.fetch("owner/name", "config.json").read_text() == "kept"
