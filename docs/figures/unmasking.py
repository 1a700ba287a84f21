"""Draw unmasking.png: one real sample, as the sampler shows it along the way. `unmasking.py MODEL`"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import jsedd

PROMPT, ROWS = "Elizabeth {7}, but Mr. Darcy {6}.", 6


def main(name: str) -> None:
    frames = [PROMPT.replace(" {7}", "░" * 7).replace(" {6}", "░" * 6)]
    jsedd.load(name).sample(PROMPT, sampler="first-hitting", watch=frames.extend)
    figure = Figure(figsize=(10, 2.1))
    for row, calls in enumerate(np.linspace(0, len(frames) - 1, ROWS).round().astype(int)):
        y, text = 1 - (row + 0.7) / (ROWS + 0.4), frames[calls].replace("\n", "↵").replace("░", " ░░░")
        figure.text(0.07, y, f"call {calls}", color="grey", ha="right", va="center")
        figure.text(0.09, y, text, family="monospace", va="center", weight="bold" if row == ROWS - 1 else None)
    figure.savefig(Path(__file__).with_suffix(".png"), dpi=110, bbox_inches="tight")


if __name__ == "__main__":
    main(sys.argv[1])
