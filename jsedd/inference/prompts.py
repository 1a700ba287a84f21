"""Prompts: text with gaps. `{20}` is a gap of 20 tokens, and `{{` and `}}` are braces."""

import re
from typing import NamedTuple

import numpy as np

from jsedd.data.tokenizers import Tokenizer
from jsedd.errors import InputError
from jsedd.inference.blueprint import Blueprint

LONGEST_TEXT = 2**20
_MARKUP = re.compile(r"(\{\{|\}\}|\{[0-9]{1,15}\}|\{)")


class Prompt(NamedTuple):
    tokens: np.ndarray  # Zero in the gaps.
    free: np.ndarray
    opens: np.ndarray  # The free positions whose token must start with a space.

    def extended(self, length: int) -> "Prompt":
        """A copy that is at least that long, and free beyond its end."""
        more = (0, max(0, length - len(self.free)))
        return Prompt(
            np.pad(self.tokens, more), np.pad(self.free, more, constant_values=True), np.pad(self.opens, more)
        )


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


def encode_prompt(text: str, tokenizer: Tokenizer, length: int | None, blueprint: Blueprint) -> Prompt:
    """Text without gaps is a prefix. With gaps, the sample is as long as the prompt unless `length` asks for more."""
    # A model of pairs is given its prompt just as in training.
    pieces = [text] if blueprint.prompt_field else split_prompt(text)
    has_gaps = any(isinstance(piece, int) for piece in pieces)
    # Where words carry their spaces, "The {2}" must not become "The", " ": the gap's first token brings the space.
    moves_spaces = blueprint.diffusion.process.masks and not blueprint.prompt_field
    parts: list[np.ndarray | int] = []
    size, openings = 0, []
    for piece, following in zip(pieces, [*pieces[1:], not has_gaps], strict=False):
        if isinstance(piece, int):
            parts.append(piece)
            size += piece
            continue
        opens = moves_spaces and following and piece.endswith(" ") and tokenizer.word_openers is not None
        piece = piece.removesuffix(" " if opens else "")
        parts.append(ids := tokenizer.encode(piece.removeprefix(" " if parts and tokenizer.adds_space() else "")))
        size += len(ids)
        openings += [size] if opens else []

    if length is None and not has_gaps and size > blueprint.length:
        raise InputError(
            f"the prompt takes {size:,} tokens, and the model's length is {blueprint.length:,}: "
            "shorten it, or give a greater --length"
        )
    length = length or (size if has_gaps and size else blueprint.length)
    if not size <= length <= LONGEST_TEXT:
        raise InputError(
            f"cannot sample {length:,} tokens from a prompt that takes {size:,}: "
            f"the length must be at least the prompt's, and at most {LONGEST_TEXT:,}"
        )
    sizes = [part if isinstance(part, int) else len(part) for part in parts]
    free = np.repeat([*(isinstance(part, int) for part in parts), True], [*sizes, length - size])
    tokens = np.zeros(length, np.int32)
    tokens[~free] = [token for part in parts if not isinstance(part, int) for token in part]
    return Prompt(tokens, free, np.isin(np.arange(length), openings))
