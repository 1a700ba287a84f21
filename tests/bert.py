"""A BERT and a RoBERTa small enough for any test, and their formulas in float64."""

import json

import numpy as np
import safetensors.numpy
from scipy.special import erf, softmax

SPECIALS = {"bert": ["[CLS]", "[PAD]", "[SEP]", "[MASK]"], "roberta": ["<s>", "<pad>", "</s>", "<mask>"]}
BEGIN, PADDING, END, MASK = range(4)
WORDS = ["a", "b", " a", " b", " "]
VOCAB = 9
HEADS = {
    "bert": ("cls.predictions.transform.dense", "cls.predictions.transform.LayerNorm", "cls.predictions.bias"),
    "roberta": ("lm_head.dense", "lm_head.layer_norm", "lm_head.bias"),
}


def write_bert(folder, kind):
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    tables = {"vocab_size": VOCAB, "max_position_embeddings": 14 if kind == "bert" else 16, "type_vocab_size": 2}
    config = {"model_type": kind, **sizes, **tables, "layer_norm_eps": 1e-2, "pad_token_id": PADDING}
    block = {f"attention.{name}": (16, 16) for name in ("self.query", "self.key", "self.value", "output.dense")}
    block |= {"intermediate.dense": (64, 16), "output.dense": (16, 64)}
    block |= {"attention.output.LayerNorm": (16,), "output.LayerNorm": (16,)}
    layers = {f"{kind}.encoder.layer.{i}.{name}": shape for i in range(2) for name, shape in block.items()}
    dense, norm, bias = HEADS[kind]
    layers |= {f"{kind}.embeddings.LayerNorm": (16,), f"{kind}.pooler.dense": (16, 16), dense: (16, 16), norm: (16,)}
    shapes = {bias: (VOCAB,)}
    for name, rows in zip(("word", "position", "token_type"), tables.values(), strict=True):
        shapes[f"{kind}.embeddings.{name}_embeddings.weight"] = (rows, 16)
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    random = np.random.default_rng(0)
    tensors = {name: random.normal("orm.weight" in name, 0.3, shape) for name, shape in shapes.items()}
    folder.mkdir(exist_ok=True)
    safetensors.numpy.save_file({name: np.float32(t) for name, t in tensors.items()}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    vocab = {word: index for index, word in enumerate([*SPECIALS[kind], *WORDS])}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": vocab[name], "content": name, "special": True, **flags} for name in SPECIALS[kind]],
        "decoder": {"type": "Fuse"},
        "model": {"type": "BPE", "vocab": vocab, "merges": [[" ", "a"], [" ", "b"]]},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return folder


def plain_bert(folder, kind, ids):
    """The logits at each of `ids`, between a begin and an end token."""
    stored = safetensors.numpy.load_file(folder / "model.safetensors")
    w = {name.removeprefix(f"{kind}."): np.float64(tensor) for name, tensor in stored.items()}

    def norm(x, name):
        unit = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-2)
        return unit * w[f"{name}.weight"] + w[f"{name}.bias"]

    def linear(x, name):
        return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]

    def gelu(x):
        return x / 2 * (1 + erf(x / 2**0.5))

    words, places, types = (w[f"embeddings.{name}_embeddings.weight"] for name in ("word", "position", "token_type"))
    x = words[[BEGIN, *ids, END]] + places[2 * (kind == "roberta") :][: len(ids) + 2] + types[0]
    x = norm(x, "embeddings.LayerNorm")
    for at in ("encoder.layer.0", "encoder.layer.1"):
        q, k, v = (linear(x, f"{at}.attention.self.{name}").reshape(-1, 2, 8) for name in ("query", "key", "value"))
        mixed = np.einsum("hqk,khd->qhd", softmax(np.einsum("qhd,khd->hqk", q, k) / 8**0.5, -1), v).reshape(-1, 16)
        x = norm(x + linear(mixed, f"{at}.attention.output.dense"), f"{at}.attention.output.LayerNorm")
        hidden = gelu(linear(x, f"{at}.intermediate.dense"))
        x = norm(x + linear(hidden, f"{at}.output.dense"), f"{at}.output.LayerNorm")
    dense, last_norm, bias = HEADS[kind]
    return (norm(gelu(linear(x, dense)), last_norm) @ words.T + w[bias])[1:-1]
