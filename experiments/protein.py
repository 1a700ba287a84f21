"""`tiny` on a FASTA file, with noise that swaps an amino acid for a similar one. It takes a motif as its prompt."""

import numpy as np
from jsedd.experiments import tiny
from ml_collections import ConfigDict

# Hydropathy (Kyte and Doolittle, 1982) and volume in cubic ångströms (Zamyatnin, 1972).
AMINO_ACIDS = {
    "A": (1.8, 88.6), "C": (2.5, 108.5), "D": (-3.5, 111.1), "E": (-3.5, 138.4), "F": (2.8, 189.9),
    "G": (-0.4, 60.1), "H": (-3.2, 153.2), "I": (4.5, 166.7), "K": (-3.9, 168.6), "L": (3.8, 166.7),
    "M": (1.9, 162.9), "N": (-3.5, 114.1), "P": (-1.6, 112.7), "Q": (-3.5, 143.8), "R": (-4.5, 173.4),
    "S": (-0.8, 89.0), "T": (-0.7, 116.1), "V": (4.2, 140.0), "W": (-0.9, 227.8), "Y": (-1.3, 193.6),
}  # fmt: skip


def substitution_rates() -> np.ndarray:
    """Rates that fall with the distance in those two properties, scaled to one jump a unit of noise on average."""
    properties = np.array(list(AMINO_ACIDS.values()))
    standard = properties / properties.std(0)
    jumps = np.exp(-np.linalg.norm(standard[:, None] - standard[None], axis=-1)) - np.eye(len(standard))
    jumps = (jumps / jumps.sum(0).mean()).round(6)
    return jumps - np.diag(jumps.sum(0))


def get_config() -> ConfigDict:
    config = tiny.get_config()
    config.diffusion.update(kernel="matrix", alphabet="".join(AMINO_ACIDS), rates=tuple(substitution_rates().tolist()))
    config.diffusion.update(schedule="geometric", sigma_min=1e-2, given_probability=0.5)
    config.train.steps = 1000
    return config
