"""Bound the negative log-likelihood of every token of some data."""

import argparse
import dataclasses

from jsedd.cli.options import add_distributed, add_json, add_model, add_reading, load_model, show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("--data", required=True, metavar="SOURCE", help="a file, folder or glob")
    add_reading(parser)
    parser.add_argument("--draws", type=int, default=8, help="noise draws for each sequence (default: 8)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--normalize", action="store_true", help="a tighter bound for an absorbing score model")
    parser.add_argument("--batch-size", type=int, help="sequences at a time, over all devices")
    add_json(parser)
    add_distributed(parser)


def run(options: argparse.Namespace) -> None:
    model = load_model(options)
    evaluation = model.evaluate(
        options.data,
        draws=options.draws,
        seed=options.seed,
        normalize=options.normalize,
        field=options.field or "",
        encoding=options.encoding or "",
        batch_size=options.batch_size,
    )
    terms = " + ".join(f"{name} {value:.4f}" for name, value in evaluation.terms.items())
    chain = f" over {steps:,} steps" if (steps := model.blueprint.discrete_steps) else ""
    record = {**dataclasses.asdict(evaluation), "discrete_steps": steps, "step": model.step}
    show(options, record, f"upper bound{chain}: {evaluation}\nterms: {terms}")
