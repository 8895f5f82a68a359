"""Label new face images with a run, print the labels as CSV, and train the next run on them."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace

import semisup
from semisup.cli.output import print_csv
from semisup.cli.overrides import accept_overrides, parse_overrides
from semisup.cli.shared_arguments import add_alignment_arguments, add_moved_data_argument
from semisup.training.allocator import keep_freed_memory


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", help="a completed run, which is not modified")
    parser.add_argument("images", help="a directory of new images")
    parser.add_argument(
        "--workdir", metavar="NEXT_RUN", required=True, help="the next run's directory"
    )
    parser.add_argument("--labels", metavar="TABLE", help="labels for some of the new images")
    parser.add_argument(
        "--closed",
        action="store_true",
        help="create no new identities: images of unknown identities stay undecided",
    )
    parser.add_argument(
        "--threshold",
        type=float,
        metavar="COSINE",
        help="the minimum cosine similarity for a label (default: calibrated)",
    )
    parser.add_argument(
        "--warm",
        action=BooleanOptionalAction,
        help="start from the run's weights (default: unless that run was trained from scratch)",
    )
    add_moved_data_argument(parser)
    add_alignment_arguments(parser)
    accept_overrides(parser)


def call_workflow(arguments: Namespace) -> None:
    overrides = parse_overrides(arguments.unparsed)
    keep_freed_memory()
    result = semisup.label(
        arguments.run,
        arguments.images,
        arguments.workdir,
        labels=arguments.labels,
        open_set=not arguments.closed,
        threshold=arguments.threshold,
        warm=arguments.warm,
        data=arguments.data,
        overrides=overrides,
        align=arguments.align,
        landmarks=arguments.landmarks,
    )
    rows = (image._replace(score=image.score and round(image.score, 6)) for image in result.images)
    print_csv(("path", "label", "status", "score", "round"), rows)
