"""Reads the table that `relabel` takes, such as the filled-in output of `audit` or `suggest`."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from semisup.data.names import get_class_key, normalise_label
from semisup.data.sources import columns
from semisup.data.sources.entry import Problem
from semisup.data.sources.path_resolver import ImagePathResolver
from semisup.errors import UserError
from semisup.fileio.tables import Row, normalise_column_name, read_table

logger = logging.getLogger(__name__)

_CORRECTION_NAMES = ("correction", "corrections")
# The output of `audit` has both columns. Its 'label' is the label under review, not a correction.
_CORRECTION_ALIASES: columns.Aliases = (_CORRECTION_NAMES, *columns.LABEL_ALIASES)
# `audit` and `suggest` write these for the user to read.
_INFORMATIONAL_COLUMNS = ("suggestion", "score", "guess")
_CLEAR_LABEL = "(none)"


class CorrectionTable(NamedTuple):
    """The cells of a table, by example id. Blank cells are omitted.

    Attributes:
        labels: The new labels. "" clears the label.
        splits: The canonical split names.
        reviewed_labels: In a table with both columns, the `label` of each row that has no
            `correction`.
    """

    labels: dict[int, str]
    splits: dict[int, str]
    reviewed_labels: dict[int, str]


def read_correction_table(table_path: Path, paths: Sequence[str]) -> CorrectionTable:
    """Reads a table with the column `path`, and `correction` or else `label`.

    Args:
        paths: The data set's image paths, indexed by id.
    """

    def find_required_columns(cells: list[str]) -> tuple[list[int], list[int]]:
        return columns.find_path_and_label_columns(cells, columns.PATH_ALIASES, _CORRECTION_ALIASES)

    header, rows = read_table(
        table_path,
        lambda row: all(find_required_columns(row.cells)),
        "a header with the columns 'path' and either 'correction' or 'label'",
    )
    path_matches, label_matches = find_required_columns(header.cells)
    split_matches = columns.find_columns(header.cells, columns.SPLIT_ALIASES)
    path_index = columns.get_unique_column(table_path, header, path_matches, "path")
    label_index = columns.get_unique_column(table_path, header, label_matches, "label")
    split_index = columns.get_unique_column(table_path, header, split_matches, "split")
    reviewed_index = None
    if columns.find_columns(header.cells, (_CORRECTION_NAMES,)):
        matches = columns.find_columns(header.cells, columns.LABEL_ALIASES, path_index)
        reviewed_index = columns.get_unique_column(table_path, header, matches, "label")

    resolver = ImagePathResolver(Path("/"), paths)
    ids_by_path = {path: id_ for id_, path in enumerate(paths)}
    table = CorrectionTable({}, {}, {})
    first_row_numbers: dict[tuple[str, int], int] = {}
    filled_indices: set[int] = set()

    def store_cell(role: str, values: dict[int, str], id_: int, value: str, row: Row) -> None:
        first_row_number = first_row_numbers.setdefault((role, id_), row.number)
        if get_class_key(values.setdefault(id_, value)) != get_class_key(value):
            raise UserError(
                f"{table_path}: rows {first_row_number} and {row.number} give {paths[id_]} "
                f"different {role}s. Keep one of them."
            )

    for row in rows:
        columns.check_row(row, header, (path_index, label_index), table_path, ids_by_path)
        if row.cells == header.cells:
            continue
        filled_indices.update(index for index, cell in enumerate(row.cells) if cell)
        path_cell = row.get_cell(path_index)
        placeholders: list[Problem] = []
        label = columns.parse_label(row, label_index, path_cell, placeholders)
        if placeholders:
            logger.warning(f"{table_path}, {placeholders[0].detail} is read as a blank.")
        images = resolver.resolve(path_cell)
        if len(images) != 1:
            if not label:
                continue
            reason = f"could be {images[0]} or {images[1]}" if images else "is not in the data"
            raise UserError(f"{table_path}, row {row.number}: the image '{path_cell}' {reason}.")
        id_ = ids_by_path[images[0]]
        if label:
            label = "" if get_class_key(label) == _CLEAR_LABEL else normalise_label(label)
            store_cell("label", table.labels, id_, label, row)
        elif reviewed_label := row.get_cell(reviewed_index):
            table.reviewed_labels[id_] = reviewed_label
        if split := columns.parse_split(row, split_index, table_path):
            store_cell("split", table.splits, id_, split, row)

    unused_indices = filled_indices - {path_index, label_index, split_index, reviewed_index}
    unused_names = [header.cells[index] for index in sorted(unused_indices)]
    if ignored_names := [
        name for name in unused_names if normalise_column_name(name) not in _INFORMATIONAL_COLUMNS
    ]:
        logger.warning(
            f"Ignoring the columns {ignored_names} of {table_path}: only labels and splits can be "
            "changed."
        )
    return table
