"""Write text, continue a prefix, or fill in gaps."""

import argparse
import dataclasses
import json
import sys
from typing import TYPE_CHECKING

from jsedd import console
from jsedd.cli.options import add_distributed, add_draw, add_json, add_model, add_reading, load_model, read_manner, show
from jsedd.errors import InputError

if TYPE_CHECKING:
    from jsedd.inference.writing import Manner


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("--prompt", default="", help='a prefix, or text with gaps: "The {20} of {8}."')
    parser.add_argument("--prompts", metavar="SOURCE", help="one a line or a row; the answers stream out as JSONL")
    add_reading(parser)
    parser.add_argument("--length", type=int, help="in tokens (default: the model's, or that of a prompt with gaps)")
    parser.add_argument("--overlap", type=int, help="what a window keeps of the last (default: half the length)")
    parser.add_argument("--stop", action="store_true", help="end each sample at its first end-of-text")
    parser.add_argument("--num", type=int, default=1, help="how many samples, for each prompt")
    parser.add_argument("--steps", type=int, help="default: one a token and at least 128, or a discrete model's own")
    parser.add_argument("--sampler", help="euler, tweedie, ancestral, first-hitting or confidence")
    add_draw(parser)
    parser.add_argument("--watch", action="store_true", help="show the text being unmasked, in a terminal")
    parser.add_argument("--fasta", action="store_true", help="print each sample as a FASTA record")
    add_json(parser)
    add_distributed(parser)


def run(options: argparse.Namespace) -> None:
    from jsedd.inference.prompts import encode_prompt
    from jsedd.inference.writing import write

    manner = read_manner(options, **{name: getattr(options, name) for name in ("sampler", "steps", "stop", "overlap")})
    if options.prompts is not None:
        return _answer(options, manner)
    model = load_model(options)
    if options.watch and not sys.stderr.isatty():
        console.say("--watch needs a terminal, so only the result is shown")
    prompt = encode_prompt(options.prompt, model.tokenizer, options.length, model.blueprint)
    with console.Live() as live:
        watch = (lambda texts: live.draw("\n\n".join(texts))) if options.watch and sys.stderr.isatty() else None
        samples = write(model, [prompt] * options.num, manner, watch)
    record = {"samples": [dataclasses.asdict(sample) for sample in samples], "network_calls": samples.network_calls}
    if options.fasta:
        texts = [_fasta(index, sample.text) for index, sample in enumerate(samples, 1)]
    else:
        headers = [f"--- sample {index + 1} ---\n" if len(samples) > 1 else "" for index in range(len(samples))]
        texts = [header + sample.text for header, sample in zip(headers, samples, strict=True)]
    show(options, record, "\n".join(texts))


def _answer(options: argparse.Namespace, manner: "Manner") -> None:
    from jsedd.data.sources import Source
    from jsedd.inference.prompt_files import answer

    if clashes := [name for name in ("prompt", "watch", "fasta", "json") if getattr(options, name)]:
        raise InputError(f"--prompts prints JSONL, a line a sample: leave out --{clashes[0]}")
    source = Source(options.prompts, options.field or "", options.encoding or "")
    if not options.prompts or source.holds_ids():
        raise InputError(f"--prompts {options.prompts!r} names no text: give a text, JSONL or CSV file")
    for record in answer(load_model(options), source, manner, options.num, options.length):
        console.result(json.dumps(record))


def _fasta(index: int, text: str) -> str:
    """Where the model ends one sequence and starts the next, so does the record."""
    parts = text.split()
    names = [f"sample_{index}" + (f"_part_{part}" if len(parts) > 1 else "") for part in range(1, len(parts) + 1)]
    return "\n".join(f">{name}\n{part}" for name, part in zip(names, parts, strict=True))
