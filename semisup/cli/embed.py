"""Write image embeddings to an .npz file with the arrays `paths`, `embeddings` and `model`."""

from argparse import ArgumentParser, Namespace

import semisup
from semisup.cli.shared_arguments import (
    add_alignment_arguments,
    add_image_paths_argument,
    add_run_argument,
)
from semisup.fileio.atomic import open_new_file


def add_arguments(parser: ArgumentParser) -> None:
    add_run_argument(parser)
    add_image_paths_argument(parser)
    parser.add_argument("--out", required=True, metavar="FILE.npz", help="a new output file")
    add_alignment_arguments(parser)


def call_workflow(arguments: Namespace) -> None:
    import numpy as np

    with open_new_file(arguments.out) as file:
        model = semisup.load_model(arguments.run)
        result = semisup.embed(
            model, arguments.paths, align=arguments.align, landmarks=arguments.landmarks
        )
        np.savez(file, paths=result.paths, embeddings=result.embeddings, model=model.id)
