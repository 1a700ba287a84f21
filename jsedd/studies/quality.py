"""The quality of samples, from a model or from a file: generative perplexity, and MAUVE against real text."""

import contextlib
import itertools
import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jsedd.data.documents import read_documents
from jsedd.data.sources import Source
from jsedd.errors import InputError
from jsedd.formats.loading import load
from jsedd.inference.model import Model
from jsedd.inference.prompts import Prompt
from jsedd.inference.writing import Manner, Sample, write
from jsedd.studies import judging, mauve

MOST_REAL = 1000
# The part of a real passage that the model writes, and the passage's length where the model's allows.
TASKS = {"unconditional": (0, 1, None), "prefix": (0.5, 1, 100), "infill": (0.25, 0.75, 100)}
_EXAMPLES = 3


def load_judge(name: str) -> Model:
    try:
        judge = load(name)
    except InputError as error:
        raise InputError(f"the judge: {error} (--judge names another, such as openai-community/gpt2)") from None
    if not judge.blueprint.architecture.causal:
        raise InputError(f"the judge {name} is not autoregressive: name one that is, such as openai-community/gpt2")
    return judge


def trials(model: Model, manner: Manner, samplers: Sequence[str], steps: Sequence[int]) -> list[Manner]:
    """Every sampler at every number of steps, and once if it takes none."""
    names = samplers or [model.blueprint.sampler]
    counts: dict[str, Any] = {name: model.blueprint.make_sampler(name).takes_steps and steps for name in names}
    return [replace(manner, sampler=name, steps=count) for name in names for count in counts[name] or [None]]


def judge_model(
    model: Model,
    judge: Model,
    ways: Sequence[Manner],
    real: Source | None,
    *,
    task: str,
    num: int,
    length: int | None,
) -> Iterator[dict[str, Any]]:
    """Each trial's figures. The real passages give the prompts, in turn."""
    first, last, usual = TASKS[task]
    longest = model.blueprint.length
    length = length or min(usual or longest, longest)
    if not 2 <= length <= longest:
        raise InputError(f"cannot judge samples of {length:,} tokens: choose --length from 2 to {longest:,}")
    passages, reference = [np.zeros(length, np.int32)], None
    if real:
        mauve.check_enough(num, "generated")
        passages = _passages(real, model, length)
        texts = [Sample(model.tokenizer.decode(row), row.tolist()) for row in passages]
        reference = judging.read(judge, texts, judge.blueprint.length)
    free = (np.arange(length) >= round(first * length)) & (np.arange(length) < round(last * length))
    prompts = [Prompt(np.where(free, 0, passages[index % len(passages)]), free, free & False) for index in range(num)]
    for way in ways:
        samples = write(model, prompts, way)
        how = {"sampler": way.sampler, "steps": samples.steps, "network_calls": samples.network_calls}
        yield how | _figures(judge, samples, judge.blueprint.length, reference, way.seed)


def judge_file(source: Source, judge: Model, real: Source | None, length: int | None, seed: int) -> dict[str, Any]:
    """Each document, on both sides, is one text."""
    length = min(length or judge.blueprint.length, judge.blueprint.length)
    samples, reference = _saved_samples(source) or list(_texts(source, judge)), None
    if real:
        texts = list(itertools.islice(_texts(real, judge), max(MOST_REAL, len(samples))))
        mauve.check_enough(len(samples), "generated")
        mauve.check_enough(len(texts), "real")
        reference = judging.read(judge, texts, length)
    return dict.fromkeys(("sampler", "steps", "network_calls")) | _figures(judge, samples, length, reference, seed)


def _figures(
    judge: Model, samples: Sequence[Sample], length: int, reference: judging.Reading | None, seed: int
) -> dict[str, Any]:
    reading = judging.read(judge, samples, length)
    score, interval = mauve.mauve(reference.features, reading.features, seed) if reference else (None, None)
    examples = [sample.text for sample in samples[:_EXAMPLES]]
    return judging.perplexities(reading) | {"mauve": score, "mauve_interval": interval, "examples": examples}


def _passages(source: Source, model: Model, length: int) -> list[np.ndarray]:
    """The openings of documents, and later stretches if there are too few of those."""
    openings: list[np.ndarray] = []
    later: list[np.ndarray] = []
    for document in read_documents(source, model.tokenizer):
        stretches = document.ids[: len(document.ids) // length * length].reshape(-1, length)
        openings += list(stretches[:1])
        later += list(stretches[1 : 1 + MOST_REAL - len(later)])
        if len(openings) == MOST_REAL:
            break
    if len(openings + later) < mauve.FEWEST:
        raise InputError(
            f"{source} has {len(openings + later)} passages of {length:,} tokens, and MAUVE needs {mauve.FEWEST}: "
            "give more text, or a lower --length"
        )
    return (openings + later)[:MOST_REAL]


def _texts(source: Source, judge: Model) -> Iterator[Sample]:
    for document in read_documents(source, judge.tokenizer):
        ids = document.ids[: judge.blueprint.length]
        yield Sample(judge.tokenizer.decode(ids), ids.tolist())


def _saved_samples(source: Source) -> list[Sample]:
    """What `jsedd sample --json` printed, if that is what the source is."""
    if source.spec.endswith(".json"):
        with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
            (file,) = source.files()
            saved = json.loads(file.read_bytes())["samples"]
            return [Sample(each["text"] + "", [int(token) for token in each["tokens"]]) for each in saved]
    return []
