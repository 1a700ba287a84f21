"""From settings to the model that they describe."""

from dataclasses import replace

import numpy as np

from jsedd.data.tokenizers import Tokenizer
from jsedd.diffusion import MaskingChain
from jsedd.diffusion.kernels import KERNELS
from jsedd.diffusion.schedules import SCHEDULES
from jsedd.errors import InputError, choose
from jsedd.inference.blueprint import Blueprint
from jsedd.networks.specs import Architecture
from jsedd.training.settings import Data, Diffusion, Settings

_ONLY_WITH = {
    "rates": ("kernel", ["matrix"]),
    "sigma_min": ("schedule", ["geometric"]),
    "sigma_max": ("schedule", ["geometric"]),
    "alphas": ("objective", ["masking_chain"]),
    "steps": ("objective", ["masking_chain", "d3pm"]),
    "cross_entropy": ("objective", ["d3pm"]),
}


def design(settings: Settings, token_counts: np.ndarray, tokenizer: Tokenizer | None) -> Blueprint:
    """Without a tokenizer, an alphabet is taken to be the first tokens."""
    model, diffusion, vocab_size = settings.model, settings.diffusion, len(token_counts)
    process = choose(KERNELS, diffusion.kernel, "diffusion.kernel")
    usual = next(name for name, kind in SCHEDULES.items() if kind is type(process.default_schedule))
    schedule, objective = diffusion.schedule or usual, diffusion.objective
    causal = objective == "autoregressive"
    if causal and not process.masks:
        raise InputError(f"an autoregressive model has no noise: leave out diffusion.kernel={diffusion.kernel}")
    timed = not causal and (model.time_input or not process.masks or model.output != "denoiser")
    if model.convolution and model.convolution % 2 == 0:
        raise InputError(f"model.convolution={model.convolution} has no centre: give an odd width, or 0 for none")
    _refuse_unused(replace(diffusion, schedule=schedule))
    geometric = {"sigma_min": diffusion.sigma_min, "sigma_max": diffusion.sigma_max}
    hybrid = {"steps": diffusion.steps, "cross_entropy": diffusion.cross_entropy}
    tables = {
        "unigram": lambda: (token_counts + 1).tolist(),
        "matrix": lambda: _rate_matrix(diffusion, vocab_size, tokenizer).tolist(),
    }
    blueprint = Blueprint(
        vocab_size=vocab_size,
        length=settings.data.length,
        architecture=Architecture(
            model.width,
            model.blocks,
            model.heads,
            time_width=model.time_width if timed else 0,
            dropout=model.dropout,
            qk_norm=model.qk_norm,
            convolution=model.convolution,
            unit_embeddings=model.unit_embeddings,
            # Under absorb, an unmasked token is known to be clean.
            marks_given=diffusion.given_probability > 0 and not process.masks,
            causal=causal,
        ),
        kernel=diffusion.kernel,
        kernel_table=tables[diffusion.kernel]() if diffusion.kernel in tables else None,
        schedule=schedule,
        schedule_options=geometric if schedule == "geometric" else {},
        output="denoiser" if causal else model.output,
        # The same loss with less variance, where the network has no use for a time.
        objective="counted_masks" if objective == "score_entropy" and not timed else objective,
        objective_options=hybrid if objective == "d3pm" else {},
    )
    if objective == "masking_chain":
        equal_steps = MaskingChain.from_schedule(blueprint.diffusion.schedule, diffusion.steps, vocab_size)
        blueprint = replace(blueprint, alphas=list(diffusion.alphas) or equal_steps.alphas.tolist())
    blueprint.loss  # noqa: B018 - Building it checks that the choices go together.
    return _laid_out(blueprint, settings.data)


def _laid_out(blueprint: Blueprint, data: Data) -> Blueprint:
    """For the data's rows, with what the network needs to read them."""
    network = blueprint.architecture
    if data.has_padding and not network.causal:
        # To rotary positions a masked row looks the same everywhere, so padding would start too soon.
        network = replace(network, positions=network.positions or data.length)
        network = replace(network, marks_given=network.marks_given or bool(data.prompt_field))
    return replace(
        blueprint, architecture=network, length=data.length, padded=data.has_padding, prompt_field=data.prompt_field
    )


def _refuse_unused(diffusion: Diffusion) -> None:
    for key, (choice, values) in _ONLY_WITH.items():
        if getattr(diffusion, key) != getattr(Diffusion(), key) and getattr(diffusion, choice) not in values:
            raise InputError(f"diffusion.{key} is set but unused: leave it out, or set diffusion.{choice}={values[0]}")


def fine_tuned(initial: Blueprint, settings: Settings) -> Blueprint:
    """Dropout and the layout of the data are the run's own. All else belongs to the weights."""
    architecture = replace(initial.architecture, dropout=settings.model.dropout)
    if architecture.positions and settings.data.length > (most := architecture.positions - len(architecture.ends)):
        raise InputError(f"{settings.init_from} has {most} positions: set data.length to that or less")
    return _laid_out(replace(initial, architecture=architecture, knows_start=True), settings.data)


def _rate_matrix(diffusion: Diffusion, vocab_size: int, tokenizer: Tokenizer | None) -> np.ndarray:
    """Over all tokens. Those outside the alphabet trade places with every other at the alphabet's mean rate."""
    size = len(diffusion.alphabet) or vocab_size
    rates = np.array(diffusion.rates, np.float64)
    if rates.shape != (size, size):
        named = "diffusion.alphabet" if diffusion.alphabet else "the vocabulary"
        raise InputError(
            f"diffusion.rates has shape {rates.shape}, and {named} has {size} tokens: make it {size} × {size}"
        )
    if not diffusion.alphabet:
        return rates
    KERNELS["matrix"](rates)  # type: ignore[call-arg]
    ids = [[index] for index in range(size)]
    if tokenizer:
        try:
            ids = [tokenizer.encode(character).tolist() for character in diffusion.alphabet]
        except InputError as error:
            raise InputError(f"diffusion.alphabet: {error}") from None
    flat = [token for tokens in ids for token in tokens]
    if not len(flat) == len(set(flat)) == size <= vocab_size:
        raise InputError("diffusion.alphabet must list different characters of one token each: use data.tokenizer=char")
    jumps = np.full((vocab_size, vocab_size), -np.trace(rates) / max(1, size * (size - 1)))
    jumps[np.ix_(flat, flat)] = rates
    np.fill_diagonal(jumps, 0)
    return jumps - np.diag(jumps.sum(0))
