"""RoBERTa, made a diffusion model of your text. `finetune:MODEL` starts from another, such as a BERT."""

from ml_collections import ConfigDict

from jsedd.training.config import default_config


def get_config(model: str = "FacebookAI/roberta-base") -> ConfigDict:
    config = default_config()
    config.init_from = model
    config.data.update(length=128, random_crops=True)
    config.optimizer.update(learning_rate=1e-4, warmup_steps=10, b2=0.99, ema_decay=0.999)
    config.train.update(steps=1000, batch_size=32, log_every=10, eval_every=250, eval_tokens=100_000)
    config.train.update(checkpoint_every=250, keep=1)  # A checkpoint is four times the model's size.
    return config
