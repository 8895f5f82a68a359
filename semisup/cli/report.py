"""Compare runs in tables and plots: Markdown, CSV and one HTML page."""

from argparse import ArgumentParser, Namespace

import semisup


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "runs", nargs="+", metavar="run", help="run directories, or directories that contain them"
    )
    parser.add_argument(
        "--out", default="report", metavar="DIR", help="the output directory (default: report)"
    )


def call_workflow(arguments: Namespace) -> None:
    print(semisup.report(arguments.runs, arguments.out), end="")
