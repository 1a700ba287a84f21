"""Folders that earlier releases wrote. They are never regenerated: a new format adds one."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import jsedd
from tests.support import losses

RELEASES = sorted(Path(__file__).with_name("released").iterdir())
pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


@pytest.mark.parametrize("kind", ["workdir", "export"])
def test_a_stored_model_gives_the_scores_that_it_gave(release, kind):
    model = jsedd.load(release / kind)
    expected = json.loads((release / "log_score.json").read_text())
    np.testing.assert_allclose(model.log_score([[1, 5, 3, 5]], [0.7])[0], expected, atol=1e-5)
    assert (model.step, model.tokenizer.decode([2, 3, 4])) == (20, "abc")


def test_a_stored_run_continues(release, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(release, tmp_path / "copy"))
    cli("train", "--workdir", "workdir", "--config.train.steps=21", says=["resuming from the checkpoint of step 20"])
    assert losses(Path("workdir"))[:-1] == losses(release / "workdir")
    assert jsedd.load("workdir").step == 21
