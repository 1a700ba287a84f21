"""The corpus that needs no download: the prose of the Python reference, which CPython ships for `help()`."""

import functools
import re

from jsedd.errors import InputError

_TYPOGRAPHY = str.maketrans({"‘": "'", "’": "'", "“": '"', "”": '"', "–": "-", "—": "-", "…": "...", "*": None})
_RULE = re.compile(r"^\s*[-=*~^+|\"]{3,}\s*$", re.MULTILINE)
_CODE_OR_TABLE = re.compile(r">>>|::=|\||[-=]{4}| = |#")


@functools.cache
def embedded_text() -> str:
    """A paragraph a line. Topics overlap, so repeats are dropped: they would leak into the held-out part."""
    try:
        from pydoc_data.topics import topics
    except ImportError:
        raise InputError("this Python lacks pydoc_data, the embedded corpus: name your own text with --data") from None
    blocks = (block for _, topic in sorted(topics.items()) for block in re.split(r"\n\s*\n", _RULE.sub("", topic)))
    paragraphs = (" ".join(block.translate(_TYPOGRAPHY).split()) for block in blocks)
    return "".join(f"{paragraph}\n" for paragraph in dict.fromkeys(paragraphs) if _is_prose(paragraph))


def _is_prose(paragraph: str) -> bool:
    letters = sum(character.isalpha() or character == " " for character in paragraph)
    is_sentence = paragraph.endswith((".", ":", ".)")) and paragraph.count(" ") >= 4
    return (
        is_sentence and paragraph.isascii() and letters > 0.85 * len(paragraph) and not _CODE_OR_TABLE.search(paragraph)
    )
