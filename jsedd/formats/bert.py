"""BERT and RoBERTa, in the layout of `transformers`. A masked language model is an absorbing denoiser without time."""

import re
from typing import Any, NamedTuple

import numpy as np

from jsedd.diffusion.numerics import NEVER
from jsedd.errors import InputError
from jsedd.formats.tensors import Tensors, checked

# Each has a weight and a bias.
_BLOCK = {
    "attention.self.query": "query",
    "attention.self.key": "key",
    "attention.self.value": "value",
    "attention.output.dense": "combine",
    "attention.output.LayerNorm": "attention_norm",
    "intermediate.dense": "expand",
    "output.dense": "contract",
    "output.LayerNorm": "mlp_norm",
}
_OUTSIDE = {"embeddings.LayerNorm": "first_norm", "head.dense": "transform", "head.LayerNorm": "final_norm"}
# The two families, and older releases, name the same tensors differently.
_SPELLINGS = {
    r"^(ro)?berta?\.": "",
    r"^(cls\.predictions(\.transform)?|lm_head)\.": "head.",
    r"layer_norm": "LayerNorm",
    r"gamma$": "weight",
    r"beta$": "bias",
}
_UNUSED = re.compile(r"pooler|seq_relationship|position_ids|token_type_ids|head\.decoder")


class Specials(NamedTuple):
    begin: int
    end: int
    mask: int
    padding: int


def specials(tokens: dict[str, int]) -> Specials:
    for names in (("[CLS]", "[SEP]", "[MASK]", "[PAD]"), ("<s>", "</s>", "<mask>", "<pad>")):
        if all(name in tokens for name in names):
            return Specials(*(tokens[name] for name in names))
    raise InputError("it needs its tokenizer.json beside it, with begin, end, mask and padding tokens")


def end_of_text(tokens: dict[str, int]) -> int:
    """Its own end token is never scored or sampled, so padding stands between documents."""
    return specials(tokens).padding


def _first_position(config: dict[str, Any]) -> int:
    return config["pad_token_id"] + 1 if config["model_type"] == "roberta" else 0


def describe(config: dict[str, Any], tokens: dict[str, int]) -> dict[str, Any]:
    only = {"hidden_act": "gelu", "position_embedding_type": "absolute", "is_decoder": False}
    for key, value in {**only, "tie_word_embeddings": True, "intermediate_size": 4 * config["hidden_size"]}.items():
        if config.get(key, value) != value:
            raise InputError(f"its {key} is {config[key]!r}, and jsedd has BERT with {value!r} only")
    positions, special = config["max_position_embeddings"] - _first_position(config), specials(tokens)
    architecture = {
        "width": config["hidden_size"],
        "blocks": config["num_hidden_layers"],
        "heads": config["num_attention_heads"],
        "time_width": 0,
        "positions": positions,
        "rotary": False,
        "biases": True,
        "bert": True,
        "ends": (special.begin, special.end),
        "norm_epsilon": float(config["layer_norm_eps"]),
    }
    return {"vocab_size": config["vocab_size"], "length": positions - 2, "architecture": architecture}


def to_ours(
    tensors: Tensors, config: dict[str, Any], tokens: dict[str, int], shapes: dict[str, Any], origin: object
) -> Tensors:
    for pattern, spelling in _SPELLINGS.items():
        tensors = {re.sub(pattern, spelling, name): tensor for name, tensor in tensors.items()}
    vocab_size, width, blocks = config["vocab_size"], config["hidden_size"], range(config["num_hidden_layers"])
    layers = {ours: [theirs] for theirs, ours in _OUTSIDE.items()}
    layers |= {f"blocks/{ours}": [f"encoder.layer.{i}.{theirs}" for i in blocks] for theirs, ours in _BLOCK.items()}
    sources = {
        name: [f"{layer}.{'bias' if name.endswith('bias') else 'weight'}" for layer in layers[home]]
        for name in shapes
        if (home := name.rpartition("/")[0]) in layers
    }
    # PyTorch's linear weights are (out, in).
    wanted = {theirs: shapes[name].shape["blocks/" in name :][::-1] for name in sources for theirs in sources[name]}
    tables = {
        "word": vocab_size,
        "position": config["max_position_embeddings"],
        "token_type": config["type_vocab_size"],
    }
    wanted |= {f"embeddings.{name}_embeddings.weight": (rows, width) for name, rows in tables.items()}
    used = {name: tensor for name, tensor in tensors.items() if not _UNUSED.search(name)}
    tensors = checked(used, {**wanted, "head.bias": (vocab_size,)}, origin)

    weights = {
        name: np.stack([tensors[each].T for each in theirs]).reshape(shapes[name].shape)
        for name, theirs in sources.items()
    }
    words, positions, types = (tensors[f"embeddings.{name}_embeddings.weight"] for name in tables)
    special = specials(tokens)
    table, bias = np.concatenate([words, words[None, special.mask]]), np.pad(tensors["head.bias"], (0, 1))
    bias[[special.begin, special.end, special.mask, -1]] = NEVER
    positions = positions[_first_position(config) :] + types[0]
    return weights | {"tokens/embedding": table, "positions": positions, "output/kernel": table.T, "output/bias": bias}
