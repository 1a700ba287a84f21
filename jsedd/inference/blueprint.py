"""Everything about a model but its weights and its tokenizer, as plain values that can be stored."""

import functools
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

from jsedd.diffusion import (
    D3PM,
    ChainBound,
    CountedMasks,
    Denoiser,
    Diffusion,
    Draw,
    MaskingChain,
    Objective,
    Score,
    ScoreEntropy,
    SquaredError,
    make_sampler,
)
from jsedd.diffusion.kernels import KERNELS
from jsedd.diffusion.losses import Autoregressive
from jsedd.diffusion.samplers import LeftToRight, Sampler
from jsedd.diffusion.schedules import SCHEDULES
from jsedd.errors import InputError, choose
from jsedd.networks.functional import Network
from jsedd.networks.specs import Architecture, Placement

OBJECTIVES: dict[str, Callable[..., Objective]] = {
    "score_entropy": ScoreEntropy,
    "counted_masks": CountedMasks,
    "squared_error": SquaredError,
    "masking_chain": ChainBound,
    "d3pm": D3PM,
    "autoregressive": Autoregressive,
}
OUTPUTS: dict[str, Callable[[bool, bool], Score | Denoiser]] = {
    "score": lambda residual, timed: Score(residual),
    "denoiser": Denoiser,
}
_LEFT_TO_RIGHT = "left-to-right"


@dataclass(frozen=True, eq=False)
class Blueprint:
    vocab_size: int
    length: int
    architecture: Architecture
    kernel: str
    schedule: str
    output: str
    objective: str
    residual: bool = True
    kernel_table: list | None = None  # The weights or the rates, for a process that takes them.
    schedule_options: dict[str, float] = field(default_factory=dict)
    objective_options: dict[str, Any] = field(default_factory=dict)
    alphas: list[float] | None = None  # A masking chain's grid, which stands in for the schedule.
    knows_start: bool = True  # False for GPT-2, which was trained with no token before a sequence's first.
    padded: bool = False  # Whether it knows only whole rows, each a document and then end-of-text to fill it.
    prompt_field: str = ""  # Of the pairs that it was trained on, if it was.

    @functools.cached_property
    def diffusion(self) -> Diffusion:
        make_process: Callable = choose(KERNELS, self.kernel, "diffusion.kernel")
        schedule = choose(SCHEDULES, self.schedule, "diffusion.schedule")(**self.schedule_options)
        return Diffusion(
            make_process(self.kernel_table or self.vocab_size),
            MaskingChain(self.alphas, self.vocab_size) if self.alphas else schedule,
            choose(OUTPUTS, self.output, "model.output")(self.residual, self.architecture.timed),
        )

    @functools.cached_property
    def loss(self) -> Objective:
        return choose(OBJECTIVES, self.objective, "diffusion.objective")(self.diffusion, **self.objective_options)

    @property
    def discrete_steps(self) -> int | None:
        """The number of steps of a model that was trained in discrete time."""
        return len(self.alphas) - 1 if self.alphas else self.objective_options.get("steps")

    @property
    def sampler(self) -> str:
        """The one to use unless another is asked for."""
        return _LEFT_TO_RIGHT if self.architecture.causal else "ancestral" if self.diffusion.denoises else "tweedie"

    def make_sampler(self, name: str | None = None, draw: Draw = Draw()) -> Sampler:  # noqa: B008
        if not self.architecture.causal:
            return make_sampler(name or self.sampler, self.diffusion, draw)
        if name not in (None, _LEFT_TO_RIGHT):
            raise InputError(f"an autoregressive model writes from left to right, not by {name}: leave out --sampler")
        return LeftToRight(self.diffusion, draw)

    def network(self, placement: Placement) -> Network:
        return Network(self.diffusion.process.num_states, self.architecture, placement)

    def to_record(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_record(cls, record: Any, origin: object) -> "Blueprint":
        try:
            sizes = {key: record[key] for key in ("vocab_size", "length")}
            sizes |= {key: record["architecture"][key] for key in ("width", "blocks", "heads", "time_width")}
            for key, size in sizes.items():
                if not isinstance(size, int) or size < (key != "time_width"):
                    raise ValueError(f"its {key} is {size!r}, not a positive integer")
            blueprint = cls(**{**record, "architecture": Architecture(**record["architecture"])})
            blueprint.loss  # noqa: B018
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{origin} does not describe a model ({error}): restore it from a copy") from None
        return blueprint
