"""Recognises label tables that have one column of 0 or 1 per class."""

import functools
from collections.abc import Container
from pathlib import Path

from semisup.data.names import check_letter_case
from semisup.errors import UserError
from semisup.fileio.tables import Row, parse_number

_WORD_VALUES = {"": 0, "false": 0, "true": 1}
# Above this fraction of rows that break the encoding, 0/1 columns are attributes and not classes.
_MAX_IRREGULAR_FRACTION = 0.1


@functools.lru_cache(maxsize=64)
def _parse_flag(cell: str) -> bool | None:
    value = _WORD_VALUES.get(cell.casefold(), parse_number(cell))
    return bool(value) if value in (0, 1) else None


def get_marked_columns(row: Row, indices: list[int]) -> list[int]:
    """Returns those of `indices` at which `row` has a 1."""
    return [index for index in indices if _parse_flag(row.get_cell(index))]


def find_class_columns(
    table_path: Path,
    header: Row,
    rows: list[Row],
    used_indices: Container[int | None],
    label_index: int | None,
) -> list[int]:
    """Returns the indices of the class columns if the table is one-hot, and otherwise `[]`.

    Args:
        used_indices: The columns that have another role.
        label_index: A column with a label column's name. It must be a class column too.

    Raises:
        UserError: Many rows mark several classes, or a class column has a value other than 0 or 1.
    """
    named_indices = [i for i, name in enumerate(header.cells) if name and i not in used_indices]
    invalid_rows = {
        index: [row for row in rows if _parse_flag(row.get_cell(index)) is None]
        for index in named_indices
    }
    indices = [index for index in named_indices if _holds_flags(rows, index, invalid_rows[index])]
    if len(indices) < 2 or label_index not in (None, *indices):
        return []
    mark_counts = [len(get_marked_columns(row, indices)) for row in rows]
    max_irregular_count = _MAX_IRREGULAR_FRACTION * len(rows)
    for index in indices:
        if row := next(iter(invalid_rows[index]), None):
            raise UserError(
                f"{table_path}, row {row.number}: the class column '{header.cells[index]}' must be "
                f"0 or 1; got {row.get_cell(index)!r}. If it is not a class, pass `label_column`."
            )
    # Beside other columns, sparse flags do not show that the classes are among them.
    if indices != named_indices and mark_counts.count(0) > max_irregular_count:
        return []
    multi_hot_rows = [row for row, count in zip(rows, mark_counts, strict=True) if count > 1]
    if len(multi_hot_rows) > max_irregular_count:
        raise UserError(
            f"{table_path}: {len(multi_hot_rows)} rows mark several columns, such as row "
            f"{multi_hot_rows[0].number}, but an image has one class. To use one column as the "
            "label, name it with `label_column`."
        )
    check_letter_case((header.cells[index] for index in indices), f"In {table_path}, the columns")
    return indices


def _holds_flags(rows: list[Row], index: int, invalid_rows: list[Row]) -> bool:
    """Returns whether at least half of the non-blank cells in the column `index` are 0 or 1."""
    return len(invalid_rows) <= sum(bool(row.get_cell(index)) for row in rows) / 2
