"""The recipe that learns soonest: `fast` has 1M parameters, and `fast:small` to `fast:xxl` have those sizes.

It was chosen at 1M parameters. At the other sizes its rates follow the usual scaling with width, and are not tuned.
"""

from jsedd.experiments import medium, small, tiny, xl, xxl
from ml_collections import ConfigDict

from jsedd.errors import choose

_WIDTH, _ADAM_RATE, _MUON_RATE = 128, 8e-3, 16e-3


def get_config(size: str = "") -> ConfigDict:
    sizes = {"small": small, "medium": medium, "xl": xl, "xxl": xxl}
    config = choose(sizes, size, "size").get_config() if size else tiny.get_config()
    if not size:
        config.model.update(width=_WIDTH, blocks=5, heads=4)
        config.runtime.scan = True
    config.model.update(output="denoiser", time_input=False, dropout=0.0)
    config.model.update(qk_norm=True, convolution=7, unit_embeddings=True)
    # Adam's best rate falls as one over the width. Muon's updates have the same size at any width.
    rate = _ADAM_RATE * _WIDTH / config.model.width
    config.optimizer.update(name="muon", learning_rate=rate, muon_ratio=_MUON_RATE / rate, b2=0.99, focus=0.9)
    if size:  # Over a long run, Muon's weights would otherwise grow without limit.
        config.optimizer.update(muon_ratio=config.optimizer.muon_ratio / 4, weight_decay=0.1, decay_fraction=0.2)
    return config
