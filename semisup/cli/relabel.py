"""Apply new labels and corrections to prepared data, or merge and remove classes."""

from argparse import ArgumentParser, Namespace

import semisup
from semisup.cli.output import print_json
from semisup.cli.shared_arguments import add_moved_data_argument


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("target", help="a prepared directory, or a run to relabel its data")
    parser.add_argument(
        "sheet", nargs="?", help="a label table with the columns path, and correction or label"
    )
    parser.add_argument(
        "--merge",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "INTO"),
        help="move the images of class NAME to class INTO; can be repeated",
    )
    parser.add_argument(
        "--remove",
        action="append",
        default=[],
        metavar="NAME",
        help="exclude this class from all further use; can be repeated",
    )
    parser.add_argument(
        "--create",
        action="append",
        default=[],
        metavar="NAME",
        help="confirm a new class in the table that looks like a typo; can be repeated",
    )
    parser.add_argument("--undo", action="store_true", help="undo the latest edit")
    add_moved_data_argument(parser)


def call_workflow(arguments: Namespace) -> None:
    result = semisup.relabel(
        arguments.target,
        arguments.sheet,
        merge=arguments.merge,
        remove=arguments.remove,
        create=arguments.create,
        undo=arguments.undo,
        data=arguments.data,
    )
    print_json(result)
