"""GPT-2 of any size, in the layout of `transformers`, as an autoregressive model."""

from typing import Any

import numpy as np

from jsedd.errors import InputError
from jsedd.formats.tensors import Tensors, checked

# Its linear weights are (in, out), as ours are. Several of ours are joined along the last axis.
_BLOCK = {
    "ln_1.weight": "attention_norm/weight",
    "ln_1.bias": "attention_norm/bias",
    "attn.c_attn.weight": "query/kernel key/kernel value/kernel",
    "attn.c_attn.bias": "query/bias key/bias value/bias",
    "attn.c_proj.weight": "combine/kernel",
    "attn.c_proj.bias": "combine/bias",
    "ln_2.weight": "mlp_norm/weight",
    "ln_2.bias": "mlp_norm/bias",
    "mlp.c_fc.weight": "expand/kernel",
    "mlp.c_fc.bias": "expand/bias",
    "mlp.c_proj.weight": "contract/kernel",
    "mlp.c_proj.bias": "contract/bias",
}
_OUTSIDE = {"wpe.weight": "positions", "ln_f.weight": "final_norm/weight", "ln_f.bias": "final_norm/bias"}
_ONLY = {
    "activation_function": "gelu_new",
    "layer_norm_epsilon": 1e-5,
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "tie_word_embeddings": True,
}


def describe(config: dict[str, Any], tokens: dict[str, int]) -> dict[str, Any]:
    for key, value in _ONLY.items():
        if config.get(key, value) != value:
            raise InputError(f"its {key} is {config[key]!r}, and jsedd has GPT-2 with {value!r} only")
    sizes = {"width": config["n_embd"], "blocks": config["n_layer"], "heads": config["n_head"], "time_width": 0}
    return {
        "vocab_size": config["vocab_size"],
        "length": config["n_positions"],
        "architecture": {**sizes, "causal": True, "positions": config["n_positions"], "rotary": False, "biases": True},
        "objective": "autoregressive",
        "knows_start": False,
    }


def to_ours(
    tensors: Tensors, config: dict[str, Any], tokens: dict[str, int], shapes: dict[str, Any], origin: object
) -> Tensors:
    # The causal mask and the tied output layer are stored by some versions, and say nothing new.
    tensors = {
        name.removeprefix("transformer."): tensor
        for name, tensor in tensors.items()
        if not name.endswith((".attn.bias", ".attn.masked_bias", "lm_head.weight"))
    }
    blocks = range(config["n_layer"])
    wanted = {"wte.weight": (config["vocab_size"], config["n_embd"])}
    wanted |= {theirs: shapes[ours].shape for theirs, ours in _OUTSIDE.items()}
    for theirs, ours in _BLOCK.items():
        _, *rows, columns = shapes[f"blocks/{ours.split()[0]}"].shape
        wanted |= {f"h.{index}.{theirs}": (*rows, columns * len(ours.split())) for index in blocks}
    tensors = checked(tensors, wanted, origin)

    weights = {ours: tensors[theirs] for theirs, ours in _OUTSIDE.items()}
    for theirs, ours in _BLOCK.items():
        parts = np.split(np.stack([tensors[f"h.{index}.{theirs}"] for index in blocks]), len(ours.split()), -1)
        weights |= {f"blocks/{name}": part for name, part in zip(ours.split(), parts, strict=True)}
    # The extra state comes before a sequence. For GPT-2, that is an end-of-text.
    words = tensors["wte.weight"]
    table = np.concatenate([words, words[None, min(config.get("eos_token_id") or len(words), len(words) - 1)]])
    return weights | {"tokens/embedding": table, "output/kernel": table.T, "output/bias": np.zeros(len(table), "f")}
