"""Parses the rows of one label table: with a label column, with one-hot columns, or headerless."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from semisup.data.names import UNLABELLED_NAMES
from semisup.data.sources import columns, one_hot
from semisup.data.sources.entry import Problem
from semisup.errors import UserError
from semisup.fileio.tables import Row, find_table, normalise_column_name, parse_number

_BOUNDING_BOX_WIDTH = 4
_FILE_NAME_PATTERN = re.compile(r".+\.[A-Za-z]\w{1,4}")


class ColumnNames(NamedTuple):
    """The user's names for a table's columns. `None` selects a recognised name."""

    path_column: str | None = None
    label_column: str | None = None
    subject_column: str | None = None


class LabelRow(NamedTuple):
    """One parsed row.

    Attributes:
        number: The 1-based row number.
        path: The cell's text, before it is resolved to a file.
        labels: No label for a blank, and several only in a one-hot table.
    """

    number: int
    path: str
    labels: tuple[str, ...]
    split: str | None = None
    subject: str = ""


def read_label_rows(
    table_path: Path, names: ColumnNames, files: Mapping[str, Path], problems: list[Problem]
) -> Iterator[LabelRow]:
    """Yields the data rows of a label table.

    Args:
        files: The images that the table describes, by relative path.
        problems: Receives the placeholder labels.
    """
    path_aliases = columns.get_aliases(names.path_column, columns.PATH_ALIASES)
    label_aliases = columns.get_aliases(names.label_column, columns.LABEL_ALIASES)

    def is_header(row: Row) -> bool:
        return all(columns.find_path_and_label_columns(row.cells, path_aliases, label_aliases))

    def is_headerless(row: Row) -> bool:
        has_no_names = not (names.path_column or names.label_column)
        return has_no_names and _starts_headerless_table(row, files)

    def is_one_hot_header(row: Row) -> bool:
        is_wide = sum(map(bool, row.cells)) > 2
        return is_wide and bool(columns.find_columns(row.cells, path_aliases))

    no_table_error = UserError(
        f"{table_path} contains no recognised table. Expected a header with the columns "
        f"'{names.path_column or 'path'}' and '{names.label_column or 'label'}'; `path_column` "
        "and `label_column` select other names. Without a header, each line must be a path and a "
        "label."
    )
    table = find_table(table_path, is_header, is_headerless, is_one_hot_header)
    if table is None:
        raise no_table_error
    header, rows = table[0], list(table[1])
    if not is_header(header) and is_headerless(header):
        rows.insert(0, header)
        extra_names = [
            f"column {index + 1}" if cell else "" for index, cell in enumerate(header.cells)
        ]
        header = Row(0, ["path", "label", *extra_names[2:]])
    rows = [row for row in rows if row.cells != header.cells]  # Concatenated tables repeat it.

    paths, labels = columns.find_path_and_label_columns(header.cells, path_aliases, label_aliases)
    path_index = columns.get_unique_column(table_path, header, paths, "path", "path_column")
    label_index = columns.get_unique_column(table_path, header, labels, "label", "label_column")
    subject_index = columns.find_subject_column(table_path, header, names.subject_column)
    used_indices = [path_index, subject_index]
    split_index = columns.find_split_column(table_path, header, rows, [*used_indices, label_index])
    used_indices.append(split_index)
    class_indices = []
    # "person" names a label column, and also a common class.
    label_name = "" if label_index is None else normalise_column_name(header.cells[label_index])
    if names.label_column is None and label_name in ("", "person"):
        class_indices = one_hot.find_class_columns(
            table_path, header, rows, used_indices, label_index
        )
    if label_index is None and not class_indices:
        raise no_table_error
    columns.log_unused_columns(table_path, header, [*used_indices, label_index, *class_indices])

    label_cells = {row.get_cell(label_index) for row in rows}
    for row in rows:
        columns.check_row(row, header, (path_index, label_index, subject_index), table_path, files)
        path = row.get_cell(path_index)
        if class_indices:
            marked = (
                header.cells[index] for index in one_hot.get_marked_columns(row, class_indices)
            )
            row_labels = tuple(name for name in marked if name.casefold() not in UNLABELLED_NAMES)
        elif label := columns.parse_label(row, label_index, path, problems):
            # An input method can type a class in full-width characters.
            narrow_label = unicodedata.normalize("NFKC", label)
            row_labels = (narrow_label if narrow_label in label_cells else label,)
        else:
            row_labels = ()
        split = columns.parse_split(row, split_index, table_path)
        subject = columns.parse_subject(row, subject_index, path, problems)
        yield LabelRow(row.number, path, row_labels, split, subject)


def _starts_headerless_table(row: Row, files: Mapping[str, Path]) -> bool:
    """Returns whether `row` is the file's first, and holds a file name and a label.

    A bounding box may follow a non-numeric label. With other cells, the label could be any of them.
    """
    path, label, extra_cells = row.get_cell(0), row.get_cell(1), list(filter(None, row.cells[2:]))
    has_bounding_box = (
        len(extra_cells) == _BOUNDING_BOX_WIDTH
        and None not in map(parse_number, extra_cells)
        and parse_number(label) is None
    )
    if row.number != 1 or len(row.cells) < 2 or (extra_cells and not has_bounding_box):
        return False
    if _FILE_NAME_PATTERN.fullmatch(path):
        return True
    return any(f"/{name}".endswith(f"/{path}") for name in files)
