"""The right answers, from the definitions alone: float64, dense matrices and enumeration. No JAX and no jsedd.

`rates[y, x]` is the rate from x to y. An array "for every z" has the axes [sequences, length, states], with the
sequences in the order of a flattened table.
"""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import integrate, linalg, special, stats

T_MIN = 1e-3
UNIFORM_SHARE = 1e-5


def log_linear(t):
    return -np.log(1 - (1 - 1e-3) * t)


def geometric(t):
    return 1e-4 ** (1 - t) * 20.0**t


def cosine(t):
    return -np.log(1e-4 + (1 - 2e-4) * (1 - np.cos(np.pi * (1 - t) / 2)))


def derivative(function, t):
    """By a complex step, which subtracts nothing."""
    return function(t + 1e-30j).imag / 1e-30


def resampling(weights):
    weights = np.asarray(weights, float)
    return np.outer(weights / weights.sum(), np.ones(len(weights))) - np.eye(len(weights))


def kernel(rates, noise):
    return linalg.expm(noise * rates)


def stationary(rates):
    (vector,) = np.abs(linalg.null_space(rates)).T
    return np.where(vector < 1e-14, 0, vector) / vector.sum()


def base(rates, vocab, noise):
    """Where the bound's reverse process starts. With a mask, the mass that has survived is spread over the tokens."""
    if len(rates) == vocab:
        return stationary(rates)
    return np.append(np.full(vocab, np.exp(-noise) / vocab), 1 - np.exp(-noise))


def divide(a, b):
    return np.where(b > 0, a / np.where(b > 0, b, 1), 0)


def normalized(weights):
    weights = np.maximum(weights, 0)
    return divide(weights, weights.sum(-1, keepdims=True))


def ell(score, ratio):
    return special.kl_div(ratio, score)


def squared(score, ratio):
    return (score - ratio) ** 2 / 2


def zipf(n):
    return normalized(1 / np.arange(1, n + 1))


def sequences(states, length):
    return np.array(list(itertools.product(range(states), repeat=length)))


def power(matrix, length):
    """What `matrix` does to each position, as one matrix over sequences."""
    return functools.reduce(np.kron, [matrix] * length)


@functools.cache
def neighbours(states, length):
    """For every z, the index of z with y at position i."""
    listed = [tuple(z) for z in sequences(states, length)]
    return np.array(
        [[[listed.index((*z[:i], y, *z[i + 1 :])) for y in range(states)] for i in range(length)] for z in listed]
    )


def posterior(rates, noise_s, noise_t):
    """q(z_s | z_t, x) as [x, z_t, z_s], by normalising the joint law. Zero where x cannot lead to z_t."""
    return normalized(np.einsum("ts,sx->xts", kernel(rates, noise_t - noise_s), kernel(rates, noise_s)))


def walk(start, vocab, prompt, steps):
    """The table after all free positions move at once, by each of `steps` (rows for every z), from `start`."""
    z = sequences(len(start), len(prompt))
    free = np.array([token is None for token in prompt])
    law = np.where(free, start[z], z == np.array([token or 0 for token in prompt])).prod(-1)
    for step in steps:
        rows = np.where(free[:, None], normalized(np.asarray(step, float)), np.eye(len(start))[z])
        law = law @ rows[:, np.arange(len(prompt)), z].prod(-1)
    return law[(z < vocab).all(-1)].reshape((vocab,) * len(prompt))


def conditional(table, prompt):
    agrees = [all(a in (None, b) for a, b in zip(prompt, x, strict=True)) for x in np.ndindex(table.shape)]
    return normalized(table.ravel() * agrees).reshape(table.shape)


def distance(table, other):
    return np.abs(table - other).sum() / 2


def counts(tokens, shape):
    return np.bincount(np.ravel_multi_index(np.asarray(tokens).T, shape), minlength=np.prod(shape)).reshape(shape)


def fit(tokens, table):
    """The p-value of the sequences `tokens` having been drawn from `table`."""
    seen, expected = counts(tokens, table.shape).ravel(), len(tokens) * table.ravel()
    lower, upper = (
        tail(k, len(tokens), np.clip(expected / len(tokens), 0, 1))
        for tail, k in [(stats.binom.cdf, seen), (stats.binom.sf, seen - 1)]
    )
    return 2 * table.size * np.minimum(lower, upper).min()


def nodes(first, last, count=48):
    """Noise levels and weights that integrate over σ̄: Gauss–Legendre in log σ̄."""
    points, weights = np.polynomial.legendre.leggauss(count)
    noise = first * (last / first) ** ((points + 1) / 2)
    return noise, weights * noise * np.log(last / first) / 2


@dataclass(frozen=True, eq=False)
class Model:
    """A reverse process. Subclasses give `score(noise)` and `denoiser(noise)` for every z."""

    rates: np.ndarray
    total_noise: Callable
    vocab: int
    length: int

    @property
    def states(self):
        return len(self.rates)

    @functools.cached_property
    def z(self):
        return sequences(self.states, self.length)

    @functools.cached_property
    def x(self):
        return sequences(self.vocab, self.length)

    @functools.cached_property
    def here(self):
        return np.eye(self.states, dtype=bool)[self.z]

    @functools.cached_property
    def jumps(self):
        """Q(z_i, y), without the diagonal."""
        return np.where(self.here, 0, self.rates[self.z])

    def forward(self, noise):
        """P(z|x) as [x, z]."""
        return power(kernel(self.rates, noise)[:, : self.vocab], self.length).T

    def padded(self, rows):
        return np.pad(rows, [(0, 0), (0, 0), (0, self.states - self.vocab)])

    def at_x(self, rows):
        """Each row's entry at the clean token, as [x, z, position]."""
        return rows[:, np.arange(self.length), self.x].swapaxes(0, 1)

    def expect(self, values, noise):
        """For every x, the mean over z of the sum over positions of values[x, z, position]."""
        forward = self.forward(noise)
        return (forward * np.where(forward > 0, np.sum(values, -1), 0)).sum(-1)

    def token_losses(self, noise, divergence=ell):
        """Σ_y Q(z_i, y) · divergence(s; P(y|x_i) / P(z_i|x_i)), as [x, z, position]."""
        P = kernel(self.rates, noise)
        ratio = divide(P.T[self.x][:, None], P[self.z[None], self.x[:, None]][..., None])
        return (self.jumps * np.where(self.jumps > 0, divergence(self.score(noise), ratio), 0)).sum(-1)

    def integral(self, first, last, divergence=ell):
        """For every x. It is over σ̄, so a schedule's rate plays no part."""
        levels = zip(*nodes(first, last), strict=True)
        return sum(weight * self.expect(self.token_losses(noise, divergence), noise) for noise, weight in levels)

    def last_step(self, noise):
        mixed = self.padded((1 - UNIFORM_SHARE) * self.denoiser(noise) + UNIFORM_SHARE / self.vocab)
        return np.where((self.z < self.vocab)[..., None] & (self.states > self.vocab), self.here, mixed)

    def cross_entropy(self, rows, noise):
        with np.errstate(divide="ignore"):
            return self.expect(-np.log(self.at_x(rows)), noise)

    def prior(self):
        noise = self.total_noise(1.0)
        each = special.rel_entr(kernel(self.rates, noise).T, base(self.rates, self.vocab, noise)).sum(-1)
        return each[self.x].sum(-1)

    def bound(self):
        """The diffusion, reconstruction and prior terms, for every x."""
        low, high = self.total_noise(T_MIN), self.total_noise(1.0)
        return np.array([self.integral(low, high), self.cross_entropy(self.last_step(low), low), self.prior()])

    def law(self):
        """p(x): the reverse chain integrated over all states, then the last denoising step."""

        def change(log_noise, law):
            flow = law[:, None, None] * np.exp(log_noise) * self.jumps * self.score(np.exp(log_noise))
            return flow.sum((1, 2)) - np.bincount(neighbours(self.states, self.length).ravel(), flow.ravel())

        low, high = self.total_noise(T_MIN), self.total_noise(1.0)
        start = base(self.rates, self.vocab, high)[self.z].prod(-1)
        law = integrate.solve_ivp(change, np.log([high, low]), start, "DOP853", rtol=1e-9, atol=1e-12).y[:, -1]
        return (self.at_x(self.last_step(low)).prod(-1) @ law).reshape((self.vocab,) * self.length)

    def euler(self, t, s):
        moves = (t - s) * derivative(self.total_noise, t) * self.jumps * self.score(self.total_noise(t))
        return moves + self.here * (1 - moves.sum(-1, keepdims=True))

    def tweedie(self, t, s):
        delta = self.total_noise(t) - self.total_noise(s)
        return self.score(self.total_noise(t)) @ kernel(self.rates, -delta).T * kernel(self.rates, delta)[self.z]

    def ancestral(self, t, s):
        q = posterior(self.rates, self.total_noise(s), self.total_noise(t))[: self.vocab]
        return np.einsum("zix,xziy->ziy", self.denoiser(self.total_noise(t)), q[:, self.z])

    def sampler_law(self, rule, prompt, steps):
        """Equal steps of `rule(t, s)` from the stationary distribution; the last one denoises."""
        moves = [rule(left / steps, (left - 1) / steps) for left in range(steps, 1, -1)]
        last = self.padded(self.denoiser(self.total_noise(1 / steps)))
        return walk(stationary(self.rates), self.vocab, prompt, [*moves, last])

    def step_divergences(self, steps):
        """The expected KL divergence of each discrete reverse step 1 … N, as [step, x]."""
        levels = [0, *self.total_noise(np.arange(1, steps + 1) / steps)]
        terms = []
        for noise_s, noise_t in itertools.pairwise(levels):
            q = posterior(self.rates, noise_s, noise_t)[: self.vocab]
            step = np.einsum("zix,xziy->ziy", self.denoiser(noise_t), q[:, self.z])
            terms.append(self.expect(special.rel_entr(q[self.x[:, None], self.z[None]], step).sum(-1), noise_t))
        return np.array(terms)

    def discrete_law(self, steps):
        """The p(x) that D3PM's bound is for."""
        moves = [self.ancestral(left / steps, (left - 1) / steps) for left in range(steps, 1, -1)]
        start = base(self.rates, self.vocab, self.total_noise(1.0))
        return walk(start, self.vocab, [None] * self.length, [*moves, self.last_step(self.total_noise(1 / steps))])


@dataclass(frozen=True, eq=False)
class Truth(Model):
    """The exact reversal, for data drawn from `table`."""

    table: np.ndarray

    def score(self, noise):
        marginal = self.table.ravel() @ self.forward(noise)
        return divide(marginal[neighbours(self.states, self.length)], marginal[:, None, None])

    def denoiser(self, noise):
        joint = self.table.reshape(-1, 1) * self.forward(noise)
        return normalized(np.einsum("xz,xiy->ziy", joint, np.eye(self.vocab)[self.x]))


@dataclass(frozen=True, eq=False)
class Guess(Model):
    """A network with the rows weights[0] + α · weights[1], read as a correction to the answer for flat data."""

    weights: np.ndarray
    denoises: bool

    def rows(self, noise):
        return self.weights[0] + np.exp(-noise) * self.weights[1]

    def score(self, noise):
        P = kernel(self.rates, noise)[:, : self.vocab]
        if self.denoises:
            return divide(self.denoiser(noise), P[self.z]) @ P.T
        flat = P.mean(1)
        return np.where(self.here, 1, np.exp(self.rows(noise)) * flat / flat[self.z][..., None])

    def denoiser(self, noise):
        weights = np.exp(self.rows(noise)) if self.denoises else self.score(noise) @ kernel(self.rates, -noise).T
        return normalized((weights * kernel(self.rates, noise)[self.z])[..., : self.vocab])


def chain_paths(alphas, x, mask):
    """Every path z_0 = x, …, z_N of the masking chain as [path, step, position], and the probability of each."""
    steps = len(alphas) - 1
    hidden = np.array(list(itertools.product([False, True], repeat=steps * len(x)))).reshape(-1, steps, len(x))
    hidden = np.concatenate([np.zeros_like(hidden[:, :1]), hidden], 1)
    survive = (np.asarray(alphas[1:]) / alphas[:-1])[:, None]
    before, after = hidden[:, :-1], hidden[:, 1:]
    return np.where(hidden, mask, x), np.where(before, after, np.where(after, 1 - survive, survive)).prod((1, 2))


def chain_conditional(paths, chances, given, z, wanted, states):
    """The law of the whole sequence at step `wanted`, among the paths that are at `z` at step `given`."""
    shape = (states,) * len(z)
    index = np.ravel_multi_index(paths[:, wanted].T, shape)
    return normalized(np.bincount(index, chances * (paths[:, given] == z).all(-1), np.prod(shape)))


def chain_step(alphas, denoiser, z, t):
    """The masking chain's reverse step from t, for every z."""
    vocab = denoiser.shape[-1]
    reveal = (alphas[t - 1] - alphas[t]) / (1 - alphas[t])
    masked = np.concatenate([reveal * denoiser, np.full((*z.shape, 1), 1 - reveal)], -1)
    return np.where((z == vocab)[..., None], masked, np.eye(vocab + 1)[z])


def uniform_loss(log_score, x, z, noise):
    """Score entropy of one position under uniform noise, for a vocabulary too large for a matrix."""
    n = len(log_score)
    column = np.full(n, -np.expm1(-noise) / n)
    column[x] += np.exp(-noise)
    return np.delete(ell(np.exp(np.asarray(log_score, float)), column / column[z]), z).sum() / n


def absorb_loss(log_score, x, noise):
    """The same for a masked position."""
    ratio = np.zeros(len(log_score) - 1)
    ratio[x] = 1 / np.expm1(noise)
    return ell(np.exp(np.asarray(log_score[:-1], float)), ratio).sum()
