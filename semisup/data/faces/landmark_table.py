"""Reads a table of five face landmarks per photo."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path, PurePosixPath

import numpy as np

from semisup.data.images import FaceDetectionError, ImageSource
from semisup.data.sources import columns
from semisup.data.sources.path_resolver import normalise_path
from semisup.errors import UserError
from semisup.fileio.tables import Row, normalise_column_name, parse_number, read_table

_CELEBA_NAMES = ("lefteye", "righteye", "nose", "leftmouth", "rightmouth")
_COORDINATE_ALIASES: list[columns.Aliases] = [
    ((f"{axis}{index + 1}", name + axis),)
    for index, name in enumerate(_CELEBA_NAMES)
    for axis in "xy"
]
_THOUSANDS_PATTERN = re.compile(r"[1-9][.,]\d{3}")


def _find_landmark_columns(header: list[str]) -> list[list[int]]:
    """Returns the matching column indices for the path, then for x1, y1, ..., y5."""
    all_aliases = columns.PATH_ALIASES, *_COORDINATE_ALIASES
    return [columns.find_columns(header, aliases) for aliases in all_aliases]


def _complete_header(cells: list[str]) -> list[str]:
    """Returns the header `cells`, with the path column that CelebA and pandas leave unnamed."""
    if len(cells) == len(_COORDINATE_ALIASES):
        return ["path", *cells]
    is_named = cells[0] or columns.find_columns(cells, columns.PATH_ALIASES)
    return cells if is_named else ["path", *cells[1:]]


def _starts_headerless_table(row: Row) -> bool:
    """Returns whether `row` is the file's first, and holds a path and ten coordinates."""
    is_numeric = [parse_number(cell) is not None for cell in row.cells if cell]
    return row.number == 1 and is_numeric == [False] + [True] * len(_COORDINATE_ALIASES)


def _read_landmark_rows(table_path: Path) -> tuple[Row, Iterator[Row]]:
    """Returns a header that names every column, and the data rows."""
    first_row, rows = read_table(
        table_path,
        lambda row: (
            _starts_headerless_table(row)
            or all(_find_landmark_columns(_complete_header(row.cells)))
        ),
        "a header with the columns path, x1, y1, and so on to y5",
    )
    if _starts_headerless_table(first_row):
        names = [aliases[0][0] for aliases in _COORDINATE_ALIASES]
        return Row(0, ["path", *names]), chain([first_row], rows)
    header = Row(first_row.number, _complete_header(first_row.cells))
    return header, (row for row in rows if row.cells != first_row.cells)


def _parse_landmarks(table_path: Path, row_number: int, cells: list[str]) -> np.ndarray:
    fractional_cells = [cell for cell in cells if "." in cell or "," in cell]
    if fractional_cells and all(map(_THOUSANDS_PATTERN.fullmatch, fractional_cells)):
        raise UserError(
            f"{table_path}, row {row_number}: {fractional_cells[0]} could have a decimal mark or a "
            "thousands separator. Save the coordinates without thousands separators."
        )
    points = np.array(list(map(parse_number, cells)), float).reshape(5, 2)  # `None` becomes NaN.
    if not points.std(0).sum() > 1:
        raise UserError(
            f"{table_path}, row {row_number}: expected the numeric pixel coordinates of five "
            f"distinct points; got {', '.join(map(repr, cells))}."
        )
    return points


class LandmarkTable:
    """Looks up a file's landmarks in the row whose path is the longest suffix of the file's."""

    def __init__(self, table_path: Path) -> None:
        header, rows = _read_landmark_rows(table_path)
        path_index, *coordinate_indices = _get_column_indices(table_path, header)
        columns.log_unused_columns(table_path, header, (path_index, *coordinate_indices))
        self._table_path = table_path
        # The file that first matched a row's path. A second file makes that path ambiguous.
        self._matched_files: dict[str, Path] = {}
        # The inner key is the landmarks' bytes, so that a repeated row counts as one face.
        self._faces: dict[str, dict[bytes, np.ndarray]] = {}
        for row in rows:
            columns.check_row(row, header, (path_index,), table_path)
            cells = [row.get_cell(index) for index in coordinate_indices]
            if not all(map(columns.is_missing, cells)):
                landmarks = _parse_landmarks(table_path, row.number, cells)
                path = normalise_path(row.get_cell(path_index))
                self._faces.setdefault(path, {})[landmarks.tobytes()] = landmarks

    def get_landmarks(self, file: ImageSource) -> np.ndarray:
        """Returns the landmarks `[5, 2]` of `file`, which must be a path.

        Raises:
            FaceDetectionError: The table has no face for `file`, or several.
        """
        if not isinstance(file, Path):
            raise UserError(f"{self._table_path} lists file paths, so the images must be files.")
        components = PurePosixPath(normalise_path(str(file.absolute()))).parts
        suffixes = (str(PurePosixPath(*components[start:])) for start in range(len(components)))
        path = next((suffix for suffix in suffixes if suffix in self._faces), None)
        if path is None:
            raise FaceDetectionError(f"{self._table_path.name} has no landmarks for it")
        first_file = self._matched_files.setdefault(path, file.resolve())
        if first_file != file.resolve():
            raise UserError(
                f"In {self._table_path}, '{path}' could be {first_file} or {file}. "
                "Add its directory to the path."
            )
        faces = list(self._faces[path].values())
        if len(faces) > 1:
            raise FaceDetectionError(f"{self._table_path.name} lists {len(faces)} faces in it")
        return faces[0]


def _get_column_indices(table_path: Path, header: Row) -> list[int]:
    all_matches = _find_landmark_columns(header.cells)
    for matches in all_matches:
        if len(matches) > 1:
            name = normalise_column_name(header.cells[matches[0]])
            raise UserError(f"{table_path} has two columns for {name}. Keep one.")
    return [matches[0] for matches in all_matches]
