"""A document as a list of parts, written as HTML or Markdown. Parts hold plain text, which is escaped only here."""

import base64
import re
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import TypeAlias


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]


@dataclass(frozen=True)
class Plot:
    file: str
    description: str
    png: bytes


@dataclass(frozen=True)
class Samples:
    title: str
    texts: list[str]


Part: TypeAlias = str | Heading | Table | Plot | Samples

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #222; max-width: 72rem; margin: 2rem auto; padding: 0 1rem }
div { overflow-x: auto }
table { border-collapse: collapse; margin: 1rem 0; font-variant-numeric: tabular-nums }
th, td { border-bottom: 1px solid #ddd; padding: .3rem .7rem; text-align: left }
th { border-bottom-color: #222; vertical-align: bottom }
img { display: block; max-width: 100%; max-height: 30rem; margin: 1rem 0 }
pre { background: #f5f5f5; padding: .6rem; white-space: pre-wrap; overflow-wrap: anywhere }
</style>
"""


def to_html(title: str, parts: Sequence[Part]) -> str:
    return _HEAD + "\n".join([_tag("title", title), _tag("h1", title), *map(_html, parts), "</html>\n"])


def to_markdown(title: str, parts: Sequence[Part]) -> str:
    return "\n\n".join([f"# {_quoted(title)}", *map(_markdown, parts)]) + "\n"


def _tag(name: str, *texts: str) -> str:
    return "".join(f"<{name}>{escape(text)}</{name}>" for text in texts)


def _html(part: Part) -> str:
    match part:
        case Heading(text):
            return _tag("h2", text)
        case Table(header, rows):
            lines = [_tag("th", *header), *(_tag("td", *row) for row in rows)]
            return "<div><table>\n" + "".join(f"<tr>{line}</tr>\n" for line in lines) + "</table></div>"
        case Plot(_, description, png):
            return f'<img alt="{escape(description)}" src="data:image/png;base64,{base64.b64encode(png).decode()}">'
        case Samples(title, texts):
            return _tag("h3", title) + _tag("pre", *texts)
    return _tag("p", part)


def _quoted(text: str) -> str:
    r"""
    >>> print(_quoted("<b>a|b</b>\n*c* learning_rate"))
    \<b\>a\|b\</b\> \*c\* learning_rate
    """
    return re.sub(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def _markdown(part: Part) -> str:
    match part:
        case Heading(text):
            return f"## {_quoted(text)}"
        case Table(header, rows):
            lines = [f"| {' | '.join(map(_quoted, row))} |" for row in (header, *rows)]
            return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])
        case Plot(file, description, _):
            return f"![{_quoted(description)}]({file})"
        case Samples(title, texts):
            fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", " ".join(texts)))])
            return "\n\n".join([f"### {_quoted(title)}", *(f"{fence}\n{text}\n{fence}" for text in texts)])
    return _quoted(part)
