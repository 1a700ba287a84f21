"""Train a model, or continue the run in a workdir."""

import argparse
import shlex

from jsedd import console
from jsedd.cli.options import add_config, add_distributed, add_reading, config_overrides


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workdir", required=True, metavar="DIR", help="where the run is kept")
    add_config(parser, "the workdir's own, or else tiny")
    parser.add_argument("--data", metavar="SOURCE", help="a file, folder or glob (default: an embedded corpus)")
    parser.add_argument("--valid", metavar="SOURCE", help="validation data (default: the last tenth of --data)")
    add_reading(parser)
    parser.add_argument("--prompt-field", help="for pairs: the field that is given, before that of --field")
    add_distributed(parser)


def run(options: argparse.Namespace) -> None:
    from jsedd.formats.workdir import Workdir
    from jsedd.training.config import load_config
    from jsedd.training.run import own_config, train

    overrides = config_overrides(options, "field", "encoding", "prompt_field")
    workdir = Workdir(options.workdir)
    own = options.config is None and workdir.exists()
    train(own_config(workdir, overrides) if own else load_config(options.config or "tiny", overrides), options.workdir)

    folder = shlex.quote(options.workdir)
    steps = max(workdir.checkpoints.steps())
    console.say(
        f"\nThe loss plot is {workdir.plot}. Next, try:\n"
        f"  jsedd sample {folder} --watch\n"
        f"  jsedd eval {folder} --data YOUR_FILE\n"
        f"  jsedd train --workdir {folder} --config.train.steps={2 * steps}"
    )
