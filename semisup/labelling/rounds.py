"""A round: one stage's agents pseudo-label part of the pool, for the next stage to train on."""

import dataclasses
import itertools
import logging
from collections.abc import Sequence

import numpy as np

from semisup.data.dataset import Dataset
from semisup.data.names import get_class_key
from semisup.data.stage import PseudoLabelRecords, Stage
from semisup.errors import UserError
from semisup.inference.model import Model
from semisup.labelling.round_rules import assign_examples
from semisup.methods.rounds import Rounds

logger = logging.getLogger(__name__)


def validate_pool_size(stage: Stage, rounds: Rounds | None) -> None:
    """Raises `UserError` if the pool has fewer unlabelled examples than there are rounds."""
    if rounds is None:
        return
    unlabelled_count = len(np.setdiff1d(stage.pool_ids, stage.labelled_ids))
    if unlabelled_count < rounds.round_count:
        raise UserError(
            f"The data has {unlabelled_count} unlabelled training images for {rounds.round_count} "
            "rounds. Add some with `semisup prepare --unlabelled`, or hide labels with "
            "labelled_fraction."
        )


def select_round_ids(stage: Stage, rounds: Rounds, seed: int) -> np.ndarray:
    """Returns the sorted ids for the round after `stage`.

    The unlabelled examples that no round has scored are divided at random, and equally, among the
    remaining rounds. With `rounds.revisit`, the undecided examples of earlier rounds are added.
    """
    unlabelled_ids = np.setdiff1d(stage.pool_ids, stage.labelled_ids)
    unscored_ids = np.setdiff1d(unlabelled_ids, stage.pseudo_label_records.ids)
    shuffled_ids = np.random.default_rng([seed, stage.index]).permutation(unscored_ids)
    ids = np.array_split(shuffled_ids, rounds.round_count - stage.index)[0]
    if rounds.revisit:
        return np.union1d(ids, np.setdiff1d(unlabelled_ids, unscored_ids))
    return np.sort(ids)


def _make_class_names(count: int, round_number: int, dataset: Dataset, stage: Stage) -> list[str]:
    """Returns `count` names of the form `new-ROUND-0001` that no class has, or has had."""
    used_keys = set(map(get_class_key, (*dataset.classes, *dataset.renamed, *stage.classes)))
    names = (f"new-{round_number}-{index:04d}" for index in itertools.count(1))
    return list(itertools.islice((name for name in names if name not in used_keys), count))


def _merge_records(latest: PseudoLabelRecords, earlier: PseudoLabelRecords) -> PseudoLabelRecords:
    """Returns one record per id, sorted by id. `latest` takes precedence."""
    columns = [np.append(*pair) for pair in zip(latest, earlier, strict=True)]
    first_rows = np.unique(columns[0], return_index=True)[1]
    return PseudoLabelRecords(*(column[first_rows] for column in columns))


def run_labelling_round(
    agents: Sequence[Model], dataset: Dataset, stage: Stage, ids: np.ndarray, rounds: Rounds
) -> tuple[Stage, np.ndarray]:
    """Pseudo-labels the examples `ids` by `rounds.rule`. The agents' classes must be the stage's.

    Returns:
        `stage` with the accepted labels, the K new classes and a record for each of `ids`; and the
        new classes' unit vectors `[K, agents, D]`.
    """
    scores, known_classes, new_identities, new_class_vectors = assign_examples(
        agents, dataset, stage, ids, rounds.rule
    )
    new_class_count = len(new_class_vectors)
    round_number = int(stage.pseudo_label_records.rounds.max(initial=0)) + 1
    pseudo_labels = np.where(
        new_identities >= 0, len(stage.classes) + new_identities, known_classes
    )
    is_assigned = pseudo_labels >= 0
    logger.info(
        f"Round {round_number}: {(known_classes >= 0).sum()} images of known identities, "
        f"{(new_identities >= 0).sum()} of {new_class_count} new identities, and "
        f"{(~is_assigned).sum()} undecided."
    )
    labelled_ids = np.append(stage.labelled_ids, ids[is_assigned])
    labels = np.append(stage.labels, pseudo_labels[is_assigned]).astype(np.int32)
    order = labelled_ids.argsort()
    records = PseudoLabelRecords(ids, np.full(len(ids), round_number), scores)
    labelled_stage = dataclasses.replace(
        stage,
        classes=(*stage.classes, *_make_class_names(new_class_count, round_number, dataset, stage)),
        labelled_ids=labelled_ids[order],
        labels=labels[order],
        pseudo_label_records=_merge_records(records, stage.pseudo_label_records),
        discovered_class_count=stage.discovered_class_count + new_class_count,
    )
    return labelled_stage, new_class_vectors
