"""Finds the path, label, split and subject columns of a table, and parses their cells."""

import logging
import re
from collections.abc import Container, Iterable, Sequence
from pathlib import Path

from semisup.data.names import TRAIN, get_class_key, parse_split_name
from semisup.data.sources.entry import Problem
from semisup.errors import UserError
from semisup.fileio.tables import DELIMITERS, Row, normalise_column_name, parse_number

logger = logging.getLogger(__name__)

Aliases = tuple[tuple[str, ...], ...]
"""The normalised names of a column, grouped in descending priority."""

PATH_ALIASES: Aliases = (
    ("path", "filepath", "imagepath", "imgpath", "pth"),
    ("file", "filename", "image", "imagename", "imagefile", "img", "imgname", "photo", "picture"),
    ("imageid", "id", "name"),
)
LABEL_ALIASES: Aliases = (
    ("label", "labels"),
    ("class", "classname", "category", "emotion", "expression", "identity", "person", "target"),
    ("name",),
    ("choice",),
)
SPLIT_ALIASES: Aliases = (("split",), ("usage", "subset", "partition"))
SUBJECT_ALIASES: Aliases = (
    ("subject", "subjectid", "participant", "participantid"),
    ("patient", "patientid"),
)
_MAX_COLUMNS_LOGGED = 10
# Common markers of a missing value, and spreadsheet errors such as #REF!.
_PLACEHOLDER_PATTERN = re.compile(
    r"NA|#?N/A|n/a|NaN|nan|NULL|null|[?-]|#[A-Z/0]+[!?]|#GETTING_DATA"
)
_SCIENTIFIC_PATTERN = re.compile(r"\d(?:[.,](?P<fraction>\d+))?[Ee]\+(?P<exponent>\d\d)")
# Spreadsheets keep 15 significant digits.
_MAX_EXACT_EXPONENT = 14
# A list or an object, as JSON or Python writes it.
_COLLECTION_PATTERN = re.compile(r"""\{["'].*\}|\[(["'].*|[\d.]+,.*|\{.*)\]""")


def get_aliases(column_name: str | None, default: Aliases) -> Aliases:
    """Returns aliases that match only `column_name`, or `default` if it is `None`."""
    return default if column_name is None else ((normalise_column_name(column_name),),)


def find_columns(
    header: list[str], aliases: Aliases, excluded_index: int | None = None
) -> list[int]:
    """Returns the indices of the columns that match the first group of `aliases` with a match."""
    names = [normalise_column_name(cell) for cell in header]
    for group in aliases:
        if indices := [i for i, name in enumerate(names) if name in group and i != excluded_index]:
            return indices
    return []


def find_path_and_label_columns(
    header: list[str], path_aliases: Aliases, label_aliases: Aliases
) -> tuple[list[int], list[int]]:
    """Returns `find_columns` for both. A 'name' column that holds the paths is not the label."""
    path_indices = find_columns(header, path_aliases)
    if not path_indices:
        return [], []
    return path_indices, find_columns(header, label_aliases, excluded_index=path_indices[0])


def get_unique_column(
    table_path: Path, header: Row, indices: list[int], role: str, parameter: str | None = None
) -> int | None:
    """Returns the only item of `indices`, or `None` if it is empty.

    Args:
        role: What the column holds, such as "label", for the error message.
        parameter: The parameter that selects this column, if the caller has one.

    Raises:
        UserError: `indices` has several items.
    """
    if len(indices) > 1:
        names = [header.cells[index] for index in indices]
        alternative = f", or name it with `{parameter}`" if parameter else ""
        raise UserError(
            f"In {table_path}, any of the columns {names} could hold the {role}. "
            f"Keep one{alternative}."
        )
    return indices[0] if indices else None


def find_column(
    table_path: Path, header: Row, aliases: Aliases, role: str, parameter: str | None = None
) -> int | None:
    """Returns `get_unique_column` of the columns that match `aliases`."""
    indices = find_columns(header.cells, aliases)
    return get_unique_column(table_path, header, indices, role, parameter)


def find_subject_column(table_path: Path, header: Row, subject_column: str | None) -> int | None:
    """Returns the index of `subject_column`, or of a recognised subject column if it is `None`."""
    aliases = get_aliases(subject_column, SUBJECT_ALIASES)
    index = find_column(table_path, header, aliases, "subject", "subject_column")
    if subject_column and index is None:
        raise UserError(f"{table_path} has no column '{subject_column}'. Check `subject_column`.")
    return index


def find_split_column(
    table_path: Path, header: Row, rows: Sequence[Row], used_indices: Container[int | None]
) -> int | None:
    """Returns the column with a recognised name, or else the one that holds only split names.

    Args:
        used_indices: The columns that have another role.
    """

    def holds_splits(index: int) -> bool:
        cells = {row.get_cell(index) for row in rows} - {"", header.cells[index]}
        splits = set(map(parse_split_name, cells))
        return TRAIN in splits and None not in splits

    unused_indices = [index for index in range(len(header.cells)) if index not in used_indices]
    indices = find_columns(header.cells, SPLIT_ALIASES) or list(
        filter(holds_splits, unused_indices)
    )
    return get_unique_column(table_path, header, indices, "split")


def log_unused_columns(table_path: Path, header: Row, used_indices: Iterable[int | None]) -> None:
    """Logs the named columns of `header` that are not at `used_indices`."""
    used = set(used_indices)
    if names := [name for index, name in enumerate(header.cells) if name and index not in used]:
        remainder = len(names) - _MAX_COLUMNS_LOGGED
        suffix = f" and {remainder} more" if remainder > 0 else ""
        logger.warning(f"{table_path}: ignoring the columns {names[:_MAX_COLUMNS_LOGGED]}{suffix}.")


def is_missing(cell: str) -> bool:
    """Returns whether `cell` is blank, or a placeholder such as N/A."""
    return not cell or bool(_PLACEHOLDER_PATTERN.fullmatch(cell))


def parse_label(row: Row, column: int | None, path: str, problems: list[Problem]) -> str | None:
    """Returns the label in `column`, or `None` for a blank or a placeholder such as N/A.

    A placeholder is appended to `problems` under the image name `path`.
    """
    label = row.get_cell(column)
    if _PLACEHOLDER_PATTERN.fullmatch(label):
        problems.append(Problem("placeholder", path, f"row {row.number}: {label}"))
        return None
    if _SCIENTIFIC_PATTERN.fullmatch(label):
        return f"{parse_number(label):.15g}"
    return label or None


def parse_subject(row: Row, column: int | None, path: str, problems: list[Problem]) -> str:
    """Returns the subject's key in `column`, or "" where `parse_label` returns `None`."""
    return get_class_key(parse_label(row, column, path, problems) or "")


def parse_split(row: Row, column: int | None, table_path: Path) -> str | None:
    """Returns the canonical split name in `column`, or `None` for a blank."""
    cell = row.get_cell(column)
    split = parse_split_name(cell)
    if cell and split is None:
        raise UserError(
            f"{table_path}, row {row.number}: {cell!r} is not a split. "
            "Use train, validation or test."
        )
    return split


def _is_rounded_integer(cell: str) -> bool:
    """Returns whether `cell` is in scientific notation that omits digits, as 4.00638E+12 does."""
    if not (match := _SCIENTIFIC_PATTERN.fullmatch(cell)):
        return False
    return int(match["exponent"]) > min(len(match["fraction"] or ""), _MAX_EXACT_EXPONENT)


def check_row_width(row: Row, header: Row, table_path: Path) -> None:
    """Raises `UserError` if `row` is wider than `header`, as after an unquoted delimiter."""
    if any(row.cells[len(header.cells) :]):
        raise UserError(
            f"{table_path}, row {row.number}: it has more cells than the header's "
            f"{len(header.cells)}. Put quotes around any text that contains the delimiter."
        )


def check_row(
    row: Row,
    header: Row,
    indices: tuple[int | None, ...],
    table_path: Path,
    known_paths: Container[str] = (),
) -> None:
    """Raises `UserError` if `row` is too wide, or a cell at `indices` is not one intact value.

    Args:
        known_paths: Cells that are valid whatever characters they contain.
    """
    check_row_width(row, header, table_path)
    cells = [cell for index in indices if (cell := row.get_cell(index)) not in known_paths]
    if rounded_cell := next(filter(_is_rounded_integer, cells), None):
        raise UserError(
            f"{table_path}, row {row.number}: {rounded_cell} is an integer that a spreadsheet "
            "has rounded. Format its column as text, and enter it again."
        )
    if collection := next(filter(_COLLECTION_PATTERN.fullmatch, cells), None):
        raise UserError(
            f"{table_path}, row {row.number}: expected one value; got {collection[:80]}. "
            "An image has one path and one class."
        )
    # Rows that a stray pair of quotes joins into one cell still contain their delimiters.
    if any("\n" in cell and not set(DELIMITERS).isdisjoint(cell) for cell in cells):
        raise UserError(
            f"{table_path}, row {row.number}: a path or label spans several lines. "
            "Look for a quote that is never closed."
        )
