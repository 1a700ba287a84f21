"""Prompts: text with gaps. `{20}` is a gap of 20 tokens, and `{{` and `}}` are braces."""

import re
from typing import NamedTuple

import numpy as np

from jsedd.data.tokenizers import Tokenizer
from jsedd.errors import InputError

_MARKUP = re.compile(r"(\{\{|\}\}|\{[0-9]{1,15}\}|\{)")


class Prompt(NamedTuple):
    tokens: np.ndarray  # Zero in the gaps.
    free: np.ndarray


def split_prompt(text: str) -> list[str | int]:
    """The runs of text, and the sizes of the gaps.

    >>> split_prompt("The {20} of {{x}}.")
    ['The ', 20, ' of {x}.']
    """
    parts: list[str | int] = []
    for index, piece in enumerate(_MARKUP.split(text)):
        is_markup = index % 2
        if is_markup and piece == "{":
            raise InputError("the prompt has a { that opens no gap: write {20} for 20 tokens, or {{ for a brace")
        if is_markup and piece[1:-1]:
            parts.append(int(piece[1:-1]))
        elif literal := piece[0] if is_markup else piece:
            parts.append(f"{parts.pop()}{literal}" if parts and isinstance(parts[-1], str) else literal)
    return parts


def encode_prompt(text: str, tokenizer: Tokenizer, length: int | None, longest: int) -> Prompt:
    """Text without gaps is a prefix. With gaps, the sample is as long as the prompt unless `length` asks for more."""
    parts: list[np.ndarray | int] = []
    for part in split_prompt(text):
        added = " " if parts and tokenizer.adds_space() else ""
        parts.append(part if isinstance(part, int) else tokenizer.encode(part.removeprefix(added)))
    gaps = [isinstance(part, int) for part in parts]
    sizes = [part if isinstance(part, int) else len(part) for part in parts]
    size = sum(sizes)
    if size > longest:
        raise InputError(f"the prompt takes {size:,} tokens, and the model's length is {longest:,}: shorten it")
    if length is None:
        length = size if any(gaps) and size else longest
    if not max(size, 1) <= length <= longest:
        raise InputError(
            f"cannot sample a length of {length:,}: choose from {max(size, 1):,}, which the prompt takes, "
            f"to the model's {longest:,}"
        )
    free = np.repeat([*gaps, True], [*sizes, length - size])
    tokens = np.zeros(length, np.int32)
    tokens[~free] = [token for part in parts if not isinstance(part, int) for token in part]
    return Prompt(tokens, free)
