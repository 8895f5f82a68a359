"""The history of a prepared directory's labels, from which edits are undone.

Before each edit, the manifest is copied to `labels/history/EDIT_ID.json`. Label tables are never
changed or deleted, so putting that copy back restores the earlier state exactly. The directories
that one edit changes share its id.
"""

import csv
import json
import time
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from semisup.data import migrations, store
from semisup.data.names import REMOVED, TRAIN, encode_labels, get_class_key
from semisup.errors import UserError
from semisup.fileio.atomic import write_json
from semisup.fileio.tables import unescape_formula

_HISTORY_DIRECTORY = "labels/history"


def create_edit_id(directories: Sequence[Path]) -> int:
    """Returns an id above that of every recorded edit: normally the time in nanoseconds."""
    return max(time.time_ns(), _get_latest_edit_id(directories) + 1)


def record_state(directory: Path, edit_id: int) -> None:
    """Records the current labels of `directory` as the state before the edit `edit_id`."""
    path = _get_record_path(directory, edit_id)
    path.parent.mkdir(exist_ok=True)
    write_json(path, _read_json(directory / store.MANIFEST_FILE))


def list_last_edited(directories: Sequence[Path]) -> list[Path]:
    """Returns those of `directories` that the latest edit changed.

    Raises:
        UserError: There is no edit to undo.
    """
    if edit_id := _get_latest_edit_id(directories):
        return [path for path in directories if _get_record_path(path, edit_id).exists()]
    # Version 0.4.0 recorded no ids, so its edits are undone in one directory at a time.
    for directory in reversed(directories):
        if next(_generate_earlier_tables(directory), None):
            return [directory]
    raise UserError(f"{directories[0]} has no edit to undo.")


def undo_last_edit(directory: Path) -> None:
    """Restores the manifest from before the latest edit of `directory`."""
    manifest_path = directory / store.MANIFEST_FILE
    if edit_ids := _list_edit_ids(directory):
        _get_record_path(directory, edit_ids[-1]).replace(manifest_path)
    else:
        write_json(manifest_path, _reconstruct_previous_manifest(directory))


def read_splits_before_removal(directory: Path, ids: Collection[int]) -> dict[int, str]:
    """Returns the last split that each of the removed `ids` had, or else the training split."""
    splits: dict[int, str] = {}
    for table_name in _generate_earlier_tables(directory):
        if len(splits) == len(ids):
            break
        earlier_splits = _read_column(directory / table_name, "split")
        splits = {i: earlier_splits[i] for i in ids if earlier_splits[i] != REMOVED} | splits
    return dict.fromkeys(ids, TRAIN) | splits


def _reconstruct_previous_manifest(directory: Path) -> dict[str, Any]:
    """Returns the manifest from before an edit that has no record, derived from its label table."""
    manifest = migrations.migrate_manifest(_read_json(directory / store.MANIFEST_FILE))
    table_name = next(_generate_earlier_tables(directory))
    classes, _ = encode_labels(_read_column(directory / table_name, "label"))
    class_keys, targets = set(map(get_class_key, classes)), {"", *classes}
    renamed = {
        key: name
        for key, name in manifest["renamed"].items()
        if key not in class_keys and name in targets
    }
    return manifest | {"labels": table_name, "classes": classes, "renamed": renamed}


def _generate_earlier_tables(directory: Path) -> Iterator[str]:
    """Yields the names of the label tables that undoing would restore, newest first."""
    table_name = _read_json(directory / store.MANIFEST_FILE)["labels"]
    for edit_id in reversed(_list_edit_ids(directory)):
        yield (table_name := _read_json(_get_record_path(directory, edit_id))["labels"])
    # Edits without a record wrote consecutive versions.
    for path in sorted(directory.glob(f"labels/{'[0-9]' * 4}.csv"), reverse=True):
        if path.name < Path(table_name).name:
            yield path.relative_to(directory).as_posix()


def _get_record_path(directory: Path, edit_id: int) -> Path:
    return directory / _HISTORY_DIRECTORY / f"{edit_id}.json"


def _list_edit_ids(directory: Path) -> list[int]:
    return sorted(int(path.stem) for path in (directory / _HISTORY_DIRECTORY).glob("[0-9]*.json"))


def _get_latest_edit_id(directories: Sequence[Path]) -> int:
    return max((edit_id for path in directories for edit_id in _list_edit_ids(path)), default=0)


def _read_json(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text("utf-8"))


def _read_column(table_path: Path, name: str) -> list[str]:
    with table_path.open(encoding="utf-8-sig", newline="") as file:
        return [unescape_formula(row[name]) for row in csv.DictReader(file)]
