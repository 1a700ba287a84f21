"""Real processes, really killed. Each fault must end in the losses of a run that was left alone."""

import functools
import random
import resource
import shutil
import signal
import subprocess
import time

import pytest

from tests.support import flags, losses, saved_steps

pytestmark = pytest.mark.slow
STEPS, LONG = 40, 150
RUN = {"train.steps": STEPS, "train.checkpoint_every": 5, "model.dropout": 0.1, "optimizer.eps": 1e-4}


@pytest.fixture(scope="module")
def command(corpus):
    return lambda workdir, **more: ["train", "--workdir", workdir, "--data", corpus, *flags(RUN | more)]


@pytest.fixture(scope="module")
def alone(spawn, command, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("alone")
    spawn.one(*command(workdir, **{"train.steps": LONG})).end()
    assert [step for step, _ in losses(workdir)] == list(range(1, LONG + 1))
    return workdir


def newest(workdir):
    return max(saved_steps(workdir), default=0)


def assert_close(workdir, alone):
    """Other devices sum in another order."""
    assert [step for step, _ in losses(workdir)] == list(range(1, STEPS + 1))
    assert dict(losses(workdir)) == pytest.approx(dict(losses(alone)[:STEPS]), rel=1e-4)


def resume(spawn, command, workdir):
    step = newest(workdir)
    assert step > 0
    assert f"resuming from the checkpoint of step {step}," in spawn.one(*command(workdir)).end()


def test_sigkill_at_twenty_moments(spawn, command, alone, tmp_path):
    chance, cut_saves = random.Random(0), 0
    command = functools.partial(command, **{"train.steps": LONG})
    for kill in range(20):
        step, started = newest(tmp_path), time.time()
        host = spawn.one(*command(tmp_path))

        def saving(started=started):
            try:
                return [path for path in tmp_path.glob("checkpoints/*-tmp*") if path.stat().st_mtime > started]
            except FileNotFoundError:
                return []

        moments = {
            0: lambda: (tmp_path / "run.json").exists() and (tmp_path / "run.json").stat().st_mtime > started,  # noqa: B023
            1: saving,
            2: lambda: newest(tmp_path) > step,  # noqa: B023
        }
        host.wait_until(moments[kill % 3])
        time.sleep(chance.random() * (0.3 if kill % 3 == 0 else 0.02))
        host.process.kill()
        said = host.end(-signal.SIGKILL)
        cut_saves += bool(saving())
        assert newest(tmp_path) >= step
        assert f"resuming from the checkpoint of step {step}," in said or not (step and kill % 3)
    assert cut_saves >= 3
    resume(spawn, command, tmp_path)
    assert losses(tmp_path) == losses(alone)
    assert not list(tmp_path.glob("checkpoints/*-tmp*"))


def test_a_damaged_newest_checkpoint(spawn, command, alone, tmp_path):
    workdir = shutil.copytree(alone, tmp_path / "run")
    for path in workdir.glob(f"checkpoints/{LONG}/**/d/*"):
        path.write_bytes(path.read_bytes()[:-50])
    said = spawn.one("train", "--workdir", workdir).end()
    assert f"{LONG} is damaged" in said and f"resuming from the checkpoint of step {LONG - 5}," in said
    assert losses(workdir) == losses(alone)


def test_files_that_cannot_grow(spawn, command, alone, tmp_path):
    """A full disk for any machine: past this limit, writes fail."""
    host = spawn.one(*command(tmp_path))
    host.wait_until(lambda: newest(tmp_path))
    resource.prlimit(host.process.pid, resource.RLIMIT_FSIZE, (4096, 4096))
    assert "File too large" in host.end(1).splitlines()[-1]
    resume(spawn, command, tmp_path)
    assert losses(tmp_path) == losses(alone)[:STEPS]


def test_a_full_disk(spawn, command, alone, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    script = f'mount -t tmpfs -o size=600k none {disk} && {{ "$@"; code=$?; cp -r {disk} {tmp_path}/run; exit $code; }}'
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "-"]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("this user cannot mount a small file system")
    (tmp_path / "run").rmdir()
    said = spawn.one(*command(disk, **{"train.keep": 100}), prefix=prefix).end(1)
    assert "No space left" in said.splitlines()[-1]
    resume(spawn, command, tmp_path / "run")
    assert losses(tmp_path / "run") == losses(alone)[:STEPS]


@pytest.mark.parametrize(
    "mesh", [{}, {"mesh.data": 1, "mesh.fsdp": 2, "mesh.tensor": 2}], ids=["replicated", "sharded"]
)
def test_two_hosts_give_the_losses_of_one(spawn, command, alone, tmp_path, mesh):
    first, second = spawn.two(*command(tmp_path, **mesh, **{"train.checkpoint_every": 100, "train.samples": 3}))
    assert "validation bound" in first.end()
    assert "validation bound" not in second.end()
    assert_close(tmp_path, alone)


def test_sigterm_to_one_of_two_hosts_then_one_host(spawn, command, alone, tmp_path):
    first, second = spawn.two(*command(tmp_path, **{"mesh.fsdp": 4}))
    second.wait_until(lambda: newest(tmp_path))
    second.process.terminate()
    said = [host.end(75) for host in (first, second)]
    assert all(f"stopped at step {newest(tmp_path)}," in each for each in said)
    resume(spawn, command, tmp_path)
    assert_close(tmp_path, alone)


def test_sigterm_to_one_host_then_two_hosts(spawn, command, alone, tmp_path):
    host = spawn.one(*command(tmp_path))
    host.wait_until(lambda: newest(tmp_path))
    host.process.terminate()
    host.end(75)
    step = newest(tmp_path)
    said = [host.end() for host in spawn.two(*command(tmp_path, **{"mesh.fsdp": 4}))]
    assert f"resuming from the checkpoint of step {step}," in said[0]
    assert_close(tmp_path, alone)


@pytest.mark.parametrize("victim", [0, 1])
def test_when_one_host_dies_the_other_exits(spawn, command, alone, tmp_path, victim):
    hosts = spawn.two(*command(tmp_path))
    hosts[victim].wait_until(lambda: newest(tmp_path))
    hosts[victim].process.kill()
    assert hosts[1 - victim].process.wait(240) not in (0, 2, 75)
    resume(spawn, command, tmp_path)
    assert_close(tmp_path, alone)


def test_two_hosts_evaluate_and_sample_as_one(spawn, alone, corpus):
    def both_ways(*arguments):
        hosts = [spawn.one(*arguments, "--json"), *spawn.two(*arguments, "--json", "--batch-size", 12)]
        one, first, second = (host.result() for host in hosts)
        assert second is None
        return one, first

    one, two = both_ways("eval", alone, "--data", corpus, "--draws", 2)
    assert one["tokens"] == two["tokens"] == len(corpus.read_text())
    assert two["nats_per_token"] == pytest.approx(one["nats_per_token"], rel=1e-5)
    one, two = both_ways("sample", alone, "--num", 13)
    assert one["samples"] == two["samples"] and len(two["samples"]) == 13


def test_bad_data_stops_both_hosts(spawn, tmp_path):
    for host in spawn.two("train", "--workdir", tmp_path / "run", "--data", tmp_path / "absent.txt"):
        assert "absent.txt does not exist" in host.end(2)
    assert not (tmp_path / "run").exists()
