"""`audit`: ranks the labels of every split of a run's data, the most probable errors first."""

import logging
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from semisup.data.dataset import Dataset
from semisup.data.names import REMOVED, TRAIN, encode_labels, get_class_key
from semisup.data.relabelling import get_label_names, get_stage_label_names
from semisup.errors import UserError
from semisup.fileio.atomic import PathLike
from semisup.inference.completed_run import CompletedRun, open_completed_run
from semisup.labelling.label_errors import score_example_labels

logger = logging.getLogger(__name__)

# A run has memorised if held-out labels misfit this much more often than training labels do.
_MEMORISATION_RATIO, _MEMORISATION_GAP = 3, 0.2


class LabelIssue(NamedTuple):
    """One label, and the evidence against it.

    Attributes:
        suggestion: The nearest other class, or `None` if the image fits `label` well.
        score: In [0, 1]. Above 0.5, the image fits `label` far worse than is usual in its split.
        split: The image's split in the data.
    """

    path: str
    label: str
    suggestion: str | None
    score: float
    split: str


def audit(run: PathLike, data: PathLike | Dataset | None = None) -> list[LabelIssue]:
    """Scores the labels that a completed run was trained on, and those of every held-out split.

    Held-out labels do not affect the scores of training labels.

    Args:
        run: The run directory.
        data: The run's data, if it has moved or was passed as arrays.

    Returns:
        One `LabelIssue` per label, in descending order of score.
    """
    completed = open_completed_run(run, data)
    _, dataset, stage, agents = completed
    names = _get_audited_labels(completed)
    ids = np.flatnonzero(names != "")
    classes, labels = encode_labels(names[ids])
    splits, validation_mask = dataset.splits[ids], np.isin(ids, stage.validation_ids)
    training_mask = (splits == TRAIN) & ~validation_mask
    if not training_mask.any():
        raise UserError(f"The data of {run} has no training labels left to audit.")
    held_out_indices = [np.flatnonzero((splits == name) & ~training_mask) for name in set(splits)]

    read_images = dataset.make_image_reader(agents[0].shape)
    log_odds, alternatives, is_nearer = score_example_labels(
        agents, read_images, ids, np.array(labels), held_out_indices
    )
    _warn_about_memorisation(is_nearer, training_mask)
    has_suggestion = (alternatives >= 0) & (is_nearer | (log_odds > 0))
    return [
        LabelIssue(
            path=dataset.paths[ids[row]],
            label=classes[labels[row]],
            suggestion=classes[alternatives[row]] if has_suggestion[row] else None,
            score=float(expit(log_odds[row])),
            split=str(splits[row]),
        )
        for row in np.argsort(-log_odds, kind="stable")
    ]


def _get_audited_labels(completed: CompletedRun) -> np.ndarray:
    """Returns a class name per example `[N]`, or "" for one whose label the run does not use.

    Training labels are the final stage's, with the edits that `relabel` has made since.
    """
    run, dataset, stage, _ = completed
    is_edited = dataset.compute_fingerprint() != run.fingerprint
    names = np.full(len(dataset), "", object)
    for id_, name in get_stage_label_names(stage).items():
        names[id_] = dataset.renamed.get(get_class_key(name), name)
    from_data_mask = dataset.splits != TRAIN
    from_data_mask[stage.validation_ids] = True
    from_data_mask[list(dataset.corrected) if is_edited else []] = True
    names[from_data_mask] = get_label_names(dataset)[from_data_mask]
    names[dataset.splits == REMOVED] = ""
    return names


def _warn_about_memorisation(misfit_mask: np.ndarray, training_mask: np.ndarray) -> None:
    if training_mask.all():
        return
    training, held_out = misfit_mask[training_mask].mean(), misfit_mask[~training_mask].mean()
    if held_out > max(_MEMORISATION_RATIO * training, training + _MEMORISATION_GAP):
        logger.warning(
            f"{training:.0%} of the training images and {held_out:.0%} of the held-out images are "
            "nearer to another class, so the run has memorised training labels. Use the ranking: "
            "a low score does not show that a label is right."
        )
