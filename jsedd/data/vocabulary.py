"""The tokenizer that `data.tokenizer` names, learned from the text if it is one of those."""

import hashlib
from dataclasses import replace

from jsedd.data import prepared, tfds
from jsedd.data.arrays import read_ids
from jsedd.data.base_tokenizer import RECORD
from jsedd.data.jobs import alone_in
from jsedd.data.sources import Source
from jsedd.data.subwords import train_sentencepiece
from jsedd.data.tokenizers import LEARNED, CharTokenizer, IdTokenizer, Tokenizer, load_tokenizer, named_tokenizer
from jsedd.errors import InputError

LARGEST_VOCABULARY = 2**24
SENTENCEPIECE_SIZE = 4096


def check_size(vocab_size: int) -> None:
    if not 0 <= vocab_size <= LARGEST_VOCABULARY:
        raise InputError(f"data.vocab_size is {vocab_size}: use 0 for the default, or up to {LARGEST_VOCABULARY:,}")


def make_tokenizer(name: str, sources: list[Source], vocab_size: int) -> Tokenizer:
    """`sources` starts with the one for training."""
    if name not in LEARNED:
        return named_tokenizer(name)
    if sources[0].holds_ids():
        return IdTokenizer(vocab_size or 1 + max(_largest_id(source) for source in sources if source.holds_ids()))
    if name == "sentencepiece":
        sources, vocab_size = sources[:1], vocab_size or SENTENCEPIECE_SIZE
    else:
        # With the characters of all its splits, a data set has one alphabet, whichever of them a run uses.
        sources, vocab_size = list(dict.fromkeys(each for source in sources for each in _all_splits(source))), 0
    if not sources[0].is_tfds():
        return _learn(name, sources, vocab_size)
    key = repr([vocab_size, *((source.digest(), source.field, source.protocol) for source in sources)])
    folder = prepared.root() / f"{name}-{hashlib.sha256(key.encode()).hexdigest()[:16]}"
    if not (folder / RECORD).exists():
        tokenizer = _learn(name, sources, vocab_size)
        with alone_in(folder):
            tokenizer.save(folder)
    return load_tokenizer(folder)


def _all_splits(source: Source) -> list[Source]:
    return [replace(source, spec=spec) for spec in tfds.split_specs(source.spec)] if source.is_tfds() else [source]


def _learn(name: str, sources: list[Source], vocab_size: int) -> Tokenizer:
    if name == "sentencepiece":
        return train_sentencepiece((piece.text for piece in sources[0].pieces("learning subwords")), vocab_size)
    characters, separated = set[str](), False
    for source in sources:
        for index, piece in enumerate([] if source.holds_ids() else source.pieces("listing characters")):
            characters.update(piece.text)
            separated |= piece.first and index > 0
    return CharTokenizer("".join(characters), separated)


def _largest_id(source: Source) -> int:
    return max(int(slab.max()) for slab in read_ids(source.files(), LARGEST_VOCABULARY, "number the tokens from 0"))
