"""Write text, continue a prefix, or fill in gaps."""

import argparse
import dataclasses
import sys

from jsedd import console
from jsedd.cli.options import add_distributed, add_draw, add_json, add_model, load_model, show

_PASSED_ON = ("num", "length", "steps", "sampler", "seed", "temperature", "top_k", "top_p", "gumbel32", "batch_size")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("--prompt", default="", help='a prefix, or text with gaps: "The {20} of {8}."')
    parser.add_argument("--length", type=int, help="in tokens (default: the model's, or that of a prompt with gaps)")
    parser.add_argument("--num", type=int, default=1, help="how many samples")
    parser.add_argument("--steps", type=int, help="default: one a token and at least 128, or a discrete model's own")
    parser.add_argument("--sampler", help="euler, tweedie, ancestral, first-hitting or confidence")
    add_draw(parser)
    parser.add_argument("--watch", action="store_true", help="show the text being unmasked, in a terminal")
    parser.add_argument("--fasta", action="store_true", help="print each sample as a FASTA record")
    add_json(parser)
    add_distributed(parser)


def run(options: argparse.Namespace) -> None:
    model = load_model(options)
    if options.watch and not sys.stderr.isatty():
        console.say("--watch needs a terminal, so only the result is shown")
    with console.Live() as live:
        watch = (lambda texts: live.draw("\n\n".join(texts))) if options.watch and sys.stderr.isatty() else None
        samples = model.sample(options.prompt, watch=watch, **{name: getattr(options, name) for name in _PASSED_ON})
    record = {"samples": [dataclasses.asdict(sample) for sample in samples], "network_calls": samples.network_calls}
    if options.fasta:
        texts = [_fasta(index, sample.text) for index, sample in enumerate(samples, 1)]
    else:
        headers = [f"--- sample {index + 1} ---\n" if len(samples) > 1 else "" for index in range(len(samples))]
        texts = [header + sample.text for header, sample in zip(headers, samples, strict=True)]
    show(options, record, "\n".join(texts))


def _fasta(index: int, text: str) -> str:
    """Where the model ends one sequence and starts the next, so does the record."""
    parts = text.split()
    names = [f"sample_{index}" + (f"_part_{part}" if len(parts) > 1 else "") for part in range(1, len(parts) + 1)]
    return "\n".join(f">{name}\n{part}" for name, part in zip(names, parts, strict=True))
