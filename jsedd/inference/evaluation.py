"""What `eval` reports, from the losses of blocks."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from jsedd.diffusion.bounds import summarize
from jsedd.errors import NonFiniteError


class BlockLosses(NamedTuple):
    """In nats."""

    terms: dict[str, np.ndarray]  # [independent replicates, blocks]
    prior: np.ndarray
    tokens: np.ndarray  # How many each block scores.
    draws: int
    exact: bool

    @property
    def totals(self) -> np.ndarray:
        return self.prior + sum(term.mean(0, np.float64) for term in self.terms.values())


@dataclass(frozen=True)
class Evaluation:
    """A negative log-likelihood, or an upper bound on it. `stderr` is its Monte Carlo error, in nats a token."""

    nats_per_token: float
    stderr: float | None  # None for one draw of one block.
    perplexity: float
    bits_per_byte: float | None  # None for token ids, under a protocol, and for a tokenizer that loses text.
    tokens: int
    terms: dict[str, float]
    draws: int
    kind: str = "upper_bound"  # Or "exact".
    protocol: str | None = None
    data_digest: str | None = None
    mean_block_perplexity: float | None = None  # What the paper's tables hold. Under a protocol only.
    documents: list[dict[str, Any]] | None = None

    def __str__(self) -> str:
        error = f" ± {self.stderr:.4f}" if self.stderr else ""
        per_byte = "" if self.bits_per_byte is None else f", {self.bits_per_byte:.3f} bits a byte"
        return (
            f"{self.nats_per_token:.4f}{error} nats a token ({self.nats_per_token / math.log(2):.3f} bits){per_byte}, "
            f"perplexity {self.perplexity:,.2f}, on {self.tokens:,} tokens"
        )


def overall(losses: BlockLosses, bytes_per_token: float | None) -> Evaluation:
    tokens = int(losses.tokens.sum())
    bound = jax.device_get(jax.jit(summarize)(losses.terms, losses.prior.sum(), float(tokens)))
    parts = {name: float(getattr(bound, name)) for name in ("diffusion", "prior", "reconstruction")}
    nats = sum(parts.values())
    if not nats < 700:  # Past that, the perplexity is infinite too.
        raise NonFiniteError(f"the bound is {nats}: the model has diverged, so try an earlier checkpoint")
    return Evaluation(
        nats_per_token=nats,
        stderr=0.0 if losses.exact else float(bound.stderr) if np.isfinite(bound.stderr) else None,
        perplexity=math.exp(nats),
        bits_per_byte=nats / bytes_per_token / math.log(2) if bytes_per_token else None,
        tokens=tokens,
        terms=parts,
        draws=losses.draws,
        kind="exact" if losses.exact else "upper_bound",
    )


def mean_block_perplexity(losses: BlockLosses) -> float:
    return float(np.exp(np.minimum(losses.totals / losses.tokens, 700)).mean())


def by_document(losses: BlockLosses, owners: np.ndarray, count: int) -> list[dict[str, Any]]:
    """`owners` is each block's document."""
    nats, tokens = (np.bincount(owners, values, count) for values in (losses.totals, losses.tokens))
    errors: list = [0.0 if losses.exact else None] * count
    if all(len(term) > 1 for term in losses.terms.values()):
        variances = sum(term.var(0, np.float64, ddof=1) / len(term) for term in losses.terms.values())
        errors = (np.sqrt(np.bincount(owners, variances, count)) / np.maximum(tokens, 1)).tolist()
    return [
        {"tokens": int(size), "nats": total, "nats_per_token": total / size if size else None, "stderr": error}
        for total, size, error in zip(nats.tolist(), tokens.tolist(), errors, strict=True)
    ]
