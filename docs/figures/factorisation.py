"""Draw factorisation.png: how far each sampler's exact law is from the data, given the true scores."""

from pathlib import Path

import jax
import numpy as np
from matplotlib.figure import Figure

from jsedd.diffusion import Absorb, Diffusion, Process, Uniform, exact, make_sampler

# Three bits that are all equal, but for a share of 4% that is spread evenly.
TABLE = np.full((2, 2, 2), 0.04 / 8)
TABLE[0, 0, 0] = TABLE[1, 1, 1] = 0.48 + 0.04 / 8
STEPS = [1, 2, 4, 8, 16, 32, 64, 128, 256, 512]


def error(process: Process, name: str, steps: int) -> float:
    sampler = make_sampler(name, Diffusion(process, process.default_schedule))
    law = jax.jit(lambda: exact.sampler_law(sampler, exact.true_scores(process, TABLE), [None] * 3, steps))()
    return exact.total_variation(law, TABLE)


def main() -> None:
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    for label, process, name, style in [
        ("absorb, Euler or Tweedie", Absorb(2), "tweedie", "o-"),
        ("uniform, Tweedie", Uniform(2), "tweedie", "s-"),
        ("uniform, Euler", Uniform(2), "euler", "^--"),
    ]:
        axes.loglog(STEPS, [error(process, name, steps) for steps in STEPS], style, markersize=4, label=label)
    axes.set(xlabel="steps", ylabel="total variation from the data")
    axes.set_xticks(STEPS, [str(steps) for steps in STEPS])
    axes.set_xticks([], minor=True)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(Path(__file__).with_suffix(".png"), dpi=100)
    print(f"first hitting: {error(Absorb(2), 'first-hitting', 1):.1e}")


if __name__ == "__main__":
    jax.config.update("jax_platforms", "cpu")
    with jax.enable_x64():
        main()
