"""List the labels of a run's data as CSV, the most likely errors first."""

from argparse import ArgumentParser, Namespace

import semisup
from semisup.cli.output import print_csv
from semisup.cli.shared_arguments import add_moved_data_argument, add_run_argument


def add_arguments(parser: ArgumentParser) -> None:
    add_run_argument(parser)
    add_moved_data_argument(parser)
    parser.add_argument(
        "--merges",
        action="store_true",
        help="instead, list pairs of classes that may be the same identity",
    )


def call_workflow(arguments: Namespace) -> None:
    if arguments.merges:
        pairs = semisup.lookalikes(arguments.run, arguments.data)
        print_csv(
            ("first", "second", "score"),
            ((pair.first, pair.second, f"{pair.score:.6f}") for pair in pairs),
        )
    else:
        issues = semisup.audit(arguments.run, arguments.data)
        print_csv(
            ("path", "label", "suggestion", "score", "correction", "split"),
            (
                (issue.path, issue.label, issue.suggestion, f"{issue.score:.6f}", "", issue.split)
                for issue in issues
            ),
        )
