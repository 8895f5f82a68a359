"""Reads tables such as fer2013.csv, in which one cell per row holds a square greyscale image."""

import hashlib
import math
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np

from semisup.data.names import TRAIN, normalise_label
from semisup.data.sources import columns
from semisup.data.sources.entry import Entry, Problem
from semisup.errors import UserError
from semisup.fileio.tables import (
    JSON_LINES_SUFFIXES,
    WORKBOOK_SUFFIXES,
    Row,
    Table,
    find_table,
    read_table,
)

_SUFFIXES = (".csv", ".tsv", ".txt", *JSON_LINES_SUFFIXES, *WORKBOOK_SUFFIXES)
_PIXELS_ALIASES: columns.Aliases = (("pixels",),)
_FER2013_CLASSES = ("angry", "disgust", "fear", "happy", "sad", "surprise", "neutral")
_FER2013_NAMES = {str(index): name for index, name in enumerate(_FER2013_CLASSES)}
# Other tables have FER2013's header but other classes, so a hash of its first labels identifies it.
_FER2013_DIGEST = "15b1efe105bba228"
_FER2013_DIGEST_ROWS = 100


def format_image_path(index: int) -> str:
    """Returns the data set path of the image in the 0-based data row `index`."""
    return f"image{index:07d}"


def get_fer2013_class_name(label: str | None) -> str | None:
    """Returns the name for a FER2013 class index. Any other label is returned unchanged."""
    return label and _FER2013_NAMES.get(normalise_label(label), label)


def is_pixel_table(path: Path) -> bool:
    """Returns whether `path` has a table's suffix and a `pixels` column."""
    try:
        return path.suffix.lower() in _SUFFIXES and find_table(path, _has_pixels) is not None
    except (UserError, OSError):
        return False


def read_pixel_table(
    table_path: Path,
    problems: list[Problem],
    label_column: str | None = None,
    subject_column: str | None = None,
) -> Iterator[Entry]:
    """Yields one entry per row. In the real FER2013, class indices are replaced by class names.

    Args:
        problems: Receives the rows with invalid pixels, and the placeholder labels.
        label_column: The name of the label column, if it is not a recognised one.
        subject_column: The name of the subject column, likewise.
    """
    label_aliases = columns.get_aliases(label_column, columns.LABEL_ALIASES)
    header, rows = read_table(
        table_path,
        lambda row: _has_pixels(row) and bool(columns.find_columns(row.cells, label_aliases)),
        f"a header with the columns 'pixels' and '{label_column or 'label'}'. For a table of file "
        "names, run `semisup prepare DIRECTORY OUT --labels TABLE`",
    )
    pixels_index = columns.find_column(table_path, header, _PIXELS_ALIASES, "pixels")
    label_index = columns.find_column(table_path, header, label_aliases, "label", "label_column")
    subject_index = columns.find_subject_column(table_path, header, subject_column)
    first_rows = list(islice(rows, _FER2013_DIGEST_ROWS))
    used_indices = (pixels_index, label_index, subject_index)
    split_index = columns.find_split_column(table_path, header, first_rows, used_indices)
    columns.log_unused_columns(table_path, header, (*used_indices, split_index))

    first_labels = "".join(normalise_label(row.get_cell(label_index)) for row in first_rows)
    is_fer2013 = hashlib.sha256(first_labels.encode()).hexdigest().startswith(_FER2013_DIGEST)
    table = header, chain(first_rows, rows)
    for row, path, image in _read_images(table_path, table, pixels_index, problems):
        columns.check_row(row, header, (label_index, subject_index), table_path)
        label = columns.parse_label(row, label_index, path, problems)
        yield Entry(
            path,
            image,
            get_fer2013_class_name(label) if is_fer2013 else label,
            columns.parse_split(row, split_index, table_path) or TRAIN,
            columns.parse_subject(row, subject_index, path, problems),
        )


def read_unlabelled_pixel_table(table_path: Path, problems: list[Problem]) -> Iterator[Entry]:
    """Yields one unlabelled entry per row, from the `pixels` column alone.

    Args:
        problems: Receives the rows with invalid pixels.
    """
    header, rows = read_table(table_path, _has_pixels, "a header with the column 'pixels'")
    pixels_index = columns.find_column(table_path, header, _PIXELS_ALIASES, "pixels")
    columns.log_unused_columns(table_path, header, [pixels_index])
    for _, path, image in _read_images(table_path, (header, rows), pixels_index, problems):
        yield Entry(path, image)


def _has_pixels(header: Row) -> bool:
    return bool(columns.find_columns(header.cells, _PIXELS_ALIASES))


def _read_images(
    table_path: Path, table: Table, pixels_index: int | None, problems: list[Problem]
) -> Iterator[tuple[Row, str, np.ndarray]]:
    """Yields each valid row with its image's path and pixels. Other rows go to `problems`."""
    header, rows = table
    side = None
    for index, row in enumerate(row for row in rows if row.cells != header.cells):
        columns.check_row_width(row, header, table_path)
        path = format_image_path(index)
        try:
            image = _parse_pixels(row.get_cell(pixels_index), side)
        except ValueError as error:
            problems.append(Problem("unreadable", path, f"row {row.number}: {error}"))
            continue
        side = len(image)
        yield row, path, image


def _parse_pixels(cell: str, side: int | None) -> np.ndarray:
    """Returns uint8 `[side, side]`. If `side` is `None`, it is inferred from the pixel count."""
    try:
        values = np.fromstring(cell, np.int64, sep=" ")
    except ValueError as error:
        raise ValueError("the pixels are not integers separated by spaces") from error
    side = side or math.isqrt(values.size)
    if values.size < 4 or values.size != side * side:
        raise ValueError(f"{values.size} pixels do not make a square of the table's size")
    if values.min() < 0 or values.max() > 255:
        raise ValueError("pixels must be from 0 to 255")
    return values.astype(np.uint8).reshape(side, side)
