"""Measure samples: generative perplexity with token entropy, and MAUVE against real text."""

import argparse
from typing import Any

from jsedd import console
from jsedd.cli.options import add_distributed, add_draw, add_json, add_model, add_reading, load_model, read_manner, show
from jsedd.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser, optional=True)
    parser.add_argument("--samples", metavar="SOURCE", help="in place of MODEL: texts made elsewhere, one a document")
    parser.add_argument("--judge", default="openai-community/gpt2-large", help="an autoregressive MODEL (%(default)s)")
    parser.add_argument("--against", metavar="SOURCE", help="real text, for MAUVE and for the prompts of a task")
    add_reading(parser)
    parser.add_argument("--task", choices=("unconditional", "prefix", "infill"), default="unconditional")
    parser.add_argument("--num", type=int, default=1000, help="samples for each sampler and number of steps")
    parser.add_argument("--length", type=int, help="in tokens (default: the model's, or 100 for prefix and infill)")
    parser.add_argument("--steps", type=_counts, default=[], metavar="N,N,...")
    parser.add_argument("--sampler", type=lambda names: names.split(","), default=[], metavar="NAME,NAME,...")
    add_draw(parser)
    add_json(parser)
    add_distributed(parser)


def _counts(text: str) -> list[int]:
    if not all(word.strip().isdecimal() and 0 < int(word) < 2**31 for word in text.split(",")):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of positive integers, such as 32,64")
    return [int(word) for word in text.split(",")]


def run(options: argparse.Namespace) -> None:
    if bool(options.model) == bool(options.samples):
        raise InputError("there must be one thing to judge: give either a MODEL or --samples")
    if options.samples and (options.task != "unconditional" or options.steps or options.sampler):
        raise InputError("--samples are written already: leave out --task, --steps and --sampler")
    if options.task != "unconditional" and not options.against:
        raise InputError(f"--task {options.task} takes its prompts from real text: name that with --against")
    from jsedd.data.sources import Source
    from jsedd.studies import quality

    manner = read_manner(options)
    given, real = (
        Source(spec, options.field or "", options.encoding or "") if spec else None
        for spec in (options.samples, options.against)
    )
    for source in filter(None, (given, real)):
        source.holds_ids()  # A wrong path is reported before a large judge is fetched.
    if given:
        results = [quality.judge_file(given, quality.load_judge(options.judge), real, options.length, options.seed)]
    else:
        model, results = load_model(options), []
        ways = quality.trials(model, manner, options.sampler, options.steps)
        settings = {name: getattr(options, name) for name in ("task", "num", "length")}
        for result in quality.judge_model(model, quality.load_judge(options.judge), ways, real, **settings):
            results.append(result)
            if len(results) < len(ways):
                console.say(f"{len(results)} of {len(ways)}: {_line(result)}")
    heading = f"judged by {options.judge}; these measure samples, and are no bound on any likelihood"
    record = {"judge": options.judge, "task": options.task, "results": results}
    show(options, record, "\n".join([heading, *map(_line, results)]))


def _line(result: dict[str, Any]) -> str:
    way = [result["sampler"], result["steps"] and f"{result['steps']:,} steps", f"{result['samples']:,} samples"]
    error = "" if result["generative_perplexity_stderr"] is None else f" ± {result['generative_perplexity_stderr']:.1f}"
    line = (
        f"{', '.join(filter(None, way))}: generative perplexity {result['generative_perplexity']:,.1f}{error}, "
        f"token entropy {result['token_entropy']:.2f} nats"
    )
    if result["mauve"] is not None:
        line += ", MAUVE {:.3f} ({:.3f} to {:.3f})".format(result["mauve"], *result["mauve_interval"])
    return line
