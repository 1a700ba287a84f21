"""Compile an experiment for a TPU pod, without one, and see whether it fits."""

import argparse
import dataclasses
import os

from jsedd import tpus
from jsedd.cli.options import add_config, add_json, show

# Without these, libtpu asks the cloud's metadata host what machine this is.
_OFFLINE = {
    "JAX_PLATFORMS": "cpu",
    "TPU_SKIP_MDS_QUERY": "1",
    "TPU_WORKER_HOSTNAMES": "localhost",
    "TPU_WORKER_ID": "0",
    "TPU_ACCELERATOR_TYPE": "v5litepod-4",
    "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser, "tiny")
    parser.add_argument("--tpu", required=True, metavar="TYPE", help="one slice of v4, v5e, v5p or v6e, as in v5e-64")
    parser.add_argument("--slices", type=int, default=1)
    parser.add_argument("--all", action="store_true", help="also compile the evaluation step and the sampler")
    add_json(parser)


def run(options: argparse.Namespace) -> int:
    pod = tpus.pod(options.tpu)
    os.environ.update(_OFFLINE)
    from jsedd.training.config import load_config, to_settings
    from jsedd.training.plan import make_plan

    plan = make_plan(
        to_settings(load_config(options.config or "tiny", options.overrides)), pod, options.slices, options.all
    )
    show(options, dataclasses.asdict(plan), str(plan))
    return 0 if plan.fits else 1
