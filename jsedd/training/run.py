"""`train`: start a run or continue it, on one host or many."""

import contextlib

import jax
import numpy as np

from jsedd import console, hosts, sharding, storage
from jsedd.data.corpus import open_corpus
from jsedd.errors import InputError, NonFiniteError
from jsedd.formats.loading import Stored, open_model
from jsedd.formats.workdir import Workdir
from jsedd.inference.model import Model
from jsedd.networks.functional import Weights
from jsedd.networks.specs import Placement
from jsedd.training.claim import Claim
from jsedd.training.config import Config, flatten, load_config, to_settings
from jsedd.training.design import design
from jsedd.training.loop import Loop
from jsedd.training.metrics import plot_losses
from jsedd.training.optimizers import descent_direction
from jsedd.training.preparation import prepare
from jsedd.training.settings import Settings
from jsedd.training.step import Trainer, make_placement
from jsedd.training.stopping import preemptible


def train(config: Config | str, workdir: storage.PathLike) -> Model:
    """Train until `train.steps`, from the workdir's newest checkpoint if it has one. Returns the EMA model.

    `config` is what `load_config` returns, or a name for it to load.
    """
    settings = to_settings(load_config(config) if isinstance(config, str) else config)
    placement = make_placement(settings)
    check_choices(settings)
    if jax.process_count() > 1 and not jax.distributed.is_initialized():
        raise InputError("this is one of a pod's hosts: add --distributed, or call jax.distributed.initialize() first")
    if not str(workdir):
        raise InputError("the workdir's path is empty: name a folder")
    folder = Workdir(workdir)
    with preemptible(), contextlib.closing(Claim(folder.path)) as claim:
        hosts.on_first(folder.check_usable)
        hosts.on_first(claim.take)
        started = hosts.on_first(lambda: bool(folder.checkpoints.steps()))
        initial, weights = _initial(settings, placement) if settings.init_from and not started else (None, None)
        hosts.on_first(lambda: prepare(settings, folder, started, initial))
        hosts.on_first(claim.publish)

        blueprint, corpus = folder.read().blueprint, open_corpus(folder.data)
        trainer = Trainer(settings, blueprint, blueprint.network(placement))
        state = folder.checkpoints.resume(trainer.shapes) or trainer.start(weights)
        del weights
        loop = Loop(trainer, corpus, folder, state)
        _announce(loop)
        try:
            loop.run()
        except NonFiniteError as error:
            steps = folder.checkpoints.steps()
            kept = f"the checkpoint of step {steps[-1]:,} is intact" if steps else "nothing was saved"
            raise NonFiniteError(f"{error}; {kept}: lower optimizer.learning_rate and run again") from None
        hosts.on_first(lambda: plot_losses(folder, settings.optimizer.focus > 0))
        return loop.model()


def own_config(workdir: Workdir, overrides: dict[str, str]) -> Config:
    """The stored config, with overrides. Its mesh belongs to the old devices, and is dropped if these are others."""
    stored = workdir.read().config
    config = flatten(stored) | overrides
    mesh = to_settings(config).mesh
    try:
        sharding.make_mesh(mesh.data, mesh.fsdp, mesh.tensor)
    except InputError:
        return flatten({**stored, "mesh": {}}) | overrides
    return config


def check_choices(settings: Settings) -> None:
    """Whatever can be refused before the corpus is read."""
    descent_direction(settings.optimizer)
    diffusion = settings.diffusion
    if not settings.init_from:
        design(settings, np.ones(len(diffusion.alphabet) or len(diffusion.rates) or 2), None)


def _initial(settings: Settings, placement: Placement) -> tuple[Stored, Weights]:
    stored = open_model(settings.init_from)
    weights, _ = stored.weights(stored.blueprint.network(placement).shapes)
    console.say(f"fine-tuning {settings.init_from}: its network, process and tokenizer replace the config's")
    return stored, weights


def _announce(loop: Loop) -> None:
    placement, steps = loop.trainer.network.placement, loop.schedule.steps
    console.say(repr(loop.model()))
    mesh = ", ".join(f"{axis} {size}" for axis, size in placement.mesh.shape.items())
    console.say(
        f"{loop.corpus.train.ids.size:,} training tokens, {loop.corpus.valid.ids.size:,} held out; "
        f"{jax.device_count()} × {jax.devices()[0].device_kind} ({mesh}), {placement.dtype.dtype}, "
        f"{placement.attention} attention"
    )
    if loop.step >= steps:
        console.say(f"the run is finished, at step {loop.step:,}: raise train.steps to continue it")
    elif loop.step:
        console.say(f"resuming from the checkpoint of step {loop.step:,}, until step {steps:,}")
