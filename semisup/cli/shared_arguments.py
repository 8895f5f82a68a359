"""Arguments that several commands declare."""

from argparse import ArgumentParser, BooleanOptionalAction


def add_run_argument(parser: ArgumentParser) -> None:
    parser.add_argument("run", help="the run directory")


def add_image_paths_argument(parser: ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="path", help="image files and directories")


def add_moved_data_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        metavar="DIR",
        help="the run's prepared directory, if it has moved without the run",
    )


def add_alignment_arguments(
    parser: ArgumentParser, default_description: str = "if the run's data was aligned"
) -> None:
    parser.add_argument(
        "--align",
        action=BooleanOptionalAction,
        help=f"detect and align the face in each image (default: {default_description})",
    )
    parser.add_argument(
        "--landmarks",
        metavar="TABLE",
        help="align by this table's five landmarks per image, in pixels, instead of detecting them",
    )
