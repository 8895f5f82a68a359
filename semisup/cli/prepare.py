"""Validate images and labels, and write them as a prepared data set."""

from argparse import Action, ArgumentParser, Namespace

import semisup
from semisup.cli.output import print_json
from semisup.cli.shared_arguments import add_alignment_arguments

_OPTION_NAMES = (
    *("labels", "unlabelled", "holdout", "holdout_people"),
    *("path_column", "label_column", "subject_column", "align", "landmarks"),
)


class _StoreOnce(Action):
    """Stores an option's value, and rejects a second value instead of dropping the first."""

    def __call__(
        self, parser: ArgumentParser, namespace: Namespace, value: object, flag: str | None = None
    ) -> None:
        if getattr(namespace, self.dest) not in (None, value):
            parser.error(
                f"{flag} takes one value; got {getattr(namespace, self.dest)} and {value}."
            )
        setattr(namespace, self.dest, value)


def add_arguments(parser: ArgumentParser) -> None:
    parser.register("action", None, _StoreOnce)
    parser.add_argument(
        "source",
        help="a directory with a subdirectory per class, a directory with --labels, a pixel table "
        "like fer2013.csv, Parquet files, a RecordIO .rec file, a zip archive, or tfds:NAME",
    )
    parser.add_argument("out", help="a new directory for the prepared data set")
    parser.add_argument(
        "--labels",
        action="append",
        metavar="TABLE",
        help="a CSV, TSV, xlsx or JSON Lines file of paths and labels; repeatable",
    )
    parser.add_argument(
        "--unlabelled",
        "--unlabeled",
        action="append",
        metavar="SOURCE",
        help="a directory, pixel table or other source of unlabelled images; repeatable",
    )
    parser.add_argument(
        "--holdout",
        type=float,
        metavar="FRACTION",
        help="the fraction of labelled images that becomes the test split if the source has none "
        "(default: 0.2)",
    )
    parser.add_argument(
        "--holdout-people",
        action="store_true",
        help="hold out whole identities instead of images, for face verification",
    )
    parser.add_argument(
        "--path-column",
        metavar="NAME",
        help="the table's column of file names (default: detected)",
    )
    parser.add_argument(
        "--label-column", metavar="NAME", help="the table's column of labels (default: detected)"
    )
    parser.add_argument(
        "--subject-column",
        metavar="NAME",
        help="the table's column of subjects; each subject stays in one split (default: detected)",
    )
    add_alignment_arguments(parser, default_description="only with --landmarks")


def call_workflow(arguments: Namespace) -> None:
    options = {
        name: value for name in _OPTION_NAMES if (value := getattr(arguments, name)) is not None
    }
    print_json(semisup.prepare(arguments.source, arguments.out, **options))
