"""FER2013 (Carrier and Courville, 2013): `fer2013.csv` or `icml_face_data.csv`."""

from pathlib import Path
from typing import Any

from data_prep.command import run_recipe
from semisup.data.names import PRIVATE_TEST, TEST
from semisup.data.preparation import prepare_entries
from semisup.data.sources.entry import Problem
from semisup.data.sources.pixel_table import get_fer2013_class_name, read_pixel_table


def prepare_fer2013(table: Path, out: Path, merge: bool = False) -> dict[str, Any]:
    """Prepares FER2013 or a subset. PublicTest becomes test, and PrivateTest private_test."""
    problems: list[Problem] = []
    entries = (
        entry._replace(
            label=get_fer2013_class_name(entry.label),
            split=TEST if merge and entry.split == PRIVATE_TEST else entry.split,
        )
        for entry in read_pixel_table(table, problems)
    )
    return prepare_entries(entries, out, "fer2013", problems)


if __name__ == "__main__":
    run_recipe(prepare_fer2013, {"table": "fer2013.csv"}, flags={"merge": "merge both test splits"})
