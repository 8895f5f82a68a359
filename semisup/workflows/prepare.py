"""`prepare`: validates a source of images and labels, and writes a prepared directory."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from semisup.data.faces.face_alignment import build_face_aligner
from semisup.data.names import TEST
from semisup.data.partitioning import DEFAULT_HOLDOUT
from semisup.data.preparation import prepare_entries
from semisup.data.sources.archive import extract_archives
from semisup.data.sources.dispatch import get_source_name, read_source
from semisup.data.sources.entry import Entry, Problem
from semisup.data.sources.label_rows import ColumnNames
from semisup.errors import UserError
from semisup.fileio.atomic import PathLike

logger = logging.getLogger(__name__)


def prepare(
    source: PathLike,
    out: PathLike,
    *,
    labels: PathLike | Sequence[PathLike] | None = None,
    unlabelled: PathLike | Sequence[PathLike] | None = None,
    holdout: float | None = None,
    holdout_people: bool = False,
    path_column: str | None = None,
    label_column: str | None = None,
    subject_column: str | None = None,
    align: bool | None = None,
    landmarks: PathLike | None = None,
) -> dict[str, Any]:
    """Validates every image of `source`, and writes the prepared directory `out`.

    Args:
        source: A directory of class directories, a directory that `labels` describes, a pixel
            table, Parquet files, a RecordIO file, a zip archive of one of these, or `tfds:NAME`.
        out: A new or empty directory, or one that an identical call wrote.
        labels: A label table (delimited text, JSON Lines or a workbook), or several.
        unlabelled: A source of additional images whose labels are not read, or several.
        holdout: The fraction of the labelled images that becomes the test split, if the source
            has no labelled test images. `None` means 0.2.
        holdout_people: Hold out whole classes, as face verification requires.
        path_column: The name of the path column, if it is not a recognised one.
        label_column: The name of the label column, likewise.
        subject_column: The name of the column that identifies an image's subject, likewise.
        align: Detect and align the face in every photo.
        landmarks: A table of five landmarks per photo, to align faces without detection.

    Returns:
        A dict with `images` (the count), `classes`, `splits` (label counts per split and class)
        and `problems` (counts by kind). `out/problems.csv` lists the problems.
    """
    if holdout_people and holdout == 0:
        raise UserError("`holdout_people` has no effect with `holdout=0`. Omit one of them.")
    problems: list[Problem] = []
    with extract_archives(problems) as resolve_path:
        entries = read_source(
            resolve_path(source),
            problems,
            labels=list(map(resolve_path, _list_paths(labels))),
            unlabelled=list(map(resolve_path, _list_paths(unlabelled))),
            column_names=ColumnNames(path_column, label_column, subject_column),
        )
        if holdout:
            entries = _warn_about_unused_holdout(entries)
        aligner = build_face_aligner(align, resolve_path(landmarks))
        holdout = DEFAULT_HOLDOUT if holdout is None else holdout
        name = get_source_name(source)
        return prepare_entries(entries, out, name, problems, holdout, holdout_people, aligner)


def _list_paths(paths: PathLike | Sequence[PathLike] | None) -> list[PathLike]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths or ())


def _warn_about_unused_holdout(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Yields `entries`, and then logs a warning if they include labelled test images."""
    test_count = 0
    for entry in entries:
        test_count += entry.split == TEST and bool(entry.label)
        yield entry
    if test_count:
        logger.warning(
            f"The holdout is not applied: the source has its own {test_count} labelled test images."
        )
