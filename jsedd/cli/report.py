"""Write one HTML page, Markdown tables and plots about sweeps and runs."""

import argparse

from jsedd import console


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", nargs="+", metavar="DIR", help="a sweep's folder, or a workdir")
    parser.add_argument("--out", required=True, metavar="FOLDER", help="an earlier report in it is replaced")


def run(options: argparse.Namespace) -> None:
    from jsedd.studies.reports import write_report

    console.result("\n".join(write_report(options.folders, options.out)))
