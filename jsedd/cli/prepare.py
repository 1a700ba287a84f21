"""Make a TFDS data set, and the token shards that training reads in place."""

import argparse
import shlex

from jsedd.cli.options import add_json, add_reading, show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "name",
        metavar="NAME",
        help="text8, openwebtext, lm1b, wikitext2, wikitext103, ptb or lambada; a new name, with --from;"
        " or tfds:NAME[:SPLIT] to tokenise a data set that is made",
    )
    parser.add_argument(
        "--from",
        dest="origins",
        action="append",
        default=[],
        metavar="[SPLIT=]FILES|URL",
        help="a file, archive, folder, glob or address in place of the public one; may be repeated",
    )
    add_reading(parser)
    parser.add_argument("--overwrite", action="store_true", help="replace a data set that jsedd made")
    parser.add_argument("--tokenizer", help="as data.tokenizer (default: the data set's, or GPT-2's)")
    parser.add_argument("--vocab-size", type=int, default=0, metavar="N", help="as data.vocab_size")
    parser.add_argument("--protocol", help="as data.protocol; '' for none (default: the data set's)")
    parser.add_argument("--length", type=int, metavar="N", help="of a protocol's blocks (default: the data set's)")
    parser.add_argument("--workers", type=int, default=0, metavar="N", help="processes (default: one a core)")
    parser.add_argument(
        "--beam", metavar="OPTIONS", help="tokenise on Beam, as in --beam='--runner=DataflowRunner ...'"
    )
    add_json(parser)


def run(options: argparse.Namespace) -> None:
    from jsedd.data.jobs import Runner
    from jsedd.data.prepare import prepare

    record = prepare(
        options.name,
        options.origins,
        field=options.field or "",
        encoding=options.encoding or "",
        tokenizer=options.tokenizer,
        vocab_size=options.vocab_size,
        protocol=options.protocol,
        length=options.length,
        overwrite=options.overwrite,
        runner=Runner(options.workers, None if options.beam is None else tuple(shlex.split(options.beam))),
    )
    lines = [f"{spec}: {split['tokens']:,} tokens in {split['folder']}" for spec, split in record["splits"].items()]
    keys = {key: record[key] for key in ("tokenizer", "protocol", "length")} | {"vocab_size": options.vocab_size}
    flags = shlex.join(f"--config.data.{key}={value}" for key, value in keys.items() if value)
    show(options, record, "\n".join([*lines, f"Train on them with {flags}"]))
