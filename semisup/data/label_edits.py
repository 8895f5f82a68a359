"""Writes and undoes label edits in prepared directories. Images are never rewritten."""

import contextlib
import functools
import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from semisup.data import label_history, store
from semisup.data.dataset import Dataset
from semisup.data.names import REMOVED
from semisup.data.relabelling import LabelChanges, apply_label_changes, get_label_names

logger = logging.getLogger(__name__)

_MAX_CLASSES_LOGGED = 20


def write_label_changes(directories: Sequence[Path], changes: LabelChanges) -> dict[str, Any]:
    """Writes `changes` as one edit, and returns the result of `relabel`.

    Args:
        directories: The ids in `changes` refer to the concatenation of their data sets.
    """
    with _lock_labels(directories):
        before, after, offset = list(map(store.read_dataset, directories)), [], 0
        for directory, dataset in zip(directories, before, strict=True):
            read_splits = functools.partial(label_history.read_splits_before_removal, directory)
            own_changes = _slice_changes(changes, offset, len(dataset))
            after.append(apply_label_changes(dataset, own_changes, read_splits))
            offset += len(dataset)

        # Every check has passed, so an invalid change writes nothing.
        edit_id, changed_directories = label_history.create_edit_id(directories), []
        for directory, old, new in zip(directories, before, after, strict=True):
            metadata_changed = old.corrected != new.corrected or old.renamed != new.renamed
            if metadata_changed or any(_count_changes(old, new).values()):
                label_history.record_state(directory, edit_id)
                store.write_labels(directory, new, old.name)
                changed_directories.append(directory)
    result = _summarise_edit(before, after, changed_directories)
    if new_classes := result["new_classes"]:
        logger.warning(f"These classes are new: {new_classes[:_MAX_CLASSES_LOGGED]}.")
    return result


def undo_label_changes(directories: Sequence[Path]) -> dict[str, Any]:
    """Undoes the latest edit of `directories`, and returns the result of `relabel`."""
    with _lock_labels(directories):
        before = list(map(store.read_dataset, directories))
        changed_directories = label_history.list_last_edited(directories)
        for directory in changed_directories:
            label_history.undo_last_edit(directory)
        after = list(map(store.read_dataset, directories))
    return _summarise_edit(before, after, changed_directories)


@contextlib.contextmanager
def _lock_labels(directories: Sequence[Path]) -> Iterator[None]:
    with contextlib.ExitStack() as locks:
        for directory in directories:
            locks.enter_context(store.lock_labels(directory))
        yield


def _slice_changes(changes: LabelChanges, offset: int, count: int) -> LabelChanges:
    """Returns the changes to the `count` ids from `offset`, with ids relative to `offset`."""

    def slice_values(values: Mapping[int, str]) -> dict[int, str]:
        return {id_ - offset: value for id_, value in values.items() if 0 <= id_ - offset < count}

    return changes._replace(
        labels=slice_values(changes.labels), splits=slice_values(changes.splits)
    )


def _summarise_edit(
    before: Sequence[Dataset], after: Sequence[Dataset], changed_directories: Sequence[Path]
) -> dict[str, Any]:
    counts: Counter[str] = Counter()
    for old, new in zip(before, after, strict=True):
        counts.update(_count_changes(old, new))
    old_classes, classes = (
        {name for dataset in datasets for name in dataset.classes} for datasets in (before, after)
    )
    return {
        **counts,
        "new_classes": sorted(classes - old_classes),
        "directories": [str(directory.resolve()) for directory in changed_directories],
    }


def _count_changes(before: Dataset, after: Dataset) -> dict[str, int]:
    old_names, new_names = get_label_names(before), get_label_names(after)
    was_labelled, is_labelled = old_names != "", new_names != ""
    was_removed, is_removed = before.splits == REMOVED, after.splits == REMOVED
    masks = {
        "added": ~was_labelled & is_labelled,
        "changed": was_labelled & is_labelled & (old_names != new_names),
        "cleared": was_labelled & ~is_labelled & (was_removed | ~is_removed),
        "removed": ~was_removed & is_removed,
        "restored": was_removed & ~is_removed,
        "moved": ~was_removed & ~is_removed & (before.splits != after.splits),
    }
    return {kind: int(mask.sum()) for kind, mask in masks.items()}
