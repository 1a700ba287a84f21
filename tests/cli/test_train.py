import contextlib
import json
import math
import os
import shutil
import signal
import struct

import jax
import pytest
from etils import epath
from tensorboardX.proto.event_pb2 import Event

import jsedd
from jsedd import sharding, storage
from jsedd.training.claim import Claim
from tests.support import MICRO, TEXT, fingerprint, flags, losses, rows, saved_steps


@pytest.fixture
def train(cli, corpus):
    def train(workdir, overrides=(), data=corpus, **expected):
        return cli("train", "--workdir", workdir, "--data", data, *flags(overrides), **expected)

    return train


def test_a_workdir_holds_its_config_versions_metrics_and_plot(trained):
    record = json.loads((trained / "run.json").read_text())
    assert (record["format_version"], record["versions"]["jax"]) == (2, jax.__version__)
    assert record["config"]["model"]["width"] == 16
    assert [row["step"] for row in rows(trained)] == [1, 2, 3, 4, 5, 6]
    # The output layer starts at zero, so the first loss is log n.
    assert rows(trained)[0]["loss"] == pytest.approx(math.log(len(set(TEXT))))
    assert [row["step"] for row in rows(trained) if "valid_nats_per_token" in row] == [6]
    assert (trained / "loss.png").read_bytes().startswith(b"\x89PNG")
    assert saved_steps(trained) == [2, 4, 6]


def test_a_moved_run_that_lost_its_last_steps_logs_them_again_bit_for_bit(train, trained, workdir):
    for step in (4, 6):
        shutil.rmtree(workdir / f"checkpoints/{step}")
    shutil.rmtree(workdir / "data")
    train(workdir, says=["resuming from the checkpoint of step 2"])
    assert losses(workdir) == losses(trained)


def test_sigterm_saves_in_the_middle_of_a_log_window(train, trained, tmp_path, monkeypatch):
    batches, place = [], sharding.from_own_rows

    def signal_at_the_third_batch(*arguments):
        batches.append(None)
        if len(batches) == 3:
            os.kill(os.getpid(), signal.SIGTERM)
        return place(*arguments)

    monkeypatch.setattr(sharding, "from_own_rows", signal_at_the_third_batch)
    train(tmp_path, {"train.log_every": 2}, code=75, says=["step 3", "same command"])
    assert saved_steps(tmp_path) == [2, 3]
    train(tmp_path, {"train.log_every": 2})
    each = dict(losses(trained))
    assert dict(losses(tmp_path)) == pytest.approx({step: (each[step - 1] + each[step]) / 2 for step in (2, 4, 6)})


def test_a_finished_run_stays_as_it_is_until_its_steps_are_raised(cli, trained, workdir):
    cli("train", "--workdir", workdir, says=["finished", "jsedd sample"])
    assert (rows(workdir), saved_steps(workdir)) == (rows(trained), [2, 4, 6])
    cli("train", "--workdir", workdir, "--config.train.steps", 8, "--config.mesh.fsdp=4", says=["changes from 6 to 8"])
    assert [step for step, _ in losses(workdir)] == list(range(1, 9))
    assert (jsedd.load(workdir).step, jsedd.load(workdir, step=4).step) == (8, 4)
    bounds = {row["step"]: row["valid_nats_per_token"] for row in rows(workdir) if "valid_nats_per_token" in row}
    assert jsedd.load(workdir, step="best").step == min(bounds, key=bounds.get)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("model.width", 32),
        ("seed", 1),
        ("train.batch_size", 16),
        ("data.tokenizer", "byte"),
        ("diffusion.kernel", "uniform"),
    ],
)
def test_a_config_that_cannot_continue_is_refused(train, workdir, key, value):
    before = fingerprint(workdir)
    train(workdir, {key: value}, code=2, says=[key, "new workdir"])
    assert fingerprint(workdir) == before


def test_data_is_known_by_its_content(train, cli, workdir, tmp_path):
    (copy := tmp_path / "copy.txt").write_text(TEXT)
    train(workdir, data=copy, says=["finished"])
    before = fingerprint(workdir)
    copy.write_text(TEXT[::-1])
    train(workdir, data=copy, code=2, says=["data.source"])
    assert fingerprint(workdir) == before
    copy.unlink()
    cli("train", "--workdir", workdir, says=["finished"])


@pytest.mark.parametrize(
    ("name", "content", "phrase"),
    [
        ("missing.txt", None, "does not exist"),
        ("empty.txt", b"", "empty"),
        ("binary.txt", bytes(range(256)) * 4, "binary"),
        ("short.txt", b"too short", "too short"),
        ("rows.jsonl", b'{"text": "fine"}\n{"text": \n', "line 2"),
    ],
)
def test_bad_data_creates_nothing(train, tmp_path, name, content, phrase):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    assert train(tmp_path / "run", data=tmp_path / name, code=2, says=[name, phrase]).err.count("\n") == 1
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("train.stesp", 1),
        ("train.batch_size", 12),
        ("mesh.data", 3),
        ("optimizer.name", "sgd"),
        ("runtime.remat", "all"),
        ("model.output", "x"),
    ],
)
def test_a_bad_config_creates_nothing(train, tmp_path, key, value):
    assert train(tmp_path / "run", {key: value}, code=2, says=[key]).err.count("\n") == 1
    assert not (tmp_path / "run").exists()


def test_hosts_that_are_not_connected_are_told_how(train, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("JAX_NUM_PROCESSES", "2")
        patch.delenv("JAX_COORDINATOR_ADDRESS", raising=False)
        train(tmp_path, code=2, says=["JAX_COORDINATOR_ADDRESS=HOST:PORT"])
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    train(tmp_path, code=2, says=["--distributed"])


def test_someone_else_s_files_are_not_overwritten(train, tmp_path):
    (tmp_path / "metrics.jsonl").write_text("mine")
    train(tmp_path, code=2, says=["metrics.jsonl", "new folder"])
    train(tmp_path / "metrics.jsonl", code=2, says=["is a file"])
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_workdir_in_use_is_refused(train, workdir):
    before = fingerprint(workdir)
    with contextlib.closing(Claim(epath.Path(workdir))) as claim:
        claim.take()
        train(workdir, {"train.steps": 8}, code=2, says=["in use"])
    assert fingerprint(workdir) == before


def test_a_loss_that_is_not_finite_leaves_the_last_checkpoint(train, trained, workdir):
    before = fingerprint(workdir / "checkpoints")
    train(workdir, {"train.steps": 20, "optimizer.learning_rate": 1e38}, code=1, says=["step 6 is intact"])
    assert fingerprint(workdir / "checkpoints") == before
    assert all(math.isfinite(loss) for _, loss in losses(workdir))


def tags(folder):
    for path in folder.glob("events.out.tfevents.*"):
        content = path.read_bytes()
        while content:
            (size,) = struct.unpack("<Q", content[:8])
            yield from (value.tag for value in Event.FromString(content[12 : 12 + size]).summary.value)
            content = content[16 + size :]


def test_a_mounted_drive_gets_the_same_run_with_tensorboard_and_a_profile(trained, corpus, tmp_path, monkeypatch):
    """Through the Python interface. On a drive, nothing is appended to or mapped."""
    monkeypatch.setattr(storage, "is_disk", lambda path: False)
    extras = {"train.samples": 1, "train.peak_tflops": 1, "train.profile_start": 2, "train.profile_steps": 1}
    model = jsedd.train(jsedd.load_config("tiny", {**MICRO, **extras, "data.source": corpus}), tmp_path)
    assert losses(tmp_path) == losses(trained)
    assert model.sample()[0] == jsedd.load(trained).sample()[0]
    wanted = {"loss", "gradient_norm", "tokens_per_second", "mfu", "valid_nats_per_token", "samples/0/text_summary"}
    assert wanted <= set(tags(tmp_path / "tensorboard"))
    assert list(tmp_path.glob("tensorboard/plugins/profile/*/*.xplane.pb"))
