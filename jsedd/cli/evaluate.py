"""Bound the negative log-likelihood of every token of some data."""

import argparse
import dataclasses

from jsedd.cli.options import add_distributed, add_json, add_model, add_reading, load_model, show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("--data", required=True, metavar="SOURCE", help="a file, folder or glob, or tfds:NAME:SPLIT")
    add_reading(parser)
    parser.add_argument(
        "--draws", type=int, help="noise draws for each sequence (default: 8; 64 where each has a figure)"
    )
    parser.add_argument("--protocol", default="", help="a paper's way to prepare a test set, such as sedd-ptb")
    parser.add_argument("--per-document", action="store_true", help="score each document alone, and list them")
    parser.add_argument("--prompt-field", default="", help="a field whose text is given, before that of --field")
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
        protocol=options.protocol,
        per_document=options.per_document,
        prompt_field=options.prompt_field,
    )
    terms = " + ".join(f"{name} {value:.4f}" for name, value in evaluation.terms.items())
    chain = f" over {steps:,} steps" if (steps := model.blueprint.discrete_steps) else ""
    record = {**dataclasses.asdict(evaluation), "discrete_steps": steps, "step": model.step}
    exact = evaluation.kind == "exact"
    lines = [f"exact: {evaluation}"] if exact else [f"upper bound{chain}: {evaluation}", f"terms: {terms}"]
    if evaluation.mean_block_perplexity:
        mean = f"{'' if exact else 'at most '}{evaluation.mean_block_perplexity:,.2f}"
        lines.append(f"{evaluation.protocol}: the mean of the blocks' perplexities, as in the paper, is {mean}")
    for number, document in enumerate(evaluation.documents or [], 1):
        error = f" ± {document['stderr'] * document['tokens']:.2f}" if document["stderr"] else ""
        nats = f"{'' if exact else 'at most '}{document['nats']:.2f}{error}"
        lines.append(f"document {number}: {nats} nats on {document['tokens']:,} tokens")
    show(options, record, "\n".join(lines))
