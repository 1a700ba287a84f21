"""MAUVE (Pillutla et al., arXiv 2102.01454): how close two sets of texts are, from their features."""

import warnings
from typing import NamedTuple

import numpy as np
from scipy.cluster.vq import kmeans2, vq

from jsedd.errors import InputError

FEWEST = 20
_VARIANCE_KEPT, _SCALING, _MIXTURES = 0.9, 5, 25
_CLUSTERINGS, _RESTARTS, _RESAMPLES = 5, 5, 200


class Mauve(NamedTuple):
    score: float
    interval: tuple[float, float]  # 95%, for the luck of the samples and of the clustering.


def mauve(real: np.ndarray, generated: np.ndarray, seed: int = 0) -> Mauve:
    """The mean over several clusterings, with the defaults of the paper's package. Features are [texts, width]."""
    check_enough(len(real), "real")
    check_enough(len(generated), "generated")
    random, points = np.random.default_rng(seed), _principal(np.concatenate([real, generated]))
    buckets = round(min(len(real), len(generated)) / 10)
    scores, variances = [], []
    for _ in range(_CLUSTERINGS):
        sides = np.split(_cluster(points, buckets, random), [len(real)])
        shares = [np.bincount(side, minlength=buckets) / len(side) for side in sides]
        scores.append(frontier_area(*shares))
        again = (random.multinomial(len(s), p, _RESAMPLES) / len(s) for s, p in zip(sides, shares, strict=True))
        variances.append(np.var([frontier_area(p, q) for p, q in zip(*again, strict=True)]))
    # Resampling adds noise to the histograms, which lowers the score. So it gives the width and not the centre.
    score, margin = float(np.mean(scores)), 1.96 * float(np.mean(variances) + np.var(scores, ddof=1)) ** 0.5
    return Mauve(score, (max(0.0, score - margin), min(1.0, score + margin)))


def check_enough(count: int, kind: str) -> None:
    if count < FEWEST:
        raise InputError(f"MAUVE needs {FEWEST} {kind} texts at least, not {count}: give more, as rows of a JSONL file")


def frontier_area(p: np.ndarray, q: np.ndarray) -> float:
    """The area under (exp(−c KL(q ‖ r)), exp(−c KL(p ‖ r))), as r runs through the mixtures of p and q.

    >>> round(frontier_area(np.array([0.5, 0.5]), np.array([0.5, 0.5])), 6)
    1.0
    """
    weights = np.linspace(1e-6, 1 - 1e-6, _MIXTURES)[:, None]
    mixtures = weights * p + (1 - weights) * q

    def closeness(shares: np.ndarray) -> np.ndarray:
        seen = shares > 0
        return np.exp(-_SCALING * (shares[seen] * np.log(shares[seen] / mixtures[:, seen])).sum(1))

    return float(np.trapezoid(np.r_[1, closeness(p)[::-1], 0], np.r_[0, closeness(q)[::-1], 1]))


def _principal(features: np.ndarray) -> np.ndarray:
    """Unit vectors, in the fewest principal components that keep most of their variance."""
    unit = np.float64(features) / np.linalg.norm(features, axis=1, keepdims=True)
    left, sizes, _ = np.linalg.svd(unit - unit.mean(0), full_matrices=False)
    kept = 1 + np.searchsorted(np.cumsum(sizes**2), _VARIANCE_KEPT * np.sum(sizes**2))
    return (left * sizes)[:, :kept].astype(np.float32)


def _cluster(points: np.ndarray, buckets: int, random: np.random.Generator) -> np.ndarray:
    """Each point's bucket, in the best of several k-means runs."""
    with warnings.catch_warnings(action="ignore"):  # An empty bucket does no harm.
        runs = [vq(points, kmeans2(points, buckets, 30, minit="points", seed=random)[0]) for _ in range(_RESTARTS)]
    return min(runs, key=lambda run: np.square(run[1]).sum())[0]
