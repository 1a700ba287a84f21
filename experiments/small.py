"""The paper's small absorbing model, 170M parameters. The paper trains it on OpenWebText: name that with --data."""

from ml_collections import ConfigDict

from jsedd.training.config import default_config


def get_config() -> ConfigDict:
    config = default_config()  # The defaults are the published settings.
    config.data.vocab_size = 50_257
    config.mesh.update(data=1, fsdp=-1)
    return config
