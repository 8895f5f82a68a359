"""Classification metrics, with their example counts and confidence intervals."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

_Z_95 = 1.959964
_MAX_CONFUSION_MATRIX_CLASSES = 100


def compute_wilson_interval(proportion: float, count: int) -> tuple[float, float]:
    """Returns the 95% Wilson interval of a `proportion` measured on `count` examples."""
    correction = _Z_95**2 / count
    centre = (proportion + correction / 2) / (1 + correction)
    variance = correction * proportion * (1 - proportion) + correction**2 / 4
    margin = math.sqrt(variance) / (1 + correction)
    return max(0.0, centre - margin), min(1.0, centre + margin)


def compute_classification_metrics(
    labels: np.ndarray, predictions: np.ndarray, classes: Sequence[str]
) -> dict[str, Any]:
    """Compares predicted class indices with the labels.

    Args:
        labels: Class indices `[N]`.
        predictions: Class indices `[N]`.
        classes: The class names.

    Returns:
        "accuracy" and its "interval", "balanced_accuracy" (the mean recall of the classes that
        occur in `labels`), "count", "per_class" and, for up to 100 classes, "confusion".
    """
    class_count = len(classes)
    correct = labels == predictions
    accuracy = float(correct.mean())
    counts = np.bincount(labels, minlength=class_count)
    recalls = np.bincount(labels, correct, class_count) / np.maximum(counts, 1)
    metrics: dict[str, Any] = {
        "accuracy": accuracy,
        "interval": list(compute_wilson_interval(accuracy, len(labels))),
        "balanced_accuracy": float(recalls[counts > 0].mean()),
        "count": len(labels),
        "per_class": {
            name: {"recall": float(recall) if count else None, "count": int(count)}
            for name, recall, count in zip(classes, recalls, counts, strict=True)
        },
    }
    if class_count <= _MAX_CONFUSION_MATRIX_CLASSES:
        confusion = np.bincount(labels * class_count + predictions, minlength=class_count**2)
        metrics["confusion"] = confusion.reshape(class_count, -1).tolist()
    return metrics
