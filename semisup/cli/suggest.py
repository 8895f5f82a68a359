"""List the images to label next, as CSV."""

from argparse import ArgumentParser, Namespace

import semisup
from semisup.cli.output import print_csv
from semisup.cli.shared_arguments import add_moved_data_argument


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", help="a completed run")
    parser.add_argument(
        "-n", "--count", type=int, default=100, help="the number of images (default: 100)"
    )
    parser.add_argument(
        "--random",
        type=float,
        default=0.2,
        metavar="FRACTION",
        help="select this fraction of them at random, for the validation split (default: 0.2)",
    )
    parser.add_argument("--seed", type=int, default=0, help="seed of the selection (default: 0)")
    parser.add_argument("--page", metavar="FILE.html", help="also write a page of thumbnails")
    add_moved_data_argument(parser)


def call_workflow(arguments: Namespace) -> None:
    suggestions = semisup.suggest(
        arguments.run,
        arguments.count,
        random=arguments.random,
        seed=arguments.seed,
        page=arguments.page,
        data=arguments.data,
    )
    rows = ((row.path, row.guess, "", row.split) for row in suggestions)
    print_csv(("path", "guess", "label", "split"), rows)
