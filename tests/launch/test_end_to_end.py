import json
import math
import os
import shlex
import sys

import pytest

STEPS = 60
SETTINGS = {
    "train.steps": STEPS,
    "train.checkpoint_every": 10,
    "train.log_every": 1,
    "train.batch_size": 8,
    "model.width": 16,
    "model.heads": 2,
    "model.blocks": 1,
    "data.length": 16,
}


@pytest.mark.slow
def test_the_real_trainer_resumes_on_a_re_created_pod(bare_laptop):
    laptop, workdir = bare_laptop, bare_laptop.workdir
    laptop.copy("jsedd", "experiments")
    laptop.environment["STAND_IN_PYTHON"] = shlex.quote(sys.executable)
    laptop.environment |= {name: os.environ[name] for name in ("TPU_SKIP_MDS_QUERY", "NO_GCE_CHECK", "EPATH_USE_TF")}
    (laptop.checkout / "corpus.txt").write_text("".join(f"{n} squared is {n * n}.\n" for n in range(2000)))
    job = ["train", "--workdir", workdir, "--data", "corpus.txt"]
    job += [f"--config.{key}={value}" for key, value in SETTINGS.items()]

    launcher = laptop.start("run", "--tpu=v5e-16", "--spot", "--retries=0", "--poll=1", "--", *job)
    laptop.wait_for((workdir / "checkpoints/10").exists, launcher, timeout=600)
    laptop.cloud.preempt()
    assert not (workdir / f"checkpoints/{STEPS}").exists(), "the job outran the preemption: raise STEPS"
    done = laptop.end(launcher, timeout=600)

    assert done.returncode == 0, done.stdout + done.stderr
    rows = [row for line in (workdir / "metrics.jsonl").read_text().splitlines() if "loss" in (row := json.loads(line))]
    assert [row["step"] for row in rows] == list(range(1, STEPS + 1))
    assert all(math.isfinite(row["loss"]) for row in rows)
    assert "resum" in done.stdout.lower(), "the second pod started afresh"
    assert (len(laptop.calls("create")), laptop.cloud.pod) == (2, None)
