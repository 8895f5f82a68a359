"""RAF-DB's basic expressions (Li, Deng and Du, 2017), from the aligned images."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from data_prep.command import run_recipe
from semisup.data.preparation import prepare_entries
from semisup.data.sources.entry import Entry
from semisup.errors import UserError
from semisup.fileio.text import read_lines

_CLASSES = ("surprise", "fear", "disgust", "happy", "sad", "angry", "neutral")


def _read_entries(directory: Path) -> Iterator[Entry]:
    list_path = directory / "EmoLabel" / "list_patition_label.txt"  # Misspelt in the release.
    for line_number, line in enumerate(map(str.strip, read_lines(list_path)), 1):
        if match := re.fullmatch(r"((train|test)_\d+)\.jpg\s+([1-7])", line):
            stem, split, label = match.groups()
            path = f"Image/aligned/{stem}_aligned.jpg"
            yield Entry(path, directory / path, _CLASSES[int(label) - 1], split)
        elif line:
            raise UserError(
                f"{list_path}, line {line_number}: expected text like 'train_00001.jpg 5'; "
                f"got {line!r}."
            )


def prepare_rafdb(directory: Path, out: Path) -> dict[str, Any]:
    """Prepares RAF-DB with its official train and test splits."""
    return prepare_entries(_read_entries(directory), out, "rafdb")


if __name__ == "__main__":
    run_recipe(prepare_rafdb, {"directory": "the directory that contains EmoLabel/ and Image/"})
