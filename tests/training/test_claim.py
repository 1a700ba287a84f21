import contextlib
import json
import time

import pytest
from etils import epath

from jsedd.training import claim
from jsedd.training.claim import Claim


@pytest.fixture(autouse=True)
def short_leases(monkeypatch):
    monkeypatch.setattr(claim, "RENEW_SECONDS", 0.05)


def test_a_second_claim_on_this_machine_is_refused_under_any_name(tmp_path, refused):
    (tmp_path / "link").symlink_to(tmp_path / "run")
    with contextlib.closing(Claim(epath.Path(tmp_path / "run"))) as first:
        first.take()
        with refused("in use", "this machine"), contextlib.closing(Claim(epath.Path(tmp_path / "link"))) as second:
            second.take()
    assert not (tmp_path / "run").exists()


def test_a_live_run_on_another_machine_is_seen_by_its_lease(tmp_path, refused, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("socket.gethostname", lambda: "elsewhere")
        other = Claim(epath.Path(tmp_path))
    with contextlib.closing(other):
        other.publish()
        while not (tmp_path / ".lease").exists():
            time.sleep(0.01)
        with refused("in use", "elsewhere"), contextlib.closing(Claim(epath.Path(tmp_path))) as ours:
            ours.take()
    assert not list(tmp_path.iterdir())


def test_a_lease_that_nobody_renews_expires_even_if_clocks_differ(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(claim, "EXPIRE_SECONDS", 0.2)
    (tmp_path / ".lease").write_text(json.dumps({"holder": {"host": "gone", "lock": ""}, "time": time.time() + 9999}))
    with contextlib.closing(Claim(epath.Path(tmp_path))) as ours:
        ours.take()
    assert "the run on gone" in capsys.readouterr().err
