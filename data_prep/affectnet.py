"""AffectNet's manually annotated subset (Mollahosseini, Hasani and Mahoor, 2017)."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from data_prep.command import run_recipe
from semisup.data.names import TEST, TRAIN
from semisup.data.preparation import prepare_entries
from semisup.data.sources.directories import list_images
from semisup.data.sources.entry import Entry, Problem
from semisup.errors import UserError
from semisup.fileio.tables import read_records

_CLASSES = ("neutral", "happy", "sad", "surprise", "fear", "disgust", "angry")


def _read_csv_release(table_directory: Path, image_directory: Path) -> Iterator[Entry]:
    for table_name, split in (("training.csv", TRAIN), ("validation.csv", TEST)):
        table_path = table_directory / table_name
        for row in read_records(table_path, ("subDirectory_filePath", "expression")):
            path, expression = row.cells
            if not expression.isdecimal():
                raise UserError(
                    f"{table_path}, row {row.number}: 'expression' must be an integer; "
                    f"got {expression!r}."
                )
            if int(expression) < len(_CLASSES):
                yield Entry(path, image_directory / path, _CLASSES[int(expression)], split)


def _read_npy_release(directory: Path, problems: list[Problem]) -> Iterator[Entry]:
    for subset, split in (("train_set", TRAIN), ("val_set", TEST)):
        for name, file in list_images(directory / subset / "images").items():
            path = f"{subset}/images/{name}"
            annotation_path = directory / subset / "annotations" / f"{file.stem}_exp.npy"
            try:
                expression = int(np.load(annotation_path).item())  # It may be stored as text.
            except (OSError, EOFError, ValueError) as error:
                problems.append(Problem("unreadable", path, f"{annotation_path.name}: {error}"))
                continue
            if 0 <= expression < len(_CLASSES):
                yield Entry(path, file, _CLASSES[expression], split)


def prepare_affectnet(lists: Path, images: Path | None, out: Path) -> dict[str, Any]:
    """Prepares the seven basic expressions. The validation set becomes the test split."""
    problems: list[Problem] = []
    if (lists / "training.csv").exists():
        entries = _read_csv_release(lists, images or lists)
    elif images is None and (lists / "train_set").is_dir():
        entries = _read_npy_release(lists, problems)
    else:
        raise UserError(
            f"{lists} has no training.csv. For the release with .npy annotations, pass only the "
            "directory that contains train_set/ and val_set/."
        )
    return prepare_entries(entries, out, "affectnet", problems)


if __name__ == "__main__":
    run_recipe(
        prepare_affectnet,
        {"lists": "the directory with train_set/ and val_set/, or with the two CSV files"},
        optional_inputs={"images": "the root of the CSV files' image paths (default: lists)"},
    )
