"""FER+ (Barsoum et al., 2016): FER2013's images with the votes of ten annotators."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from data_prep.command import run_recipe
from semisup.data.names import PRIVATE_TEST, TEST, VALIDATION
from semisup.data.preparation import prepare_entries
from semisup.data.sources.columns import parse_split
from semisup.data.sources.entry import Entry, Problem
from semisup.data.sources.pixel_table import format_image_path, read_pixel_table
from semisup.errors import UserError
from semisup.fileio.tables import Row, read_records

_CLASS_NAMES = {
    "neutral": "neutral",
    "happiness": "happy",
    "surprise": "surprise",
    "sadness": "sad",
    "anger": "angry",
    "disgust": "disgust",
    "fear": "fear",
    "contempt": "contempt",
}
_VOTE_COLUMNS = (*_CLASS_NAMES, "unknown", "NF")  # NF: not a face.
# FER+ validates on FER2013's PublicTest, and tests on its PrivateTest.
_OFFICIAL_SPLITS = {TEST: VALIDATION, PRIVATE_TEST: TEST}


def _get_majority_vote(row: Row, votes_path: Path) -> str | None:
    """Returns the column with over half of the votes, ignoring columns with a single vote."""
    cells = row.cells[2:]
    if not all(cell.isdecimal() for cell in cells):
        raise UserError(f"{votes_path}, row {row.number}: votes must be integers; got {cells}.")
    counts = [int(cell) if int(cell) > 1 else 0 for cell in cells]
    return _VOTE_COLUMNS[counts.index(max(counts))] if 2 * max(counts) > sum(counts) else None


def _read_entries(
    table_path: Path, votes_path: Path, exclude_contempt: bool, problems: list[Problem]
) -> Iterator[Entry]:
    # The files are joined by row index. The digits in FER+'s image names are not row indices.
    records = read_records(votes_path, ("Usage", "Image name", *_VOTE_COLUMNS))
    rows_by_path = {format_image_path(index): row for index, row in enumerate(records)}
    for entry in read_pixel_table(table_path, problems):
        row = rows_by_path.get(entry.path)
        if row is None or parse_split(row, 0, votes_path) != entry.split:
            raise UserError(f"The rows of {votes_path} do not match {table_path} at {entry.path}.")
        vote = _get_majority_vote(row, votes_path)
        image_name = row.cells[1]
        if image_name and vote != "NF" and not (exclude_contempt and vote == "contempt"):
            yield entry._replace(label=_CLASS_NAMES.get(vote or ""))


def prepare_ferplus(
    table: Path, votes: Path, out: Path, seven: bool = False, merge: bool = False
) -> dict[str, Any]:
    """Prepares majority labels. Faces with no majority stay unlabelled; non-faces are excluded."""
    problems: list[Problem] = []
    splits = {PRIVATE_TEST: TEST} if merge else _OFFICIAL_SPLITS
    entries = (
        entry._replace(split=splits.get(entry.split, entry.split))
        for entry in _read_entries(table, votes, seven, problems)
    )
    return prepare_entries(entries, out, "ferplus", problems)


if __name__ == "__main__":
    run_recipe(
        prepare_ferplus,
        {"table": "fer2013.csv", "votes": "fer2013new.csv"},
        flags={
            "seven": "exclude the contempt class",
            "merge": "test on PublicTest and PrivateTest together",
        },
    )
