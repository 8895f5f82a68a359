"""Computes the effect of label corrections, split changes, class merges and class removals."""

import dataclasses
import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from semisup.data.class_typos import find_probable_typos
from semisup.data.correction_table import CorrectionTable
from semisup.data.dataset import Dataset
from semisup.data.names import (
    REMOVED,
    TRAIN,
    VALIDATION,
    encode_labels,
    get_class_key,
    normalise_label,
    restore_leading_zeros,
    strip_leading_zeros,
)
from semisup.data.stage import Stage
from semisup.errors import UserError, make_unknown_name_error

logger = logging.getLogger(__name__)

_MAX_TYPOS_LISTED = 20


class LabelChanges(NamedTuple):
    """The changes that one call of `relabel` requests.

    Attributes:
        labels: Maps an id to its new label. "" clears the label.
        splits: Maps an id to its requested split, which may be its current one.
        renamed: Maps the `get_class_key` of a class to its new name. "" removes the class.
        created: The `get_class_key` of each confirmed new class. An earlier merge or removal of
            such a name no longer applies.
    """

    labels: Mapping[int, str]
    splits: Mapping[int, str]
    renamed: Mapping[str, str]
    created: Collection[str]


def build_label_changes(
    dataset: Dataset,
    table: CorrectionTable,
    *,
    merge: Sequence[tuple[str, str]],
    remove: Sequence[str],
    create: Sequence[str],
    stage: Stage | None = None,
) -> LabelChanges:
    """Returns the validated changes for a label table, class merges and class removals.

    Args:
        merge: (class, new name) pairs.
        remove: The classes to remove.
        create: The new classes in `table` that are confirmed not to be typos.
        stage: The final stage of a run on `dataset`. Its discovered classes can then be merged
            and removed too.
    """
    restored = restore_leading_zeros(table.labels.values(), (*dataset.classes, *dataset.renamed))
    labels = {id_: restored.get(label, label) for id_, label in table.labels.items()}
    classes = (*dataset.classes, *(() if stage is None else stage.classes))
    table_names = {get_class_key(name): name for name in labels.values() if name}
    for name in create:
        if get_class_key(name) not in table_names:
            raise UserError(f"`create` names '{name}', which is not a label in the table.")
    renamed = _resolve_renames({*classes, *table_names.values()}, merge, remove)
    named_classes = (*create, *remove, *(name for pair in merge for name in pair))
    _check_new_classes(labels.values(), (*classes, *named_classes, *dataset.renamed))
    _check_reviewed_labels(table.reviewed_labels, dataset, stage)
    if stage is not None:
        # A discovered class has no labels in the data set, so its images come from the stage.
        class_count = len(stage.classes)
        for index in range(class_count - stage.discovered_class_count, class_count):
            if get_class_key(name := stage.classes[index]) in renamed:
                ids = stage.labelled_ids[stage.labels == index]
                uncorrected_ids = np.setdiff1d(ids, list(dataset.corrected))
                labels = dict.fromkeys(uncorrected_ids.tolist(), name) | labels
    return LabelChanges(labels, table.splits, renamed, set(map(get_class_key, create)))


def _check_new_classes(labels: Iterable[str], accepted_names: Sequence[str]) -> None:
    """Raises `UserError` if a label that is not in `accepted_names` looks like a typo."""
    accepted_keys = {"", *map(get_class_key, accepted_names)}
    spellings: dict[str, str] = {}
    new_name_counts = Counter(
        spellings.setdefault(key, label)
        for label in labels
        if (key := get_class_key(label)) not in accepted_keys
    )
    if typos := find_probable_typos(new_name_counts, accepted_names):
        descriptions = [f"'{name}' (for '{match}'?)" for name, match in typos.items()]
        omitted_count = len(typos) - _MAX_TYPOS_LISTED
        suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
        raise UserError(
            "Nothing was changed, because new classes in the table look like typos: "
            f"{', '.join(descriptions[:_MAX_TYPOS_LISTED])}{suffix}. Correct them, or confirm "
            f"each one, as in `create={next(iter(typos))}`."
        )


def _check_reviewed_labels(
    reviewed_labels: Mapping[int, str], dataset: Dataset, stage: Stage | None
) -> None:
    """Raises `UserError` if the `label` column of an audit table was edited.

    It only warns if each differing cell could be an outdated label or a round's pseudo-label.
    """

    def get_comparison_key(name: str) -> str:
        current_name = dataset.renamed.get(get_class_key(name), name)
        return strip_leading_zeros(get_class_key(current_name))

    names = get_label_names(dataset)
    trained_names = {} if stage is None else get_stage_label_names(stage)
    differing_ids = [
        id_
        for id_, label in reviewed_labels.items()
        if get_comparison_key(label)
        not in map(get_comparison_key, (names[id_], trained_names.get(id_, names[id_])))
    ]
    if not differing_ids:
        return
    edited_ids = [id_ for id_ in differing_ids if names[id_] and id_ not in dataset.corrected]
    id_ = (edited_ids or differing_ids)[0]
    message = (
        f"The table's 'label' column differs from the data in {len(differing_ids)} rows, such as "
        f"'{reviewed_labels[id_]}' for {dataset.paths[id_]}. That column is not applied: enter "
        "changes in 'correction'"
    )
    if edited_ids:
        raise UserError(f"{message}, or delete one of the two columns.")
    logger.warning(f"{message}.")


def _resolve_renames(
    classes: Iterable[str], merge: Iterable[tuple[str, str]], remove: Iterable[str]
) -> dict[str, str]:
    """Returns `LabelChanges.renamed`, with every chain of merges resolved to its final name."""
    names = {get_class_key(name): name for name in classes}
    renamed: dict[str, str] = {}
    for old_name, new_name in [*merge, *((name, "") for name in remove)]:
        old_key, new_key = get_class_key(old_name), get_class_key(new_name)
        if old_key not in names:
            raise make_unknown_name_error("class", old_name, names.values())
        target_name = renamed.get(new_key, names.get(new_key, normalise_label(new_name)))
        source_key = get_class_key(renamed.get(old_key, old_name))
        if source_key != get_class_key(target_name):
            renamed = _compose_renames(renamed, {source_key: target_name})
        else:
            logger.warning(f"'{old_name}' and '{new_name}' are already the same class.")
    return renamed


def _compose_renames(first: Mapping[str, str], second: Mapping[str, str]) -> dict[str, str]:
    """Returns the renames equivalent to `first` followed by `second`, without no-ops."""
    composed = {key: second.get(get_class_key(name), name) for key, name in first.items()}
    composed.update(second)
    return {key: name for key, name in composed.items() if key != get_class_key(name)}


def get_label_names(dataset: Dataset) -> np.ndarray:
    """Returns the class name of every example `[N]`, with "" for unlabelled."""
    return np.array([*dataset.classes, ""], object)[dataset.labels]


def get_stage_label_names(stage: Stage) -> dict[int, str]:
    """Returns the class name of each labelled example of `stage`, by id."""
    pairs = zip(stage.labelled_ids.tolist(), stage.labels, strict=True)
    return {id_: stage.classes[label] for id_, label in pairs}


def apply_label_changes(
    dataset: Dataset,
    changes: LabelChanges,
    read_splits_before_removal: Callable[[list[int]], Mapping[int, str]],
) -> Dataset:
    """Returns `dataset` with the new labels applied first, then the merges, removals and splits.

    Args:
        read_splits_before_removal: Returns the splits that removed images return to when they are
            labelled again.
    """
    earlier_renames = {k: name for k, name in dataset.renamed.items() if k not in changes.created}
    renamed = _compose_renames(earlier_renames, changes.renamed)
    for name in changes.renamed.values():  # The target of a merge is a current class again.
        renamed.pop(get_class_key(name), None)
    spellings = {get_class_key(name): name for name in dataset.classes}
    names = get_label_names(dataset)
    for id_, name in changes.labels.items():
        names[id_] = spellings.get(get_class_key(name), name)
    final_names = {name: renamed.get(get_class_key(name), name) for name in set(names)}
    classes, class_indices = encode_labels(final_names[name] for name in names)
    labels = np.array(class_indices, np.int32)

    # Exact duplicates are removed and restored together.
    splits = dataset.splits.copy()
    relabelled_ids = [id_ for id_ in changes.labels if labels[id_] >= 0]
    restored_mask = (splits == REMOVED) & np.isin(dataset.digests, dataset.digests[relabelled_ids])
    for id_, split in read_splits_before_removal(np.flatnonzero(restored_mask).tolist()).items():
        splits[id_] = split
    splits[np.isin(dataset.digests, dataset.digests[(names != "") & (labels < 0)])] = REMOVED
    table_keys = set(map(get_class_key, changes.labels.values())) - changes.renamed.keys()
    if removed_keys := sorted(key for key in table_keys if renamed.get(key) == ""):
        logger.warning(
            f"The classes {removed_keys} were removed, so the images that the table assigns to "
            "them are removed too. Name a class in `create` to bring it back."
        )

    result = dataclasses.replace(
        dataset,
        classes=classes,
        labels=labels,
        splits=splits,
        corrected=dataset.corrected | changes.labels.keys(),
        renamed=renamed,
    )
    return dataclasses.replace(result, splits=_assign_splits(result, changes.splits))


def _assign_splits(dataset: Dataset, requested_splits: Mapping[int, str]) -> np.ndarray:
    """Returns the splits `[N]`, with labelled training images moved to their requested splits.

    An image moves together with its subject, unless that subject keeps training labels. A held-out
    image never moves, so that an outdated table cannot put test images into training.
    """
    requests = {i: split for i, split in requested_splits.items() if split != dataset.splits[i]}
    movable_mask = (dataset.splits == TRAIN) & (dataset.labels >= 0)
    moving_ids = [id_ for id_ in requests if movable_mask[id_]]
    groups = dataset.get_subject_groups()
    training_groups = set(groups[np.setdiff1d(np.flatnonzero(movable_mask), moving_ids)].tolist())

    splits_by_group: dict[int, str] = {}
    kept_paths: dict[str, list[str]] = {}
    for id_, split in requests.items():
        group, path = int(groups[id_]), dataset.paths[id_]
        if dataset.splits[id_] != TRAIN:
            kept_paths.setdefault("they are not training images", []).append(path)
        elif dataset.labels[id_] < 0:
            kept_paths.setdefault("they have no label", []).append(path)
        elif group in training_groups and split == VALIDATION:  # `suggest` can request this.
            kept_paths.setdefault("their subjects have training labels", []).append(path)
        elif group in training_groups or splits_by_group.setdefault(group, split) != split:
            raise UserError(
                f"{path} cannot move to the {split} split, because its subject has labelled "
                "images in another split. Give all of them the same split."
            )
    for reason, paths in kept_paths.items():
        logger.warning(f"{len(paths)} images, such as {paths[0]}, keep their split: {reason}.")

    splits = dataset.splits.copy()
    for id_ in np.flatnonzero((splits == TRAIN) & np.isin(groups, list(splits_by_group))).tolist():
        splits[id_] = splits_by_group[groups[id_]]
    return splits
