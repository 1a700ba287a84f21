"""A GPT-2 small enough for any test, and GPT-2 by its formulas in float64."""

import json

import numpy as np
import safetensors.numpy
from scipy.special import log_softmax, softmax

CONFIG = {"model_type": "gpt2", "n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": 12, "vocab_size": 6}
END = 5


def write_gpt2(folder):
    layers = {"attn.c_attn": (16, 48), "attn.c_proj": (16, 16), "mlp.c_fc": (16, 64), "mlp.c_proj": (64, 16)}
    layers = {
        f"h.{i}.{name}": shape for i in range(2) for name, shape in {**layers, "ln_1": (16,), "ln_2": (16,)}.items()
    }
    shapes = {"wte.weight": (6, 16), "wpe.weight": (12, 16), "h.0.attn.bias": (1, 1, 12, 12)}
    for name, shape in {**layers, "ln_f": (16,)}.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    random = np.random.default_rng(0)
    tensors = {name: np.float32(random.normal(0, 0.4, shape)) for name, shape in shapes.items()}
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({**CONFIG, "eos_token_id": END}))
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": END, "content": "<|endoftext|>", "special": True, **flags}],
        "decoder": {"type": "Fuse"},
        "model": {"type": "BPE", "vocab": {letter: i for i, letter in enumerate("abcde")}, "merges": []},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return folder


def plain_gpt2(folder, ids):
    """The log-probabilities of the token after each of `ids`, and the features there."""
    w = {name: np.float64(t) for name, t in safetensors.numpy.load_file(folder / "model.safetensors").items()}

    def norm(x, name):
        unit = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return unit * w[f"{name}.weight"] + w[f"{name}.bias"]

    def linear(x, name):
        return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

    x = w["wte.weight"][list(ids)] + w["wpe.weight"][: len(ids)]
    for block in ("h.0", "h.1"):
        q, k, v = linear(norm(x, f"{block}.ln_1"), f"{block}.attn.c_attn").reshape(-1, 3, 2, 8).transpose(1, 2, 0, 3)
        attention = softmax(np.where(np.tri(len(ids)), q @ k.mT / 8**0.5, -np.inf), -1)
        x = x + linear((attention @ v).transpose(1, 0, 2).reshape(-1, 16), f"{block}.attn.c_proj")
        h = linear(norm(x, f"{block}.ln_2"), f"{block}.mlp.c_fc")
        x = x + linear(h / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (h + 0.044715 * h**3))), f"{block}.mlp.c_proj")
    features = norm(x, "ln_f")
    return log_softmax(features @ w["wte.weight"].T, -1), features


def surprises(folder, ids):
    """−log p of each token but the first."""
    return -plain_gpt2(folder, ids[:-1])[0][np.arange(len(ids) - 1), list(ids[1:])]
