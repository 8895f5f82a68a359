"""Warnings about a run that has stalled or collapsed."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

# Accepting no pseudo-labels is normal during this first fraction of a run.
_GRACE_FRACTION = 0.3
# Acceptance is averaged over the most recent steps, which are this fraction of the run.
_WINDOW_FRACTION = 0.2
_MIN_ACCEPTED_FRACTION = 0.01
_COLLAPSED_CLASS_FRACTION = 0.95
_COLLAPSED_MEAN_COSINE = -0.7


def diagnose_collapse(
    metric_rows: Sequence[Mapping[str, Any]], total_steps: int, label_counts: np.ndarray
) -> list[str]:
    """Returns warnings about a collapsed head, or pseudo-labels that are absent or collapsed.

    Args:
        metric_rows: The rows of the metric log so far.
        total_steps: The length of the run.
        label_counts: The number of training labels of each class, `[C]`.
    """
    if not metric_rows:
        return []
    last_row = metric_rows[-1]
    if last_row.get("mean_cosine", 0) < _COLLAPSED_MEAN_COSINE:
        return [
            "The head has collapsed: every class vector points away from the embeddings, where "
            "the margin has no effect on the loss. Set head.centred=True, or lower head.margin."
        ]
    if "pseudo_labels" not in last_row or last_row["step"] < _GRACE_FRACTION * total_steps:
        return []
    window_start = last_row["step"] - _WINDOW_FRACTION * total_steps
    recent_rows = [row for row in metric_rows if row["step"] > window_start]
    accepted = np.mean([list(row["pseudo_labels"].values()) for row in recent_rows], axis=0)
    if accepted.sum() < _MIN_ACCEPTED_FRACTION:
        return [
            "Almost no pseudo-labels are accepted, so the unlabelled images have no effect. "
            "Lower options.threshold, or train for more steps."
        ]
    if _is_collapsed(accepted, label_counts):
        class_name = list(last_row["pseudo_labels"])[accepted.argmax()]
        return [
            f"The pseudo-labels have collapsed onto one class, '{class_name}'. Try "
            "balanced_sampling, a method with distribution alignment, or a lower options.weight."
        ]
    return []


def diagnose_constant_predictions(
    labels: np.ndarray, predictions: np.ndarray, classes: Sequence[str], split: str
) -> list[str]:
    """Returns a warning if nearly all `predictions` `[N]` of a split are one class."""
    prediction_counts = np.bincount(predictions, minlength=len(classes))
    if not _is_collapsed(prediction_counts, np.bincount(labels, minlength=len(classes))):
        return []
    class_name = classes[int(prediction_counts.argmax())]
    return [f"The model has collapsed: it predicts '{class_name}' for nearly every {split} image."]


def _is_collapsed(prediction_counts: np.ndarray, label_counts: np.ndarray) -> bool:
    """Returns whether one class has nearly all predictions, and far more than its labels justify.

    The other classes must get less than a fifth of their fraction of the labels.
    """
    top_class = prediction_counts.argmax()
    predicted_fraction = prediction_counts[top_class] / prediction_counts.sum()
    label_fraction = label_counts[top_class] / label_counts.sum()
    return bool(
        predicted_fraction > _COLLAPSED_CLASS_FRACTION
        and 1 - predicted_fraction < (1 - label_fraction) / 5
    )
