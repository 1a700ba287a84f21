"""jsedd and the twin as commands: `python -m benchmarks.sides jsedd|twin WORK`, where WORK is JSON."""

import contextlib
import json
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import psutil

import jsedd
from benchmarks import learning, twin
from benchmarks.work import Answer, Work, measure
from jsedd import console, sharding, storage
from jsedd.cli import process
from jsedd.data.corpus import Tokens, tokenize
from jsedd.data.pipeline import train_batches
from jsedd.data.sources import Source
from jsedd.data.tokenizers import IdTokenizer
from jsedd.inference import sampling
from jsedd.inference.model import Model
from jsedd.training.config import to_settings
from jsedd.training.design import design
from jsedd.training.step import Trainer, make_placement

_METHODS: dict[str, dict[str, Any]] = {
    "score": {},
    "denoiser": {"model.output": "denoiser", "model.time_input": False},
    "autoregressive": {"diffusion.objective": "autoregressive"},
}


def make_trainer(work: Work) -> Trainer:
    sizes = {f"model.{name}": getattr(work, name) for name in ("width", "blocks", "heads")}
    run = {"data.length": work.length, "train.batch_size": work.batch, "runtime.dtype": work.dtype}
    settings = to_settings(sizes | run | _METHODS[work.output])
    blueprint = design(settings, np.ones(work.vocab_size), None)
    return Trainer(settings, blueprint, blueprint.network(make_placement(settings, jax.devices()[:1])))


def make_model(work: Work) -> Model:
    """Random weights of the usual size. The scores then sum to about what a trained model's do."""
    trainer, random = make_trainer(work), np.random.default_rng(0)
    shapes = trainer.network.shapes
    values = jax.tree.map(lambda leaf: (random.random(leaf.shape, np.float32) - 0.5) / 20, shapes)
    weights = sharding.from_host(values, jax.tree.map(lambda leaf: leaf.sharding, shapes))
    return Model(trainer.blueprint, trainer.network, weights, IdTokenizer(work.vocab_size))


def _tokens(work: Work) -> np.ndarray:
    return np.random.default_rng(0).integers(0, work.vocab_size, (work.batch, work.length), np.int32)


def _train(lowered: Any, state: Any, inputs: Callable[[int], tuple], repeats: int) -> Answer:
    compiled = lowered.compile()

    def step(seed: int) -> None:
        nonlocal state
        state, _ = jax.block_until_ready(compiled(state, *inputs(seed)))

    return measure(lambda: step(0), step, repeats) | {"temp_bytes": compiled.memory_analysis().temp_size_in_bytes}


def train(work: Work) -> Answer:
    trainer, x = make_trainer(work), _tokens(work)
    state = trainer.start(make_model(work).weights)
    return _train(trainer.step.lower(state, x), state, lambda _: (x,), work.repeats)


def train_twin(work: Work) -> Answer:
    weights, x = twin.unstacked(make_model(work).weights), _tokens(work)
    state = jax.jit(lambda weights: (weights, weights, twin.OPTIMIZER.init(weights)))(weights)
    del weights
    lowered = twin.train_step.lower(work.heads, work.dtype, state, jax.random.key(0), x)
    return _train(lowered, state, lambda seed: (jax.random.key(seed), x), work.repeats)


def sample(work: Work) -> Answer:
    model, calls = make_model(work), []

    def run(seed: int, steps: int = work.steps) -> None:
        calls.append(model.sample(num=work.batch, batch_size=work.batch, steps=steps, seed=seed).network_calls)

    answer = measure(lambda: run(0, 2), run, work.repeats)
    # The blocks for each call, and the output layer once for each token.
    per_token = np.array(calls[1:]) * model.blueprint.architecture.flops_per_token(work.length)
    needed = work.batch * work.length * (per_token + 2 * work.width * work.vocab_size)
    rate = {"flops_per_second": float(np.median(needed / answer["seconds"]))} if work.output == "denoiser" else {}
    return answer | {"network_calls": calls[1:]} | rate


def sample_twin(work: Work) -> Answer:
    weights, shape = twin.unstacked(make_model(work).weights), (work.batch, work.length)

    def run(seed: int, steps: int = work.steps) -> None:
        twin.sample(work.heads, work.dtype, shape, weights, jax.random.key(seed), steps).block_until_ready()

    return measure(lambda: run(0, 2), run, work.repeats)


def _trained(work: Work) -> tuple[Model, np.ndarray]:
    model = jsedd.load(work.model)
    ids = tokenize(Source(work.data), model.tokenizer).ids
    blocks = ids[: len(ids) // work.length * work.length].reshape(-1, work.length)
    return model, blocks[:: max(1, len(blocks) // work.batch)][: work.batch].astype(np.int32)


def _to_an_error(answer: Answer, estimates: list[float], variances: list[float]) -> Answer:
    """The variance falls as one over the time, so these are the seconds to a standard error of 0.01 nats."""
    seconds = np.array(answer["seconds"]) * np.mean(variances) / 0.01**2
    measured = {"measured_seconds": sum(answer["seconds"]), "stderr": (np.mean(variances) / len(variances)) ** 0.5}
    return answer | measured | {"seconds": seconds.tolist(), "nats_per_token": np.mean(estimates)}


def bound(work: Work) -> Answer:
    (model, x), folder, results = _trained(work), storage.scratch_folder(), []
    np.save(folder / "all.npy", x)
    np.save(folder / "few.npy", x[:8])

    def run(seed: int) -> None:
        results.append(model.evaluate(folder / "all.npy", draws=work.steps, seed=seed, batch_size=8))

    answer = measure(lambda: model.evaluate(folder / "few.npy", draws=1, batch_size=8), run, work.repeats)
    return _to_an_error(answer, [each.nats_per_token for each in results], [each.stderr**2 for each in results])  # type: ignore[operator]


def bound_twin(work: Work) -> Answer:
    (model, x), results = _trained(work), []

    @jax.jit
    def losses(weights: twin.Weights, key: Any, x: Any) -> Any:
        t, z = twin.draw_noise(key, x, model.blueprint.vocab_size)
        logits = model.network.bind(weights)(z, twin.total_noise(t))
        return twin.score_entropy(logits, x, z, t, model.diffusion.denoises)

    def run(seed: int) -> None:
        parts = np.tile(x, (work.steps, 1)).reshape(-1, 8, work.length)
        keys = jax.random.split(jax.random.key(seed), len(parts))
        results.append(
            np.reshape([losses(model.weights, *pair) for pair in zip(keys, parts, strict=True)], (-1, len(x)))
        )

    answer = measure(lambda: losses(model.weights, jax.random.key(0), x[:8]).block_until_ready(), run, work.repeats)
    draws = np.concatenate(results)
    return _to_an_error(
        answer, [draws.mean(0).sum() / x.size], [draws.var(0, ddof=1).sum() / work.steps / x.size**2] * len(results)
    )


def fit(work: Work) -> Answer:
    """The largest batch that the device could sample, from the compiler's figures for two smaller ones."""
    sizes = []
    for batch in (work.batch, 2 * work.batch):
        trainer = make_trainer(replace(work, batch=batch))
        memory = (
            sampling.lower(trainer.network, trainer.blueprint.make_sampler(), batch, work.length)
            .compile()
            .memory_analysis()
        )
        sizes.append(memory.argument_size_in_bytes + memory.temp_size_in_bytes)
    each = (sizes[1] - sizes[0]) / work.batch
    room = (jax.devices()[0].memory_stats() or {}).get("bytes_limit", psutil.virtual_memory().total)
    return {"bytes_per_sequence": each, "largest_batch": int(work.batch + (room - sizes[0]) // each)}


def pipeline(work: Work) -> Answer:
    """From a memory map of a hundred million tokens."""
    ids = np.memmap(storage.scratch_folder() / "tokens", np.uint16, "w+", shape=10**8)
    ids[:] = 1
    order: dict[str, Any] = {"seed": 0, "start_step": 0, "rows": slice(None), "random_crops": False}
    with contextlib.closing(
        train_batches(Tokens(ids, None), length=work.length, batch_size=work.batch, **order)
    ) as rows:
        answer = measure(lambda: next(rows), lambda _: [next(rows) for _ in range(work.steps)], work.repeats)
    return answer | {"tokens_per_second": work.steps * work.batch * work.length / np.median(answer["seconds"])}


def matmul(work: Work) -> Answer:
    shapes = (work.length, work.width), (work.width, 4 * work.width)
    left, right = (jax.random.normal(jax.random.key(0), shape, work.dtype) for shape in shapes)
    product = jax.jit(jnp.matmul)
    return measure(lambda: product(left, right), lambda _: product(left, right).block_until_ready(), work.repeats)


SIDES: dict[str, dict[str, Callable[[Work], Answer]]] = {
    "jsedd": {
        "train": train,
        "sample": sample,
        "bound": bound,
        "fit": fit,
        "pipeline": pipeline,
        "matmul": matmul,
        "learn": learning.fast_recipe,
        "ablate": learning.ablate,
    },
    "paper": {"learn": learning.paper_recipe},
    "twin": {"train": train_twin, "sample": sample_twin, "bound": bound_twin},
}


def main(side: str, request: str) -> None:
    process.keep_freed_memory()
    process.stay_offline_without_a_tpu()
    console.mute()
    work, compiling = Work(**json.loads(request)), []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, duration_secs, **_: compiling.append(duration_secs * event.endswith("backend_compile_duration"))
    )
    answer, device = SIDES[side][work.kind](work), jax.devices()[0]
    peak = {"peak_bytes": stats["peak_bytes_in_use"]} if (stats := device.memory_stats()) else {}
    print(json.dumps(answer | peak | {"compile_seconds": sum(compiling), "device": device.device_kind}, default=float))


if __name__ == "__main__":
    main(*sys.argv[1:])
