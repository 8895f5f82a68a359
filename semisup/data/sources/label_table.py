"""Reads a directory of images with tables that label some of them."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from semisup.data.names import TRAIN, get_class_key, restore_leading_zeros, strip_leading_zeros
from semisup.data.sources import layout
from semisup.data.sources.directories import list_images
from semisup.data.sources.entry import Entry, Problem
from semisup.data.sources.label_rows import ColumnNames, LabelRow, read_label_rows
from semisup.data.sources.path_resolver import ImagePathResolver, normalise_path
from semisup.errors import UserError

logger = logging.getLogger(__name__)


class _Annotation(NamedTuple):
    """A row that names one image.

    Attributes:
        location: The row number, preceded by the table's path if there are several tables.
    """

    row: LabelRow
    location: str


def read_labelled_directory(
    directory: Path,
    table_paths: Path | Sequence[Path],
    problems: list[Problem],
    path_column: str | None = None,
    label_column: str | None = None,
    subject_column: str | None = None,
) -> Iterator[Entry]:
    """Yields every image below `directory`. One with no row, or a blank label, is unlabelled.

    A split that no row names takes its labels from its class directories, if it has any.

    Args:
        table_paths: One label table, or several.
        problems: Receives the unmatched rows, conflicting rows and placeholder labels.
        path_column: The name of the path column, if it is not a recognised one.
        label_column: The name of the label column, likewise.
        subject_column: The name of the subject column, likewise.
    """
    table_paths = [table_paths] if isinstance(table_paths, Path) else table_paths
    names = ColumnNames(path_column, label_column, subject_column)
    files = list_images(directory)
    locations = layout.locate_images(files, directory.resolve().name)
    annotations: dict[str, list[_Annotation]] = defaultdict(list)
    tables = {path: list(read_label_rows(path, names, files, problems)) for path in table_paths}
    known_labels = {label for rows in tables.values() for row in rows for label in row.labels}
    known_labels |= {label for split, label in locations.values() if split and label}
    for table_path, raw_rows in tables.items():
        rows = _restore_label_zeros(raw_rows, known_labels)
        name_split = layout.infer_split(table_path.stem)
        prefix = f"{table_path}, " if len(table_paths) > 1 else ""
        all_matches = _match_rows(rows, table_path, directory, locations, name_split)
        for row, matches in zip(rows, all_matches, strict=True):
            location = f"{prefix}row {row.number}"
            if len(matches) == 1:
                # With train.csv and test.csv for one flat directory, the names are the splits.
                if len(table_paths) > 1 and not (row.split or locations[matches[0]].split):
                    row = row._replace(split=name_split)
                annotations[matches[0]].append(_Annotation(row, location))
                continue
            reason = (
                f"it could be {matches[0]} or {matches[1]}" if matches else "there is no such image"
            )
            problems.append(Problem("unmatched_row", row.path, f"{location}: {reason}"))
    directory_labels = _get_directory_labels(locations, annotations)
    for path, file in files.items():
        items = annotations.get(path, [])
        split = _get_unique_value("split", items, path) or locations[path].split or TRAIN
        label = _get_unique_label(items, path, problems) or directory_labels.get(path)
        yield Entry(path, file, label, split, _get_unique_value("subject", items, path) or "")


def _restore_label_zeros(rows: list[LabelRow], known_labels: set[str]) -> list[LabelRow]:
    """Returns `rows` with "7" as the known label "007", if their table lost all leading zeros."""
    labels = {label for row in rows for label in row.labels}
    padded_labels = {label for label in known_labels if strip_leading_zeros(label) != label}
    if labels & padded_labels or not (restored := restore_leading_zeros(labels, padded_labels)):
        return rows
    return [
        row._replace(labels=tuple(restored.get(label, label) for label in row.labels))
        for row in rows
    ]


def _match_rows(
    rows: list[LabelRow],
    table_path: Path,
    directory: Path,
    locations: Mapping[str, layout.ImageLocation],
    name_split: str | None,
) -> list[list[str]]:
    """Returns the images that each row could name.

    Paths start at `directory`, or at the table's own directory if more rows match from there.

    Args:
        name_split: The split in the table's file name. It, or a row's own split, selects among
            images that have one name.
    """
    table_directory = table_path.absolute().parent.resolve()

    def match_below(prefix: str) -> list[list[str]]:
        paths = [path.removeprefix(prefix) for path in locations if path.startswith(prefix)]
        resolver = ImagePathResolver(directory / prefix, paths)
        all_matches = []
        for row in rows:
            cell = row.path
            if cell.startswith(("../", "..\\")):
                cell = os.path.normpath(table_directory / normalise_path(cell))
            matches = [prefix + path for path in resolver.resolve(cell)]
            if len(matches) > 1 and (split := row.split or name_split):
                matches = [path for path in matches if locations[path].split == split] or matches
            all_matches.append(matches)
        return all_matches

    def count_unique(all_matches: list[list[str]]) -> int:
        return sum(len(matches) == 1 for matches in all_matches)

    result = match_below("")
    if directory.resolve() in table_directory.parents:
        local_result = match_below(
            f"{table_directory.relative_to(directory.resolve()).as_posix()}/"
        )
        for row, first, second in zip(rows, result, local_result, strict=True):
            if len(first) == len(second) == 1 and first != second:
                if count_unique(result) == count_unique(local_result):
                    raise UserError(
                        f"{table_path}, row {row.number}: '{row.path}' could be {first[0]} or "
                        f"{second[0]}. Move the table to {directory}, with paths relative to it."
                    )
                break
        result = max(local_result, result, key=count_unique)
    if not count_unique(result):
        raise UserError(
            f"No row of {table_path} names an image in {directory}. "
            f"Paths are relative to that directory, like '{next(iter(locations))}'."
        )
    return result


def _get_directory_labels(
    locations: Mapping[str, layout.ImageLocation], annotations: Mapping[str, list[_Annotation]]
) -> dict[str, str]:
    """Returns the class directories of the images in the splits that no table describes.

    Directories count as classes only if they include most of the tables' classes.
    """
    labels = {
        label for items in annotations.values() for item in items for label in item.row.labels
    }
    class_keys = set(map(get_class_key, labels))
    described_splits = {locations[path].split for path in annotations}
    names_by_split: dict[str, dict[str, str]] = defaultdict(dict)
    for path, (split, name) in locations.items():
        if split and name and split not in described_splits:
            names_by_split[split][path] = name
    directory_labels: dict[str, str] = {}
    for split, names in names_by_split.items():
        if len(class_keys & set(map(get_class_key, set(names.values())))) > len(class_keys) / 2:
            layout.check_sibling_directories({path: locations[path] for path in names})
            logger.info(
                f"No row names a {split} image, so that split's directories are its labels."
            )
            directory_labels |= names
    return directory_labels


def _get_unique_label(
    annotations: list[_Annotation], path: str, problems: list[Problem]
) -> str | None:
    """Returns the label in an image's rows. On conflict, records a problem and returns `None`."""
    labels = [(item.location, label) for item in annotations for label in item.row.labels]
    if len(labels) > 1 and len({get_class_key(label) for _, label in labels}) > 1:
        detail = ", ".join(f"{location}: {label}" for location, label in labels)
        problems.append(Problem("conflicting_rows", path, detail))
        return None
    return labels[0][1] if labels else None


def _get_unique_value(
    field: Literal["split", "subject"], annotations: list[_Annotation], path: str
) -> str | None:
    """Returns the non-blank value of `field` in an image's rows; raises `UserError` on conflict."""
    locations = {
        value: item.location for item in annotations if (value := getattr(item.row, field))
    }
    if len(locations) > 1:
        values = " and ".join(f"{value} ({location})" for value, location in locations.items())
        raise UserError(
            f"`labels` gives {path} more than one {field}: {values}. Keep one of those rows."
        )
    return next(iter(locations), None)
