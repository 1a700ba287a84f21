"""Write a model's weights, config and tokenizer to a small folder."""

import argparse

from jsedd import console
from jsedd.cli.options import add_model, load_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("folder", metavar="FOLDER", help="a new or empty folder")
    parser.add_argument("--layout", choices=("jsedd", "sedd"), default="jsedd", help="sedd is the SEDD authors' layout")


def run(options: argparse.Namespace) -> None:
    from jsedd.formats.exports import export

    model = load_model(options)
    export(model, options.folder, options.layout)
    console.say(f"wrote {model!r} to {options.folder}")
