"""Deriving the first stage of a successor run from the final stage of a completed one."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from semisup.data.dataset import Dataset
from semisup.data.names import TRAIN, encode_labels, get_class_key, map_class_indices
from semisup.data.stage import PseudoLabelRecords, Stage
from semisup.errors import UserError


def _get_renamed_labels(stage: Stage, dataset: Dataset) -> dict[int, str]:
    """Returns the stage's labels by id, after the data set's merges: "" for a removed class."""
    names = [dataset.renamed.get(get_class_key(name), name) for name in stage.classes]
    rows = zip(stage.labelled_ids.tolist(), stage.labels, strict=True)
    return {example_id: names[label] for example_id, label in rows}


def _get_corrected_labels(dataset: Dataset) -> dict[int, str]:
    """Returns the labels that `relabel` set, by id: "" for a cleared label."""
    names = (*dataset.classes, "")
    return {example_id: names[dataset.labels[example_id]] for example_id in dataset.corrected}


def build_successor_stage(
    stage: Stage, dataset: Dataset, new_ids: np.ndarray, provided_labels: Mapping[int, str]
) -> Stage:
    """Returns `stage` as stage 0 of the next run, with every label change made since.

    Corrections and `provided_labels` override all other labels. Merges and removals apply to the
    pseudo-labels of earlier rounds too.

    Args:
        stage: The final stage of the completed run.
        dataset: The run's data set with its current labels, and the new examples.
        new_ids: The examples to add to the pool.
        provided_labels: Class names by example id.
    """
    inherited_labels = _get_renamed_labels(stage, dataset)
    manual_labels = _get_corrected_labels(dataset) | dict(provided_labels)
    removed_ids = [
        example_id
        for example_id, name in inherited_labels.items()
        if not name and example_id not in manual_labels
    ]
    training_ids = np.union1d(np.union1d(stage.pool_ids, stage.labelled_ids), new_ids)
    training_ids = np.setdiff1d(training_ids[dataset.splits[training_ids] == TRAIN], removed_ids)
    names_by_id = inherited_labels | manual_labels
    labelled_ids = [
        example_id for example_id in training_ids.tolist() if names_by_id.get(example_id)
    ]

    class_names, labels = encode_labels(names_by_id[example_id] for example_id in labelled_ids)
    first_discovered_index = len(stage.classes) - stage.discovered_class_count
    discovered_classes = set(stage.classes[first_discovered_index:]) - set(dataset.classes)
    # A stage lists the classes that rounds discovered last.
    classes = tuple(sorted(class_names, key=lambda name: name in discovered_classes))
    if len(classes) < 2:
        raise UserError(f"Training needs at least two identities; {len(classes)} would remain.")
    records = stage.pseudo_label_records
    record_mask = np.isin(records.ids, training_ids) & ~np.isin(records.ids, list(manual_labels))
    return dataclasses.replace(
        stage,
        index=0,
        classes=classes,
        labelled_ids=np.array(labelled_ids, np.int64),
        labels=map_class_indices(class_names, classes)[labels],
        pool_ids=np.intersect1d(np.union1d(stage.pool_ids, new_ids), training_ids),
        validation_ids=stage.validation_ids[dataset.labels[stage.validation_ids] >= 0],
        pseudo_label_records=PseudoLabelRecords(*(column[record_mask] for column in records)),
        is_warm_start=False,
        discovered_class_count=len(discovered_classes.intersection(classes)),
    )
