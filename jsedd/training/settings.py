"""Every config key, with its type and its range. The defaults are the paper's small absorbing model."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any


def within(default: Any, least: float, most: float = math.inf) -> Any:
    return dataclasses.field(default=default, metadata={"range": (least, most)})


@dataclass(frozen=True)
class Data:
    source: str = ""  # "" is the embedded corpus.
    valid: str = ""  # "" holds out the end of the source.
    field: str = ""
    prompt_field: str = ""  # Its text is given before that of `field`. Such pairs are always padded.
    encoding: str = ""
    protocol: str = ""  # A paper's way of cleaning and packing the text. "" drops nothing.
    tokenizer: str = "openai-community/gpt2"
    vocab_size: int = within(0, 0)  # For SentencePiece, for ids without a tokenizer, and for `jsedd plan`.
    length: int = within(1024, 1)
    valid_fraction: float = within(0.1, 0, 1)
    random_crops: bool = False
    padded: bool = False  # A document a row, in place of one stream.

    @property
    def has_padding(self) -> bool:
        return self.padded or bool(self.prompt_field)


@dataclass(frozen=True)
class Diffusion:
    kernel: str = "absorb"
    schedule: str = ""  # "" is log-linear for absorb, and geometric for the others.
    sigma_min: float = 1e-4
    sigma_max: float = 20.0
    objective: str = "score_entropy"
    steps: int = within(1000, 1, 10**6)  # Of the masking chain, or of D3PM.
    alphas: tuple = ()  # The masking chain's grid, in place of `steps` equal steps of the schedule.
    cross_entropy: float = within(0.001, 0)  # The weight of D3PM's hybrid term.
    rates: tuple = ()  # For kernel "matrix": rates[y][x] is the rate from x to y.
    alphabet: str = ""  # The characters that `rates` is about; "" means all tokens, in order.
    given_probability: float = within(0.0, 0, 0.99)  # The share of sequences trained with a prompt.


@dataclass(frozen=True)
class Model:
    width: int = within(768, 2)
    blocks: int = within(12, 1)
    heads: int = within(12, 1)
    output: str = "score"
    time_input: bool = True  # Only an absorbing denoiser can do without; any other model has it regardless.
    time_width: int = within(128, 1)
    dropout: float = within(0.1, 0, 0.99)
    qk_norm: bool = False
    convolution: int = within(0, 0)
    unit_embeddings: bool = False


@dataclass(frozen=True)
class Optimizer:
    name: str = "adam"
    learning_rate: float = within(3e-4, 0)
    muon_ratio: float = within(1.0, 0)  # Muon's rate, on the blocks' matrices, as a multiple of Adam's on the rest.
    warmup_steps: int = within(2000, 0)
    decay_fraction: float = within(0.0, 0, 1)  # The rate falls linearly to zero over this last part of the run.
    b1: float = within(0.9, 0, 0.999999)
    b2: float = within(0.999, 0, 0.999999)
    eps: float = within(1e-8, 1e-30)
    weight_decay: float = within(0.0, 0)
    clip_norm: float = within(1.0, 1e-30)
    focus: float = within(0.0, 0, 1)  # The share of noise levels drawn from the middle, not uniformly.
    ema_decay: float = within(0.9999, 0, 1)


@dataclass(frozen=True)
class Train:
    steps: int = within(400_000, 1, 2**31 - 1)
    batch_size: int = within(512, 1)
    accumulate: int = within(1, 1)
    log_every: int = within(50, 1, 2**31 - 1)
    eval_every: int = within(10_000, 0)  # 0: at the end only.
    eval_tokens: int = within(10_000_000, 1)  # Tokens times draws, for one validation.
    samples: int = within(4, 0)  # Drawn at each validation.
    checkpoint_every: int = within(1000, 0)  # 0: at the end, at a new best bound and on SIGTERM only.
    keep: int = within(3, 1)
    profile_start: int = within(10, 0)
    profile_steps: int = within(0, 0)
    peak_tflops: float = within(0.0, 0)  # Of one device, for FLOP utilisation. A TPU's is known.


@dataclass(frozen=True)
class Mesh:
    data: int = -1
    fsdp: int = 1
    tensor: int = 1


@dataclass(frozen=True)
class Runtime:
    dtype: str = "auto"
    attention: str = "auto"
    remat: str = "none"
    scan: bool = True


@dataclass(frozen=True)
class Settings:
    seed: int = within(0, 0, 2**32 - 1)
    init_from: str = ""  # A model to fine-tune. Its network, process and tokenizer replace those set here.
    data: Data = Data()
    diffusion: Diffusion = Diffusion()
    model: Model = Model()
    optimizer: Optimizer = Optimizer()
    train: Train = Train()
    mesh: Mesh = Mesh()
    runtime: Runtime = Runtime()
