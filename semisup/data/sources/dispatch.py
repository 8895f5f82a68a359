"""Selects the reader for the `source` argument of `prepare`."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

from semisup.data.sources import directories, parquet, pixel_table, recordio, tfds_catalogue
from semisup.data.sources.entry import Entry, Problem
from semisup.data.sources.label_rows import ColumnNames
from semisup.data.sources.label_table import read_labelled_directory
from semisup.errors import UserError
from semisup.fileio.atomic import PathLike


def get_source_name(source: PathLike) -> str:
    """Returns the name that reports show for the data set prepared from `source`."""
    return Path(source).resolve().stem.removeprefix(tfds_catalogue.PREFIX)


def read_source(
    source: PathLike,
    problems: list[Problem],
    *,
    labels: Sequence[PathLike],
    unlabelled: Sequence[PathLike],
    column_names: ColumnNames,
) -> Iterator[Entry]:
    """Returns a lazy iterator over the entries of `source`, which appends to `problems`.

    The other arguments are those of `semisup.prepare`.
    """
    entries = _read_main_source(source, problems, labels, column_names)
    pool_paths = [Path(path).resolve() for path in unlabelled]
    for index, pool_path in enumerate(pool_paths):
        # The prefix keeps the image paths unique, if two pools have one name.
        is_repeated = any(other.name == pool_path.name for other in pool_paths[:index])
        prefix = f"{pool_path.name} ({index + 1})" if is_repeated else pool_path.name
        # A pool directory among the class directories is not a class.
        is_nested = not labels and Path(source).resolve() in pool_path.parents
        entries = _append_unlabelled(entries, _read_pool(pool_path, prefix, problems), is_nested)
    return entries


def _read_main_source(
    source: PathLike, problems: list[Problem], labels: Sequence[PathLike], names: ColumnNames
) -> Iterator[Entry]:
    path, tfds_name = Path(source), tfds_catalogue.parse_tfds_name(source)
    if tfds_name is None and not path.exists():
        raise UserError(f"The source {source} does not exist.")
    if labels:
        if not path.is_dir():
            raise UserError(f"`labels` describes a directory of images, and {source} is not one.")
        return read_labelled_directory(path, list(map(Path, labels)), problems, *names)

    def reject_options(*parameters: str) -> None:
        if unused := [name for name in parameters if getattr(names, name) is not None]:
            raise UserError(
                f"`{unused[0]}` names a column of a label table, and {source} has no such column. "
                "Omit it, or pass the table as `labels`."
            )

    reject_options("path_column")
    if tfds_name is None and (parquet_files := parquet.find_parquet_files(path)):
        return parquet.read_parquet(
            path, parquet_files, problems, names.label_column, names.subject_column
        )
    if tfds_name is None and not path.is_dir() and path.suffix.lower() != recordio.SUFFIX:
        return pixel_table.read_pixel_table(
            path, problems, names.label_column, names.subject_column
        )
    reject_options("label_column", "subject_column")
    if tfds_name is not None:
        return tfds_catalogue.read_tfds(tfds_name)
    return (
        directories.read_class_directories(path) if path.is_dir() else recordio.read_recordio(path)
    )


def _read_pool(path: Path, prefix: str, problems: list[Problem]) -> Iterator[Entry]:
    """Yields the images at `path` as unlabelled training images, with `prefix` in their paths."""
    pool_problems: list[Problem] = []
    if parquet_files := parquet.find_parquet_files(path):
        entries = parquet.read_parquet(path, parquet_files, pool_problems, labelled=False)
    elif not path.is_file():
        entries = (Entry(*item) for item in directories.list_images(path).items())
    elif path.suffix.lower() == recordio.SUFFIX:
        entries = recordio.read_recordio(path)
    else:
        entries = pixel_table.read_unlabelled_pixel_table(path, pool_problems)
    for entry in entries:
        yield Entry(f"{prefix}/{entry.path}", entry.image)
    problems += [item._replace(path=f"{prefix}/{item.path}") for item in pool_problems]


def _append_unlabelled(
    entries: Iterable[Entry], pool: Iterator[Entry], prefer_unlabelled: bool
) -> Iterator[Entry]:
    """Yields `entries`, then `pool`. A file that is in both is yielded once.

    Args:
        prefer_unlabelled: Yield such a file from `pool`, and drop its item in `entries`.
    """
    resolve_directory = functools.cache(Path.resolve)

    def resolve_file(entry: Entry) -> Path | None:
        if not isinstance(entry.image, Path):
            return None
        return resolve_directory(entry.image.parent) / entry.image.name

    # Listing the pool's files first also reports a missing pool before any image is decoded.
    pool_files: dict[Path | None, Entry] = {}
    for entry in pool:
        if (file := resolve_file(entry)) is None:
            pool = chain([entry], pool)  # Images that are not files are streamed.
            break
        pool_files[file] = entry
    for entry in entries:
        file = resolve_file(entry)
        if not (prefer_unlabelled and file in pool_files):
            pool_files.pop(file, None)
            yield entry
    yield from chain(pool_files.values(), pool)
