"""Evaluate face verification on a benchmark or on your own identities, as JSON."""

import contextlib
from argparse import ArgumentParser, Namespace
from pathlib import Path

import semisup
from semisup.cli.output import print_json
from semisup.cli.shared_arguments import add_run_argument
from semisup.fileio.atomic import open_new_file


def add_arguments(parser: ArgumentParser) -> None:
    add_run_argument(parser)
    parser.add_argument(
        "--pairs",
        metavar="FILE",
        help="a benchmark's pair list, .bin file, .mat file or directory, or a table with the "
        "columns first, second and same (default: every pair of images)",
    )
    parser.add_argument(
        "--images",
        metavar="DIR",
        help="the images of --pairs; without --pairs, a subdirectory per identity (default: the "
        "run's test split)",
    )
    parser.add_argument(
        "--protocol",
        help="lfw, calfw, cplfw, agedb, table, bin, cfp, cfp-ff, cfp-fp, rfw, blufr or megaface "
        "(default: detected from --pairs)",
    )
    parser.add_argument(
        "--far",
        type=float,
        metavar="FRACTION",
        help="also report the cosine threshold at this false-accept rate",
    )
    parser.add_argument(
        "--data",
        metavar="DIR",
        help="evaluate this prepared directory's test split (default: the run's data)",
    )
    parser.add_argument("--plot", metavar="FILE.png", help="write the ROC curve to a new file")


def call_workflow(arguments: Namespace) -> None:
    with open_new_file(arguments.plot) if arguments.plot else contextlib.nullcontext() as plot_file:
        result = semisup.verify(
            arguments.run,
            arguments.pairs,
            arguments.images,
            protocol=arguments.protocol,
            far=arguments.far,
            data=arguments.data,
        )
        # A benchmark with several subsets returns a result per subset.
        subsets = {Path(arguments.run).resolve().name: result} if "roc" in result else result
        curves = {name: metrics.pop("roc") for name, metrics in subsets.items()}
        if plot_file is not None:
            from semisup.reporting.face_plots import plot_roc_curves

            plot_file.write(plot_roc_curves(curves, "ROC").png)
    print_json(result)
