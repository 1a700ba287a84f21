"""How a network's output rows are read, and the `Diffusion` that ties that to a process and a schedule."""

from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp

from jsedd.diffusion.numerics import is_state
from jsedd.diffusion.process import Ids, Noise, Process, Rows
from jsedd.diffusion.schedules import Schedule
from jsedd.errors import InputError


@dataclass(frozen=True)
class Score:
    """Rows are log-ratios log p(z with y at i) / p(z), one entry a state.

    If `residual`, they are a correction to the answer for data whose tokens are all equally likely, so that a
    network that outputs zeros is already a proper model. For absorb that is the SEDD authors' `scale_by_sigma`.
    """

    residual: bool = False

    def log_score(self, process: Process, rows: Rows, z: Ids, noise: Noise) -> Rows:
        rows = rows + process.flat_log_score(z, noise) if self.residual else rows
        return jnp.where(is_state(z, process.num_states), 0, rows)

    def log_denoiser(self, process: Process, rows: Rows, z: Ids, noise: Noise) -> Rows:
        return process.log_denoiser_from_score(self.log_score(process, rows, z, noise), z, noise)


@dataclass(frozen=True)
class Denoiser:
    """Rows are the logits of p(x_i | z), one entry a token; an entry for the mask is ignored.

    `residual` is as for `Score`. `timed=False` declares that the network ignores its noise argument, which is right
    for absorb only. The bound then covers every noise level and has no end terms.
    """

    residual: bool = False
    timed: bool = True

    def log_score(self, process: Process, rows: Rows, z: Ids, noise: Noise) -> Rows:
        return process.log_score_from_denoiser(self.log_denoiser(process, rows, z, noise), z, noise)

    def log_denoiser(self, process: Process, rows: Rows, z: Ids, noise: Noise) -> Rows:
        logits = rows[..., : process.vocab_size]
        return jax.nn.log_softmax(logits + process.flat_log_denoiser(z, noise) if self.residual else logits)


@dataclass(frozen=True)
class Diffusion:
    """All of a model but its network."""

    process: Process
    schedule: Schedule
    output: Score | Denoiser = field(default_factory=Score)

    def __post_init__(self) -> None:
        if not self.timed and not self.process.masks:
            raise InputError("only an absorbing denoiser can do without the time input: use Denoiser(timed=True)")

    @property
    def denoises(self) -> bool:
        return isinstance(self.output, Denoiser)

    @property
    def timed(self) -> bool:
        return not isinstance(self.output, Denoiser) or self.output.timed

    def log_score(self, rows: Rows, z: Ids, noise: Noise) -> Rows:
        """Log-scores, from the network's rows."""
        return self.output.log_score(self.process, _at_least_float32(rows), z, noise)

    def log_denoiser(self, rows: Rows, z: Ids, noise: Noise) -> Rows:
        """log p(x_i | z), from the network's rows. For absorb it has a meaning at masked positions only."""
        return self.output.log_denoiser(self.process, _at_least_float32(rows), z, noise)

    def normalized(self) -> "Diffusion":
        """Read an absorbing score network as a denoiser. That sets u = 1 and never loosens its bound."""
        if not self.process.masks:
            raise InputError("only an absorbing model's scores can be normalised: leave that option out")
        return self if self.denoises else replace(self, output=Denoiser())


def _at_least_float32(rows: Rows) -> Rows:
    return rows.astype(jnp.promote_types(rows.dtype, jnp.float32))
