"""Time to a validation bound at about 1M parameters: `fast` against the paper's recipe, and `fast` less each part."""

import contextlib
import time
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jsedd.experiments import fast

from benchmarks.work import Answer, Work
from jsedd import storage
from jsedd.data import corpus
from jsedd.data.pipeline import Blocks, train_batches
from jsedd.data.sources import Source
from jsedd.diffusion import CountedMasks, Denoiser
from jsedd.inference.evaluation import overall
from jsedd.inference.likelihood import score_blocks
from jsedd.training.config import flatten, load_config, to_settings
from jsedd.training.design import design
from jsedd.training.step import Trainer, make_placement

TARGET_BITS = 3.2
SEEDS = (0, 1, 2)
RATES = (1e-3, 3e-3, 1e-2, 5e-4)
ABLATIONS: dict[str, dict[str, Any]] = {
    "fast": {},
    "Adam for Muon": {"optimizer.name": "adam", "optimizer.learning_rate": 3e-3},
    "no convolution": {"model.convolution": 0},
    "no query-key norm": {"model.qk_norm": False},
    "small embeddings": {"model.unit_embeddings": False},
    "no focus": {"optimizer.focus": 0.0},
    "score output with time": {"model.output": "score"},
}
# The paper's recipe on `fast`'s blocks and batch. Its warm-up would outlast the run, and its time layers the blocks.
_SHARED = ("data.", "train.", "mesh.", "runtime.", "model.width", "model.blocks", "model.heads")
_PAPER = {"optimizer.warmup_steps": 100, "model.time_width": 64}
_VALIDATION_TOKENS = 2**15


class Learner:
    """One compiled recipe. A seed chooses the initial weights and the order of the data."""

    def __init__(self, config: dict[str, Any], data: str) -> None:
        settings, folder = to_settings(config), storage.scratch_folder()
        self.shape = (settings.train.batch_size, settings.data.length)
        corpus.build_corpus(
            folder, Source(data), None, tokenizer="char", vocab_size=0, length=self.shape[1], valid_fraction=0.05
        )
        self.tokens = corpus.open_corpus(storage.as_path(folder))
        blueprint = design(settings, np.ones(self.tokens.tokenizer.vocab_size), self.tokens.tokenizer)
        self.trainer = Trainer(settings, blueprint, blueprint.network(make_placement(settings, jax.devices()[:1])))
        self.init = jax.jit(self.trainer.network.init)
        # Every recipe meets the same masks. Scores are normalised, which can only help them.
        self.bound = CountedMasks(replace(blueprint.diffusion, output=Denoiser(timed=False)))

    def learn(self, seed: int, most_steps: int, every: int, target: float) -> Answer:
        """The bound every so many steps, until it is at the target. The time is that of as many median steps."""
        state, (size, length) = self.trainer.start(self.init(jax.random.key(seed))), self.shape
        batches = train_batches(
            self.tokens.train,
            length=length,
            batch_size=size,
            seed=seed,
            start_step=0,
            rows=slice(None),
            random_crops=True,
        )
        curve, seconds = {0: float(np.log2(self.tokens.tokenizer.vocab_size))}, []
        with contextlib.closing(batches):
            for step, x in enumerate(batches, 1):
                started = time.perf_counter()
                state, _ = jax.block_until_ready(self.trainer.step(state, x))
                seconds.append(time.perf_counter() - started)
                if step % every == 0 or step >= most_steps:
                    curve[step] = self._bits(state.ema)
                    if curve[step] <= target or step >= most_steps:
                        break
        (before, above), (last, bits) = list(curve.items())[-2:]
        steps = float(np.interp(target, [bits, above], [last, before])) if bits <= target else None
        return {"seed": seed, "curve": curve, "bits": bits, "steps": steps, "step_seconds": float(np.median(seconds))}

    def _bits(self, weights: Any) -> float:
        (size, length), network = self.shape, self.trainer.network
        blocks, most = Blocks(self.tokens.valid, length), _VALIDATION_TOKENS // length
        losses = score_blocks(network, self.bound, weights, blocks, draws=1, seed=0, batch_size=size, most_blocks=most)
        return overall(losses, None).nats_per_token / np.log(2)


def _timed(runs: list[Answer], most_steps: int) -> Answer:
    """A run that does not get there counts with the steps that it had, and says so."""
    seconds = [(run["steps"] or most_steps) * run["step_seconds"] for run in runs]
    return {"seconds": seconds, "reached": all(run["steps"] for run in runs), "runs": runs}


def fast_recipe(work: Work) -> Answer:
    learner = Learner(flatten(fast.get_config()), work.data)
    return _timed([learner.learn(seed, work.steps, 25, TARGET_BITS) for seed in SEEDS], work.steps)


def paper_recipe(work: Work) -> Answer:
    """The first seed chooses the learning rate. A rate is given up once it has had the best one's steps."""
    shared = {key: value for key, value in flatten(fast.get_config()).items() if key.startswith(_SHARED)}
    config, most = flatten(load_config("small")) | shared | _PAPER, work.steps
    learners, tries = {rate: Learner(config | {"optimizer.learning_rate": rate}, work.data) for rate in RATES}, {}
    for rate, learner in learners.items():
        tries[rate] = learner.learn(SEEDS[0], most, 100, TARGET_BITS)
        most = max(tries[rate]["curve"])
    best = min(RATES, key=lambda rate: (tries[rate]["steps"] or work.steps, tries[rate]["bits"]))
    runs = [tries[best], *(learners[best].learn(seed, work.steps, 100, TARGET_BITS) for seed in SEEDS[1:])]
    return _timed(runs, work.steps) | {"learning_rate": best, "rates": tries}


def ablate(work: Work) -> Answer:
    """Each seed's bound after the same number of steps."""
    config, bits = flatten(fast.get_config()), {}
    for name, change in ABLATIONS.items():
        learner = Learner(config | change, work.data)
        runs = [learner.learn(seed, work.steps, work.steps, 0) for seed in SEEDS]
        bits[name] = {"bits": [run["bits"] for run in runs], "step_seconds": min(run["step_seconds"] for run in runs)}
    return {"ablations": bits}
