"""Metrics of a stage's labels. They use the hidden labels, which never reach training."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse, stats

from semisup.data.dataset import Dataset, ImageReader
from semisup.data.names import TEST, VALIDATION, map_class_indices
from semisup.data.stage import Stage
from semisup.evaluation.main_metrics import select_main_metrics
from semisup.inference.dataset_outputs import embed_examples
from semisup.inference.model import Model
from semisup.labelling import noise
from semisup.labelling.label_errors import compute_label_error_scores
from semisup.training.held_out import HeldOutEvaluation

_REPORTED_LABEL_ISSUE_COUNT = 24


def summarise_stage(
    agents: Sequence[Model], evaluation: HeldOutEvaluation, read_images: ImageReader
) -> dict[str, Any]:
    """Returns the label counts, noise estimates and held-out metrics at the end of a stage.

    The value of "details" holds the data of the report's plots.

    Args:
        agents: The EMA models of all agents.
        evaluation: The evaluation of the stage's last step.
    """
    dataset, stage = evaluation.dataset, evaluation.stage
    summary: dict[str, Any] = {"step": evaluation.model.step, "labels": len(stage.labelled_ids)}
    if len(scored_ids := stage.pseudo_label_records.ids):
        summary["undecided"] = len(np.setdiff1d(scored_ids, stage.labelled_ids))
        summary["new_people"] = stage.discovered_class_count
    summary |= compare_with_hidden_labels(dataset, stage)
    summary |= select_main_metrics(evaluation.validation_metrics, VALIDATION)
    summary |= select_main_metrics(evaluation.test_metrics, TEST)
    return summary | _summarise_label_noise(agents, dataset, stage, read_images)


def compare_with_hidden_labels(dataset: Dataset, stage: Stage) -> dict[str, float]:
    """Returns the accuracy of a stage's labels, measured against the data set's own labels.

    The result is empty unless the stage has injected noise or labels from rounds.
    """
    true_labels, dataset_classes = dataset.labels, _match_dataset_classes(dataset, stage)
    provided_class_count = len(stage.classes) - stage.discovered_class_count
    labels = np.full(len(dataset), -1)
    labels[stage.labelled_ids] = stage.labels
    is_correct = (labels >= 0) & (dataset_classes[labels] == true_labels)
    labelled_ids, scored_ids = (
        ids[true_labels[ids] >= 0] for ids in (stage.labelled_ids, stage.pseudo_label_records.ids)
    )
    is_known = np.isin(true_labels[scored_ids], dataset_classes[:provided_class_count])
    is_assigned = (labels[scored_ids] >= 0) & (labels[scored_ids] < provided_class_count)
    masks = {
        "true_noise": ~is_correct[labelled_ids],
        "precision": is_correct[scored_ids[is_assigned]],
        "coverage": is_assigned[is_known],
        "strangers_absorbed": is_assigned[~is_known],
        "purity": is_correct[scored_ids[labels[scored_ids] >= provided_class_count]],
    }
    if not (len(scored_ids) or masks["true_noise"].any()):
        return {}
    return {name: float(mask.mean()) for name, mask in masks.items() if len(mask)}


def _match_dataset_classes(dataset: Dataset, stage: Stage) -> np.ndarray:
    """Returns the data set's index of each stage class, `[C]`.

    A class that a round discovered maps to the most frequent hidden label of its images.
    """
    indices = map_class_indices(stage.classes, dataset.classes)[:-1]
    true_labels = dataset.labels[stage.labelled_ids]
    discovered_count = stage.discovered_class_count
    if discovered_count and (has_label := true_labels >= 0).any():
        counts = sparse.csr_array(
            (np.ones(has_label.sum()), (stage.labels[has_label], true_labels[has_label])),
            (len(stage.classes), len(dataset.classes)),
        )
        indices[-discovered_count:] = counts[-discovered_count:].argmax(axis=1)
    return indices


def _summarise_label_noise(
    agents: Sequence[Model], dataset: Dataset, stage: Stage, read_images: ImageReader
) -> dict[str, Any]:
    """Returns the noise estimate and likeliest label errors of a sample, if it has enough pairs."""
    indices = noise.sample_indices(stage.labels)
    ids, labels = stage.labelled_ids[indices], stage.labels[indices]
    embeddings = embed_examples(agents, read_images, ids).reshape(len(ids), -1)
    if (estimate := noise.estimate_noise(embeddings, labels)) is None:
        return {}
    summary: dict[str, Any] = {
        "estimated_noise": estimate.noise_rate,
        "estimated_noise_paper": estimate.noisy_pair_fraction,
    }
    error_scores, predictions = compute_label_error_scores(agents, read_images, ids, labels)
    true_labels = dataset.labels[ids]
    is_wrong = _match_dataset_classes(dataset, stage)[labels] != true_labels
    if (true_labels >= 0).all() and 0 < is_wrong.mean() < 1:
        pair_count = is_wrong.sum() * (~is_wrong).sum()
        statistic = stats.mannwhitneyu(error_scores[is_wrong], error_scores[~is_wrong])[0]
        summary["audit_auroc"] = float(statistic / pair_count)

    order = np.argsort(-error_scores, kind="stable")
    clean_indices = order[min(round(estimate.noise_rate * len(ids)), len(ids) - 1) :]
    clean_histogram = noise.compute_pair_histogram(embeddings[clean_indices], labels[clean_indices])
    label_issues = np.stack([ids, labels, predictions], 1)[order[:_REPORTED_LABEL_ISSUE_COUNT]]
    summary["details"] = estimate.to_dict() | {
        "cleaned": clean_histogram.round(5).tolist(),
        "suspects": label_issues.tolist(),
        "sample": len(ids),
    }
    return summary
