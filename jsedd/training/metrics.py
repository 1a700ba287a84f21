"""What a run records: metrics.jsonl, TensorBoard's events and a plot. Nothing is appended to a stored file."""

import contextlib
import io
import json
import time
from typing import Any

from etils import epath

from jsedd import storage
from jsedd.formats.workdir import Workdir
from jsedd.training.tensorboard import Board

Row = dict[str, Any]


def read_rows(path: epath.Path) -> list[Row]:
    rows = []
    for line in path.read_bytes().splitlines() if path.exists() else []:
        with contextlib.suppress(ValueError, KeyError, TypeError):  # A damaged line is no reason to stop a run.
            row = json.loads(line)
            rows.append({**row, "step": int(row["step"]), "loss": float(row["loss"])})
    return rows


class Metrics:
    """Rows after `step` were logged by an attempt whose work is lost, and are dropped."""

    def __init__(self, workdir: Workdir, step: int) -> None:
        self._workdir = workdir
        self._lines = [json.dumps(row) + "\n" for row in read_rows(workdir.metrics) if row["step"] <= step]
        self._next_flush = 0.0
        self._board = Board(workdir.tensorboard, step + 1)

    def add(self, row: Row, samples: list[str]) -> None:
        self._lines.append(json.dumps(row) + "\n")
        self._board.add(row["step"], {name: value for name, value in row.items() if name != "step"}, samples)
        if time.monotonic() >= self._next_flush:
            self.flush()

    def flush(self) -> None:
        started = time.monotonic()
        storage.write_whole(self._workdir.metrics, "".join(self._lines).encode())
        self._board.flush()
        # However long the log or slow the bucket, writing takes a fiftieth of the time at most.
        self._next_flush = time.monotonic() + 50 * (time.monotonic() - started)

    def close(self) -> None:
        self.flush()
        self._board.close()


def plot_losses(workdir: Workdir, focused: bool) -> None:
    from matplotlib.figure import Figure

    rows = read_rows(workdir.metrics)
    validated = [row for row in rows if "valid_nats_per_token" in row]
    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    label = "training loss (on focused noise levels, so not the bound)" if focused else "training loss"
    axes.plot([row["step"] for row in rows], [row["loss"] for row in rows], ".-", markersize=3, label=label)
    bounds = [row["valid_nats_per_token"] for row in validated]
    axes.plot([row["step"] for row in validated], bounds, "o--", label="validation bound (EMA weights)")
    axes.set(xlabel="step", ylabel="nats a token", xlim=(0, None))
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(image := io.BytesIO(), format="png", dpi=130)
    storage.write_whole(workdir.plot, image.getvalue())
