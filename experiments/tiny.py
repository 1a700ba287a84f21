"""A character model that two CPU cores train in a few minutes. `jsedd train` runs it by default."""

from ml_collections import ConfigDict

from jsedd.training.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.update(tokenizer="char", length=64, random_crops=True)
    config.diffusion.schedule = "log-linear"  # For uniform noise too: geometric noise spends most draws near its ends.
    config.model.update(width=96, blocks=3, heads=3, output="denoiser", time_input=False, time_width=32, dropout=0.0)
    config.model.update(qk_norm=True, convolution=7, unit_embeddings=True)
    config.optimizer.update(name="muon", learning_rate=8e-3, muon_ratio=2.0, warmup_steps=20, b2=0.99)
    # The EMA does the work of a decay, so a longer run begins with the very steps of a shorter one.
    config.optimizer.update(ema_decay=0.999, focus=0.9)
    config.train.update(steps=2000, batch_size=32, eval_every=2000, eval_tokens=350_000, checkpoint_every=250)
    config.runtime.scan = False
    return config
