"""Stores a stage as two files: JSON metadata, and a CSV table of every image that it uses.

The JSON keys `found` and `warm` hold `Stage.discovered_class_count` and `Stage.is_warm_start`.
"""

import csv
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from semisup.data.dataset import Dataset
from semisup.data.names import map_class_indices
from semisup.data.stage import PseudoLabelRecords, Stage
from semisup.fileio.atomic import write_json, write_text_atomically
from semisup.fileio.tables import unescape_formula, write_table
from semisup.runs.migrations import migrate_stage_metadata, migrate_stage_row

_COLUMNS = ("id", "path", "role", "label", "origin", "in_pool", "round", "score")


def write_stage(stem: Path, stage: Stage, dataset: Dataset) -> None:
    """Writes `stage` to `stem` with the suffixes .json and .csv."""
    table = io.StringIO()
    write_table(table, _COLUMNS, _generate_rows(stage, dataset))
    stem.parent.mkdir(exist_ok=True)
    metadata = {
        "classes": stage.classes,
        "found": stage.discovered_class_count,
        "warm": stage.is_warm_start,
    }
    write_json(stem.with_suffix(".json"), metadata)
    write_text_atomically(stem.with_suffix(".csv"), table.getvalue())


def _generate_rows(stage: Stage, dataset: Dataset) -> Iterator[tuple[object, ...]]:
    records = zip(*(column.tolist() for column in stage.pseudo_label_records), strict=True)
    record_cells = {id_: (round_index, f"{score:.6f}") for id_, round_index, score in records}

    # The cells role, label and origin. A later role replaces an earlier one.
    role_cells = dict.fromkeys(stage.pool_ids.tolist(), ("unlabelled", "", ""))
    role_cells |= dict.fromkeys(record_cells, ("undecided", "", ""))
    role_cells |= dict.fromkeys(stage.validation_ids.tolist(), ("validation", "", ""))
    dataset_labels = map_class_indices(dataset.classes, stage.classes)[dataset.labels]
    for id_, label in zip(stage.labelled_ids.tolist(), stage.labels, strict=True):
        if id_ in record_cells:
            origin = "round"
        else:  # "planted" is the stored value for injected label noise.
            origin = "given" if label == dataset_labels[id_] else "planted"
        role_cells[id_] = "labelled", stage.classes[label], origin

    pool_ids = set(stage.pool_ids.tolist())
    for id_ in sorted(role_cells):
        in_pool = int(id_ in pool_ids)
        yield id_, dataset.paths[id_], *role_cells[id_], in_pool, *record_cells.get(id_, ("", ""))


def _read_metadata(stem: Path) -> dict[str, Any]:
    return migrate_stage_metadata(json.loads(stem.with_suffix(".json").read_text("utf-8")))


def read_stage_classes(stem: Path) -> tuple[str, ...]:
    """Returns the class names of the stage at `stem`, without reading its table."""
    return tuple(_read_metadata(stem)["classes"])


def read_stage(stem: Path) -> Stage:
    """Returns the stage stored at `stem`, whose file name is the stage's index."""
    metadata = _read_metadata(stem)
    class_indices = {name: index for index, name in enumerate(metadata["classes"])}
    labelled_ids, labels, pool_ids, validation_ids, records = [], [], [], [], []
    with stem.with_suffix(".csv").open(encoding="utf-8", newline="") as file:
        for row in map(migrate_stage_row, csv.DictReader(file)):
            id_ = int(row["id"])
            if row["role"] == "labelled":
                labelled_ids.append(id_)
                labels.append(class_indices[unescape_formula(row["label"])])
            elif row["role"] == "validation":
                validation_ids.append(id_)
            if row["in_pool"] == "1":
                pool_ids.append(id_)
            if row["round"]:
                records.append((id_, int(row["round"]), float(row["score"])))
    ids, rounds, scores = np.array(records).reshape(-1, 3).T
    return Stage(
        index=int(stem.name),
        classes=tuple(metadata["classes"]),
        labelled_ids=np.array(labelled_ids, np.int64),
        labels=np.array(labels, np.int32),
        pool_ids=np.array(pool_ids, np.int64),
        validation_ids=np.array(validation_ids, np.int64),
        pseudo_label_records=PseudoLabelRecords(
            ids.astype(np.int64), rounds.astype(np.int64), scores
        ),
        discovered_class_count=metadata["found"],
        is_warm_start=metadata["warm"],
    )
