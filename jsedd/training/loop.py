"""The training loop: step, and now and then log, validate and save."""

import contextlib
import math
import time
from collections.abc import Generator, Iterator

import jax
from etils import epath
from tqdm import tqdm

from jsedd import console, hosts, sharding, storage, tpus
from jsedd.data.corpus import Corpus
from jsedd.data.pipeline import Blocks, train_batches
from jsedd.errors import NonFiniteError, Preempted
from jsedd.formats.checkpoints import Saver
from jsedd.formats.workdir import Workdir
from jsedd.inference import likelihood
from jsedd.inference.evaluation import Evaluation, overall
from jsedd.inference.model import Model
from jsedd.training.metrics import Metrics, Row
from jsedd.training.step import State, Trainer
from jsedd.training.stopping import stop_requests

_MOST_DRAWS = 64


class Loop:
    def __init__(self, trainer: Trainer, corpus: Corpus, workdir: Workdir, state: State) -> None:
        self.trainer, self.corpus, self.workdir, self.state = trainer, corpus, workdir, state
        self.schedule = trainer.settings.train
        self.step = int(state.step)
        self.step_tokens = self.schedule.batch_size * trainer.blueprint.length
        self.saver = Saver(workdir.checkpoints, self.schedule.keep)
        self.metrics = Metrics(workdir, self.step) if hosts.is_first() else None
        self._timed_from = (self.step, time.monotonic())

    def run(self) -> None:
        steps, tokens = self.schedule.steps, self.step_tokens
        with contextlib.ExitStack() as stack:
            if self.metrics:
                stack.callback(self.metrics.close)
            stack.callback(self.saver.wait)
            should_stop = stack.enter_context(stop_requests())
            batches = stack.enter_context(contextlib.closing(self._batches()))
            bar = stack.enter_context(console.progress("training", steps * tokens, initial=self.step * tokens))
            profiler = stack.enter_context(contextlib.ExitStack())
            unread = None
            while self.step < steps:
                if self.schedule.profile_steps and self.step == self.schedule.profile_start:
                    profiler.enter_context(self._profiling())
                self.state, means = self.trainer.step(self.state, next(batches))
                self.step += 1
                bar.update(tokens)
                if self.step == self.schedule.profile_start + self.schedule.profile_steps:
                    profiler.close()
                if unread:  # One step late, so that the devices have work while the host reads.
                    self._log(self._read(*unread), [], bar)
                unread = (self.step, means) if self._is_due(self.schedule.log_every) else None
                stopping = should_stop(self.step) and self.step < steps
                if stopping or self._is_due(self.schedule.eval_every) or self._is_due(self.schedule.checkpoint_every):
                    self._pause(self._read(self.step, means), unread is not None, stopping, bar)
                    unread = None
                if stopping:
                    raise Preempted(f"stopped at step {self.step:,}, which is saved: the same command continues")

    def model(self) -> Model:
        return Model(self.trainer.blueprint, self.trainer.network, self.state.ema, self.corpus.tokenizer, self.step)

    def _is_due(self, every: int) -> bool:
        return self.step == self.schedule.steps or (every > 0 and self.step % every == 0)

    def _batches(self) -> Generator[jax.Array, None, None]:
        settings, mesh, size = self.trainer.settings, self.trainer.mesh, self.schedule.batch_size
        own = sharding.own_rows(mesh, size)
        rows = train_batches(
            self.corpus.train,
            length=self.trainer.blueprint.length,
            batch_size=size,
            seed=settings.seed,
            start_step=self.step,
            rows=own,
            random_crops=settings.data.random_crops,
        )
        with contextlib.closing(rows):
            yield from (sharding.from_own_rows(batch, mesh, size) for batch in rows)

    def _read(self, step: int, means: dict[str, jax.Array]) -> Row:
        row: Row = {"step": step, **{name: float(value) for name, value in jax.device_get(means).items()}}
        if not math.isfinite(row["loss"] + row["gradient_norm"]):
            raise NonFiniteError(f"the loss is {row['loss']} by step {step:,}, and its gradient {row['gradient_norm']}")
        since, then = self._timed_from
        speed = (step - since) * self.step_tokens / (time.monotonic() - then)
        peak = self.schedule.peak_tflops * 1e12 or tpus.peak_flops(jax.devices()[0].device_kind)
        flops = speed * self.trainer.flops_per_token(self.trainer.blueprint.length)
        return row | {"tokens_per_second": speed} | ({"mfu": flops / (peak * jax.device_count())} if peak else {})

    def _log(self, row: Row, samples: list[str], bar: tqdm) -> None:
        self._timed_from = (row["step"], time.monotonic())
        self.saver.check()
        bar.set_postfix_str(f"step {row['step']:,}, loss {row['loss']:.3f}", refresh=False)
        if self.metrics:
            self.metrics.add(row, samples)

    def _pause(self, row: Row, logs: bool, stopping: bool, bar: tqdm) -> None:
        """Validate, log and save, as far as each is due."""
        bound, samples = None, list[str]()
        if self._is_due(self.schedule.eval_every):
            evaluation, samples = self._validate()
            bound = evaluation.nats_per_token
            row |= {
                f"valid_{name}": getattr(evaluation, name) for name in ("nats_per_token", "stderr", "bits_per_byte")
            }
        if logs or bound is not None:
            self._log(row, samples, bar)
        is_best = bound is not None and bound < self.saver.best_bound
        if stopping or is_best or self._is_due(self.schedule.checkpoint_every):
            if self.metrics:
                self.metrics.flush()  # First, so that no checkpoint is ever ahead of the log.
            self.saver.save(self.step, self.state, bound)

    def _validate(self) -> tuple[Evaluation, list[str]]:
        """With the same noise every time, so that bounds differ by the model alone."""
        model, valid, budget = self.model(), self.corpus.valid, self.schedule.eval_tokens
        length = min(model.blueprint.length, valid.ids.shape[-1])
        batch_size = self.schedule.batch_size // self.schedule.accumulate
        losses = likelihood.score_blocks(
            model.network,
            model.blueprint.loss,
            model.weights,
            Blocks(valid, length),
            draws=min(max(budget // valid.ids.size, 2), _MOST_DRAWS),
            seed=0,
            batch_size=batch_size,
            padding=model.padding,
            most_blocks=-(-budget // (2 * length)),
        )
        evaluation = overall(losses, valid.bytes_per_token(model.padding))
        console.say(f"step {self.step:,}: validation {'loss' if losses.exact else 'bound'} {evaluation}")
        count = 0 if model.blueprint.prompt_field else self.schedule.samples  # Without a prompt they mean nothing.
        samples = [sample.text for sample in model.sample(num=count, steps=128, batch_size=batch_size)] if count else []
        if self.step == self.schedule.steps:
            for index, sample in enumerate(samples):
                console.say(f"--- sample {index + 1} ---\n{sample}")
        return evaluation, samples

    @contextlib.contextmanager
    def _profiling(self) -> Iterator[None]:
        folder = storage.scratch_folder()
        with jax.profiler.trace(folder):
            yield
            jax.block_until_ready(self.state)
        storage.copy_folder(epath.Path(folder), self.workdir.tensorboard)
