"""Evaluate a run on a labelled split, and print the metrics as JSON."""

from argparse import ArgumentParser, Namespace

import semisup
from semisup.cli.output import print_json
from semisup.cli.shared_arguments import add_run_argument


def add_arguments(parser: ArgumentParser) -> None:
    add_run_argument(parser)
    parser.add_argument(
        "data", nargs="?", help="a prepared directory or tfds:NAME (default: the run's data)"
    )
    parser.add_argument("--data", dest="data_option", metavar="DATA", help="the same, as an option")
    parser.add_argument("--split", default="test", help="the split to evaluate (default: test)")


def call_workflow(arguments: Namespace) -> None:
    data = arguments.data or arguments.data_option
    print_json(semisup.evaluate(arguments.run, data, arguments.split))
