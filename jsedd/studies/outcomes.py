"""What one run or model has to show, read from a sweep's folder or a plain workdir."""

import contextlib
import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from etils import epath
from google.protobuf.message import DecodeError
from tensorboardX.proto.event_pb2 import Event

from jsedd.formats.workdir import Workdir
from jsedd.studies.entries import Entry, complete, departures
from jsedd.studies.ledger import FINISHED, TRAINING, UNFINISHED, Ledger
from jsedd.studies.sweeps import VALIDATION
from jsedd.training.metrics import read_rows

Result = dict[str, Any]


@dataclass
class Outcome:
    entry: Entry
    folder: epath.Path
    results: dict[str, Result] = field(default_factory=dict)  # By evaluation, and only of a finished run.
    missing: dict[str, tuple[str, str]] = field(default_factory=dict)  # The state and error of every other task.
    curve: dict[int, float] = field(default_factory=dict)  # Validation's nats a token, by tokens trained.
    tokens: int = 0

    @property
    def trained(self) -> bool:
        return TRAINING not in self.missing

    @property
    def exact(self) -> bool:
        return self.entry.config.get("diffusion.objective") == "autoregressive"

    def samples(self) -> dict[str, list[str]]:
        """By where they come from. Those of training stand in where no evaluation drew any."""
        found = {}
        for name, result in self.results.items():
            found[name] = [sample["text"] for sample in result.get("samples", [])]
            rows = sorted(result.get("results", []), key=lambda row: row["steps"] or 0)
            for row in {row["sampler"]: row for row in rows}.values():  # Each sampler's most steps.
                steps = f", {row['steps']:,} steps" if row["steps"] else ""
                found[f"{name}: {row['sampler']}{steps}"] = row["examples"]
        found = {name: texts for name, texts in found.items() if texts}
        return found or _training_samples(Workdir(self.folder).tensorboard)


def of_entry(ledger: Ledger, entry: Entry) -> Outcome:
    outcome = Outcome(entry, ledger.path / entry.folder)
    for task in ledger.tasks(entry):
        record = task.read()
        if record["state"] != FINISHED:
            outcome.missing[task.name] = (record["state"], record.get("error", ""))
        elif task.name != TRAINING and outcome.trained:
            outcome.results[task.name] = record["result"]
    if not entry.model and Workdir(outcome.folder).exists():
        _add_training(outcome, complete(entry.config)["train.steps"])
    return outcome


def of_workdir(workdir: Workdir) -> Outcome:
    outcome = Outcome(Entry("", config=departures(workdir.read().config)), workdir.path)
    _add_training(outcome, math.inf)
    return outcome


def _add_training(outcome: Outcome, until: float) -> None:
    workdir, config = Workdir(outcome.folder), complete(outcome.entry.config)
    record = workdir.read()
    step_tokens = config["train.batch_size"] * record.blueprint.length
    rows = [row for row in read_rows(workdir.metrics) if row["step"] <= until]
    validated = [row for row in rows if "valid_nats_per_token" in row]
    outcome.tokens = step_tokens * max((row["step"] for row in rows), default=0)
    outcome.curve = {row["step"] * step_tokens: row["valid_nats_per_token"] for row in validated}
    if not validated or validated[-1]["step"] < config["train.steps"]:
        outcome.missing.setdefault(TRAINING, (UNFINISHED, ""))
    if not outcome.trained:
        outcome.results.clear()
        return
    nats = validated[-1]["valid_nats_per_token"]
    outcome.results[VALIDATION] = {
        "nats_per_token": nats,
        "perplexity": math.exp(nats) if nats < 700 else math.inf,
        "bits_per_byte": validated[-1].get("valid_bits_per_byte"),
        "kind": "exact" if outcome.exact else "upper_bound",
        "protocol": config["data.protocol"] or None,
        "data_digest": record.digests["data.valid"] or record.digests["data.source"],
        "tokenizer": config["data.tokenizer"],
    }


def _training_samples(folder: epath.Path) -> dict[str, list[str]]:
    by_step: dict[int, dict[str, str]] = {}
    for path in sorted(folder.glob("events.*")) if folder.exists() else []:
        for event in _events(path.read_bytes()):
            for value in event.summary.value:
                if value.tag.startswith("samples/"):
                    text = value.tensor.string_val[0].decode(errors="replace")
                    by_step.setdefault(event.step, {})[value.tag] = text.replace("\n    ", "\n").removeprefix("    ")
    return {f"training, step {step:,}": list(by_step[step].values()) for step in sorted(by_step)[-1:]}


def _events(content: bytes) -> Iterator[Event]:
    """Each is framed by its length and two checksums. A killed run's last one may be cut short."""
    start = 0
    with contextlib.suppress(struct.error, DecodeError):
        while start < len(content):
            (size,) = struct.unpack_from("<Q", content, start)
            yield Event.FromString(content[start + 12 : start + 12 + size])
            start += size + 16
