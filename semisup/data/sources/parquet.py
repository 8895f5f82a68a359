"""Reads image data sets in Parquet files, as the Hugging Face Hub stores them."""

import contextlib
import json
import logging
import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING, Any, NamedTuple

from semisup.data.image_files import is_image_file
from semisup.data.names import TRAIN, UNLABELLED_NAMES, get_class_key, parse_split_name
from semisup.data.sources import columns
from semisup.data.sources.entry import Entry, Problem
from semisup.errors import UserError

if TYPE_CHECKING:
    import pyarrow
    from pyarrow.parquet import ParquetFile

logger = logging.getLogger(__name__)

_SUFFIX = ".parquet"
# A Hub repository has few other files, so the search ends early in a directory of images.
_MAX_OTHER_FILES = 1000
_ROWS_PER_BATCH = 64
_SHARD_PATTERN = re.compile(r"(?P<name>.+)-\d+-of-(?P<count>\d+)(-\w+)?")
_IMAGE_ALIASES: columns.Aliases = (("image", "img"),)
_SPLIT_ALIASES: columns.Aliases = (("split",),)


class _Columns(NamedTuple):
    """The column names in one file. `classes` is the names of a `ClassLabel` column's indices."""

    image: str
    label: str | None
    split: str | None
    subject: str | None
    classes: list[str]


def find_parquet_files(source: Path) -> list[Path]:
    """Returns the files of the Parquet data set at `source`, sorted; `[]` if it is not one."""
    if not source.is_dir():
        return [source] if source.suffix.lower() == _SUFFIX and source.exists() else []
    files: list[Path] = []
    other_files: list[Path] = []
    for parent, directory_names, file_names in os.walk(source):
        directory_names[:] = [name for name in directory_names if not name.startswith(".")]
        for name in (name for name in file_names if not name.startswith(".")):
            is_parquet = name.lower().endswith(_SUFFIX)
            (files if is_parquet else other_files).append(Path(parent, name))
            if len(other_files) > _MAX_OTHER_FILES:
                return []
    if not files:
        return []
    image_files = list(filter(is_image_file, other_files))
    if not any(map(_has_image_column, files)):
        return [] if image_files else sorted(files)  # `read_parquet` names the missing column.
    if image_files:
        logger.warning(
            f"{source} is read as a Parquet data set, so {len(image_files)} image files that are "
            f"not among its rows, such as {image_files[0]}, are not read as examples."
        )
    return sorted(filter(_has_image_column, files))


def read_parquet(
    source: Path,
    files: list[Path],
    problems: list[Problem],
    label_column: str | None = None,
    subject_column: str | None = None,
    labelled: bool = True,
) -> Iterator[Entry]:
    """Yields one entry per row of `files`, which are `find_parquet_files(source)`.

    Args:
        problems: Receives the rows that have no image.
        label_column: The name of the label column, if it is not a recognised one.
        subject_column: The name of the subject column, likewise.
        labelled: If false, every row is an unlabelled training image.
    """
    splits = _assign_splits(source, files)
    columns_by_file = {}
    for file in files:
        with _open_file(file) as reader:
            schema = reader.schema_arrow
            columns_by_file[file] = _select_columns(
                file, schema, label_column, subject_column, labelled
            )
    for role, name in (("label", label_column), ("subject", subject_column)):
        if name and not any(getattr(selected, role) for selected in columns_by_file.values()):
            raise UserError(
                f"{source} has no column '{name}'. Set `{role}_column` to one of {schema.names}."
            )
    for file, selected in columns_by_file.items():
        prefix = file.relative_to(source if source.is_dir() else file.parent).with_suffix("")
        split = splits[file] if labelled else TRAIN
        for index, row in enumerate(_read_rows(file, selected)):
            path = f"{prefix.as_posix()}/{index}"
            cell = row[selected.image]
            cell = cell if isinstance(cell, dict) else {"bytes": cell}
            if file_name := cell.get("path"):
                path += f"/{PureWindowsPath(file_name).name}"
            elif not cell["bytes"]:
                problems.append(Problem("unreadable", path, "its row has no image"))
                continue
            yield Entry(
                path,
                cell["bytes"] or file.parent / cell["path"],
                _parse_label(row.get(selected.label), selected.classes, file, index),
                parse_split_name(str(row.get(selected.split) or "")) or split,
                get_class_key(_parse_label(row.get(selected.subject), [], file, index) or ""),
            )


@contextlib.contextmanager
def _open_file(file: Path) -> Iterator["ParquetFile"]:
    import pyarrow.parquet

    try:
        # Given a path, pyarrow would interpret a URI and open a remote file system.
        with file.open("rb") as stream:
            yield pyarrow.parquet.ParquetFile(stream, pre_buffer=False)
    except (pyarrow.ArrowException, OSError, UnicodeError, json.JSONDecodeError) as error:
        raise UserError(
            f"{file} is truncated, corrupt or a Git LFS pointer ({str(error).strip()}). "
            "Download it again."
        ) from error


def _read_rows(file: Path, selected: _Columns) -> Iterator[dict[str | None, Any]]:
    names = {selected.image, selected.label, selected.split, selected.subject} - {None}
    with _open_file(file) as reader:
        for batch in reader.iter_batches(_ROWS_PER_BATCH, columns=list(names)):
            yield from batch.to_pylist()


def _has_image_column(file: Path) -> bool:
    with _open_file(file) as reader:
        return bool(_list_image_columns(reader.schema_arrow))


def _list_image_columns(schema: "pyarrow.Schema") -> list[str]:
    """Returns the columns of encoded bytes, which may be in a struct with a `path`."""
    from pyarrow import types

    def is_image_type(data_type: "pyarrow.DataType") -> bool:
        if types.is_struct(data_type):
            return data_type.get_field_index("bytes") >= 0
        return types.is_binary(data_type) or types.is_large_binary(data_type)

    return [field.name for field in schema if is_image_type(field.type)]


def _select_columns(
    file: Path,
    schema: "pyarrow.Schema",
    label_column: str | None,
    subject_column: str | None,
    labelled: bool,
) -> _Columns:
    def find_names(aliases: columns.Aliases, names: list[str] = schema.names) -> list[str]:
        return [names[index] for index in columns.find_columns(names, aliases)]

    image_names = _list_image_columns(schema)
    image_names = find_names(_IMAGE_ALIASES, image_names) or image_names
    if len(image_names) != 1:
        raise UserError(
            f"{file} must have one column of encoded images, or one named 'image' among several; "
            f"its columns are {schema.names}."
        )
    if not labelled:
        return _Columns(image_names[0], None, None, None, [])

    classes_by_column = _read_class_names(schema)
    label_names = find_names(columns.get_aliases(label_column, columns.LABEL_ALIASES))
    if label_column is None:
        # A `ClassLabel` feature outranks a column that only has a recognised name.
        class_columns = [name for name in label_names if name in classes_by_column]
        label_names = class_columns or list(classes_by_column) or label_names
    if len(label_names) > 1:
        raise UserError(
            f"In {file}, any of the columns {label_names} could hold the label. Name one with "
            "`label_column`."
        )
    subject_names = find_names(columns.get_aliases(subject_column, columns.SUBJECT_ALIASES))
    label, split, subject = (
        next(iter(names), None)
        for names in (label_names, find_names(_SPLIT_ALIASES), subject_names)
    )
    return _Columns(image_names[0], label, split, subject, classes_by_column.get(label or "", []))


def _read_class_names(schema: "pyarrow.Schema") -> dict[str, list[str]]:
    """Returns the class names of each `ClassLabel` feature in the schema's metadata."""
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    return {
        name: _make_unique(list(map(str, feature.get("names") or [])))
        for name, feature in (metadata.get("info", {}).get("features") or {}).items()
        if name in schema.names
        and isinstance(feature, dict)
        and feature.get("_type") == "ClassLabel"
    }


def _make_unique(names: list[str]) -> list[str]:
    """Appends the index to names that would otherwise be one class, such as "a" and "A"."""
    counts = Counter(map(get_class_key, names))
    return [
        name if counts[get_class_key(name)] == 1 else f"{name} ({index})"
        for index, name in enumerate(names)
    ]


def _parse_label(value: object, classes: list[str], file: Path, row_index: int) -> str | None:
    """Returns the class name for a cell, or `None` for null, NaN and -1."""
    if value is None or value != value or value == -1:  # Only NaN differs from itself.
        return None
    if isinstance(value, list | dict):
        raise UserError(
            f"{file}, row index {row_index}: the label is a {type(value).__name__}. Name a column "
            "with one label per image in `label_column`."
        )
    if not classes or not isinstance(value, int):
        return str(value)
    if not 0 <= value < len(classes):
        raise UserError(
            f"{file}, row index {row_index}: the label {value} is not an index into its "
            f"{len(classes)} class names. Correct the file."
        )
    return classes[value]


def _assign_splits(source: Path, files: list[Path]) -> dict[Path, str]:
    """Returns each file's split, from names such as `test-00000-of-00002` and `test/0000`.

    Beside a training split, an unrecognised one such as "extra" keeps its name.
    """
    names, splits, configurations = {}, {}, set()
    shard_counts: Counter[tuple[Path, str, int]] = Counter()
    for file in files:
        shard = _SHARD_PATTERN.fullmatch(file.stem)
        if shard and source.is_dir():
            shard_counts[file.parent, shard["name"], int(shard["count"])] += 1
        directory_split = _find_split(file.parent.name) if source in file.parent.parents else None
        is_in_split_directory = bool(directory_split) or file.stem.isdigit()
        names[file] = (
            shard["name"] if shard else file.parent.name if file.stem.isdigit() else file.stem
        )
        splits[file] = _find_split(names[file]) or directory_split
        configurations.add(str(file.parent.parent if is_in_split_directory else file.parent))
    if len(configurations) > 1:
        raise UserError(
            f"{source} holds several data sets: {sorted(configurations)[:5]}. Pass one of those "
            "directories."
        )
    for (_, name, expected_count), count in shard_counts.items():
        if count < expected_count:
            logger.warning(f"{source} has only {count} of the {expected_count} shards of '{name}'.")
    has_training_split = TRAIN in splits.values()
    return {file: splits[file] or (names[file] if has_training_split else TRAIN) for file in files}


def _find_split(name: str) -> str | None:
    """Returns the split that `name` is, or else that one of its words is."""
    for word in (name, *reversed(re.split(r"[\W_\d]+", name))):
        if split := TRAIN if word.casefold() in UNLABELLED_NAMES else parse_split_name(word):
            return split
    return None
