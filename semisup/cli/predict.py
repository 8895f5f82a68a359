"""Predict image labels with a run's model, as CSV."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

import semisup
from semisup.cli.output import print_csv
from semisup.cli.shared_arguments import (
    add_alignment_arguments,
    add_image_paths_argument,
    add_run_argument,
)

if TYPE_CHECKING:
    from semisup.inference.prediction import Prediction


def add_arguments(parser: ArgumentParser) -> None:
    add_run_argument(parser)
    add_image_paths_argument(parser)
    parser.add_argument(
        "--top", type=int, metavar="K", help="also list the K most likely classes (default: none)"
    )
    parser.add_argument(
        "--precision",
        type=float,
        metavar="FRACTION",
        help="predict 'unsure' below the confidence at which this fraction of predictions is "
        "correct (default: always predict a class)",
    )
    parser.add_argument(
        "--gallery",
        metavar="DIR",
        help="predict one of the identities in DIR, which has a subdirectory per identity, or "
        "'unknown' (default: the run's classes)",
    )
    parser.add_argument(
        "--far",
        type=float,
        metavar="FRACTION",
        help="with --gallery, the fraction of impostors that may match (default: 0.05)",
    )
    parser.add_argument(
        "--threshold",
        type=float,
        help="the minimum confidence, instead of --precision or --far: a probability, or a cosine "
        "similarity with --gallery",
    )
    add_alignment_arguments(parser)


def call_workflow(arguments: Namespace) -> None:
    predictions = semisup.predict(
        arguments.run,
        arguments.paths,
        1 if arguments.top is None else arguments.top,
        precision=arguments.precision,
        gallery=arguments.gallery,
        far=arguments.far,
        threshold=arguments.threshold,
        align=arguments.align,
        landmarks=arguments.landmarks,
    )
    top_count = max(len(prediction.top) for prediction in predictions) if arguments.top else 0
    header = ["path", "label", "confidence"]
    for rank in range(1, top_count + 1):
        header += [f"class_{rank}", f"probability_{rank}"]
    print_csv(header, (_format_row(prediction, top_count) for prediction in predictions))


def _format_row(prediction: "Prediction", top_count: int) -> list[str | None]:
    """Returns the cells of one image. An unreadable image has only its path."""
    if not prediction.top:
        return [prediction.path, *[""] * (2 + 2 * top_count)]
    cells = [prediction.path, prediction.label, f"{prediction.confidence:.6f}"]
    for class_name, probability in prediction.top[:top_count]:
        cells += [class_name, f"{probability:.6f}"]
    return cells
