"""Export a run's model as one file that runs without semisup."""

from argparse import ArgumentParser, Namespace

import semisup
from semisup.cli.output import print_json
from semisup.cli.shared_arguments import add_run_argument


def add_arguments(parser: ArgumentParser) -> None:
    add_run_argument(parser)
    parser.add_argument("file", help="a new FILE.onnx, or FILE.jax for jax.export")
    parser.add_argument(
        "--precision",
        type=float,
        metavar="FRACTION",
        help="output label -1 below the confidence at which this fraction of predictions is "
        "correct (default: always predict a class)",
    )


def call_workflow(arguments: Namespace) -> None:
    print_json(semisup.export(arguments.run, arguments.file, arguments.precision))
