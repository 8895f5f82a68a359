"""Reads images from one directory per class, optionally below train/, val/ and test/."""

import os
from collections.abc import Iterator
from pathlib import Path

from semisup.data.image_files import is_image_file
from semisup.data.sources.entry import Entry
from semisup.data.sources.layout import label_by_directories
from semisup.errors import UserError


def list_images(directory: Path) -> dict[str, Path]:
    """Returns the non-hidden image files below `directory`, keyed and sorted by relative path."""
    if not directory.is_dir():
        raise UserError(f"Directory {directory} does not exist.")
    files = dict(sorted(_walk_images(directory, prefix="", ancestors=frozenset())))
    if not files:
        raise UserError(f"{directory} contains no image files, such as .jpg or .png.")
    return files


def _walk_images(
    directory: Path, prefix: str, ancestors: frozenset[Path]
) -> Iterator[tuple[str, Path]]:
    resolved = directory.resolve()
    if resolved in ancestors:  # A symbolic link forms a cycle.
        return
    with os.scandir(directory) as children:
        for child in children:
            if child.name.startswith(".") or child.name == "__MACOSX":
                continue
            relative_path = prefix + os.fsencode(child.name).decode(errors="backslashreplace")
            path = directory / child.name
            if child.is_dir():
                yield from _walk_images(path, f"{relative_path}/", ancestors | {resolved})
            elif is_image_file(path):
                yield relative_path, path


def read_class_directories(directory: Path) -> Iterator[Entry]:
    """Yields every image below `directory`, labelled with the name of its class directory.

    Images outside any class directory, or in one named "unlabelled", have no label.
    """
    files = list_images(directory)
    for path, (label, split) in label_by_directories(files, directory.resolve().name).items():
        yield Entry(path, files[path], label, split)
