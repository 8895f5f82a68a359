"""Parses the `class_prior` config key."""

from collections.abc import Sequence

import numpy as np

from semisup.data.names import get_class_key
from semisup.errors import UserError


def parse_class_prior(
    setting: str, classes: Sequence[str], label_counts: np.ndarray
) -> np.ndarray | None:
    """Returns the pool's class distribution `[C]`, or `None` if training estimates it.

    Args:
        setting: "labels", "uniform", "estimate", or weights as "NAME:WEIGHT,NAME:WEIGHT".
        classes: The `C` class names.
        label_counts: Training labels per class, `[C]`.
    """
    if setting == "estimate":
        return None
    weights = {"labels": label_counts, "uniform": np.ones(len(classes))}.get(setting)
    if weights is None:
        weights = _parse_weights(setting, classes)
    return (weights / weights.sum()).astype(np.float32)


def _parse_weights(setting: str, classes: Sequence[str]) -> np.ndarray:
    try:
        pairs = (pair.rsplit(":", 1) for pair in setting.split(","))
        weights = {get_class_key(name): float(weight) for name, weight in pairs}
    except ValueError:
        weights = {}
    class_keys = [get_class_key(name) for name in classes]
    all_positive = all(0 < weight < np.inf for weight in weights.values())
    if set(weights) != set(class_keys) or not all_positive:
        raise UserError(
            "class_prior must be labels, uniform, estimate, or a positive weight for each of the "
            f"{len(classes)} classes, as in '{classes[0]}:3,{classes[1]}:1'; got '{setting}'."
        )
    return np.array([weights[key] for key in class_keys])
