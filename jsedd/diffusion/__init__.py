"""The mathematics, on JAX alone: keys and arrays in, arrays out. A network is any callable (tokens, noise) -> rows."""

from jsedd.diffusion import exact
from jsedd.diffusion.bounds import Bound, estimate_bound
from jsedd.diffusion.draws import Draw, stratified
from jsedd.diffusion.kernels import Absorb, Toward, Uniform
from jsedd.diffusion.losses import (
    D3PM,
    ChainBound,
    CountedMasks,
    Objective,
    ScoreEntropy,
    SquaredError,
    corrupt_batch,
    token_losses,
    total_loss,
)
from jsedd.diffusion.masking_chain import MaskingChain
from jsedd.diffusion.outputs import Denoiser, Diffusion, Score
from jsedd.diffusion.process import Process, Resampling
from jsedd.diffusion.rate_matrix import RateMatrix
from jsedd.diffusion.rows import Factored
from jsedd.diffusion.samplers import make_sampler, sample
from jsedd.diffusion.schedules import Cosine, Geometric, LogLinear, Schedule
from jsedd.diffusion.steps import ancestral, euler, tweedie

__all__ = [
    "D3PM",
    "Absorb",
    "Bound",
    "ChainBound",
    "Cosine",
    "CountedMasks",
    "Denoiser",
    "Diffusion",
    "Draw",
    "Factored",
    "Geometric",
    "LogLinear",
    "MaskingChain",
    "Objective",
    "Process",
    "RateMatrix",
    "Resampling",
    "Schedule",
    "Score",
    "ScoreEntropy",
    "SquaredError",
    "Toward",
    "Uniform",
    "ancestral",
    "corrupt_batch",
    "estimate_bound",
    "euler",
    "exact",
    "make_sampler",
    "sample",
    "stratified",
    "token_losses",
    "total_loss",
    "tweedie",
]
