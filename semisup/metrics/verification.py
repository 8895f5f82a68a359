"""Verification metrics from pair cosines: ROC curves, thresholds and cross-validated accuracy.

A genuine pair shows one identity, and an impostor pair two. The arguments `genuine_counts` and
`impostor_counts` are histograms `[BIN_COUNT]` from `compute_histogram`.
"""

import math
from typing import Any

import numpy as np

from semisup.errors import UserError
from semisup.metrics.classification import compute_wilson_interval

BIN_COUNT = 1 << 16
# A threshold with fewer expected false accepts gives no usable estimate of their rate.
_MIN_FALSE_ACCEPTS = 3
# insightface's grid of squared distances, 0 to 3.99, as cosines.
_CROSS_VALIDATION_THRESHOLDS = 1 - np.arange(400) / 200
_ROC_FAR_GRID = np.logspace(-6, 0, 61)


def get_bin_indices(cosines: np.ndarray) -> np.ndarray:
    """Returns the index of each cosine among `BIN_COUNT` equal bins from −1 to 1."""
    return np.clip(((cosines + 1) * (BIN_COUNT / 2)).astype(np.int32), 0, BIN_COUNT - 1)


def compute_histogram(cosines: np.ndarray) -> np.ndarray:
    """Returns counts `[BIN_COUNT]` that represent any number of cosines to within 3e-5."""
    return np.bincount(get_bin_indices(cosines).ravel(), minlength=BIN_COUNT)


def compute_cumulative_fractions(counts: np.ndarray) -> np.ndarray:
    """Returns the fraction of the cosines below each bin, counting half of those inside it."""
    return (counts.cumsum() - counts / 2) / counts.sum()


def compute_auc(genuine_counts: np.ndarray, impostor_counts: np.ndarray) -> float:
    """Returns the probability that a genuine pair has a higher cosine than an impostor pair."""
    impostor_fractions = compute_cumulative_fractions(impostor_counts)
    return float(genuine_counts @ impostor_fractions / genuine_counts.sum())


def _count_accepted(counts: np.ndarray) -> np.ndarray:
    """Returns the number of cosines at or above each bin edge, `[BIN_COUNT + 1]`."""
    return np.append(counts[::-1].cumsum()[::-1], 0)


def _compute_accept_rates(counts: np.ndarray) -> np.ndarray:
    return _count_accepted(counts) / counts.sum()


def _find_threshold_bins(impostor_counts: np.ndarray, far: float | np.ndarray) -> np.ndarray:
    """Returns the lowest bin edge whose false-accept rate is at most `far`."""
    max_false_accepts = np.floor(far * impostor_counts.sum() + 1e-6)
    return np.asarray(np.searchsorted(-_count_accepted(impostor_counts), -max_false_accepts))


def _get_edge_cosine(bin_index: int) -> float:
    return 2 * bin_index / BIN_COUNT - 1


def compute_roc(genuine_counts: np.ndarray, impostor_counts: np.ndarray) -> dict[str, list[float]]:
    """Returns the true-accept rate "tar" at each false-accept rate "far" that is resolvable."""
    fars = _ROC_FAR_GRID[_ROC_FAR_GRID * impostor_counts.sum() >= 1]
    tars = _compute_accept_rates(genuine_counts)[_find_threshold_bins(impostor_counts, fars)]
    return {"far": fars.tolist(), "tar": tars.tolist()}


def compute_metrics_at_far(
    genuine_counts: np.ndarray, impostor_counts: np.ndarray, far: float
) -> dict[str, Any]:
    """Finds the lowest threshold that accepts at most the fraction `far` of the impostor pairs.

    Returns:
        "far" and its "far_interval", the cosine "threshold" and the true-accept rate "tar".
    """
    if not 0 < far < 1:
        raise UserError(f"`far` must be in (0, 1), such as 1e-3; got {far}.")
    pair_count = int(impostor_counts.sum())
    required_count = math.ceil(_MIN_FALSE_ACCEPTS / far - 1e-6)
    if pair_count < required_count:
        raise UserError(
            f"A `far` of {far:g} requires at least {required_count:,} impostor pairs; got "
            f"{pair_count:,}. Raise it, or add identities."
        )
    bin_index = int(_find_threshold_bins(impostor_counts, far))
    measured_far = _compute_accept_rates(impostor_counts)[bin_index]
    return {
        "far": far,
        "far_interval": list(compute_wilson_interval(measured_far, pair_count)),
        "threshold": _get_edge_cosine(bin_index),
        "tar": float(_compute_accept_rates(genuine_counts)[bin_index]),
    }


def find_best_threshold(
    genuine_counts: np.ndarray, impostor_counts: np.ndarray
) -> tuple[float, float]:
    """Returns the cosine threshold with the highest balanced accuracy, and that accuracy."""
    tars, fars = _compute_accept_rates(genuine_counts), _compute_accept_rates(impostor_counts)
    accuracies = (1 + tars - fars) / 2
    best_bins = np.flatnonzero(accuracies == accuracies.max())
    return _get_edge_cosine(int(best_bins[len(best_bins) // 2])), float(accuracies.max())


def cross_validate_accuracy(
    cosines: np.ndarray, is_genuine: np.ndarray, fold_indices: np.ndarray
) -> dict[str, Any]:
    """Evaluates each fold at the best threshold of the other folds, as insightface does.

    Args:
        cosines: The cosine of each pair, `[P]`.
        is_genuine: Booleans `[P]`.
        fold_indices: The fold of each pair, `[P]`.

    Returns:
        The mean "accuracy" with its "accuracy_interval" and "fold_deviation", and the mean
        "threshold".
    """
    correct = (cosines > _CROSS_VALIDATION_THRESHOLDS[:, None]) == is_genuine
    fold_masks = fold_indices == np.unique(fold_indices)[:, None]
    correct_counts = fold_masks.astype(float) @ correct.T
    best_indices = (correct_counts.sum(0) - correct_counts).argmax(1)
    accuracies = correct_counts[np.arange(len(fold_masks)), best_indices] / fold_masks.sum(1)
    accuracy = float(accuracies.mean())
    return {
        "accuracy": accuracy,
        "accuracy_interval": list(compute_wilson_interval(accuracy, len(is_genuine))),
        "fold_deviation": float(accuracies.std()),
        "threshold": float(_CROSS_VALIDATION_THRESHOLDS[best_indices].mean()),
    }


def compute_pair_list_metrics(
    cosines: np.ndarray, is_genuine: np.ndarray, fold_indices: np.ndarray, far: float | None = None
) -> dict[str, Any]:
    """Evaluates a fixed list of pairs. The arrays are those of `cross_validate_accuracy`.

    Returns:
        The result of `cross_validate_accuracy`, "auc", "genuine_pairs", "impostor_pairs" and "roc".
        With `far`, also the result of `compute_metrics_at_far`, whose "threshold" takes precedence.
    """
    counts = compute_histogram(cosines[is_genuine]), compute_histogram(cosines[~is_genuine])
    return {
        **cross_validate_accuracy(cosines, is_genuine, fold_indices),
        "auc": compute_auc(*counts),
        "genuine_pairs": int(is_genuine.sum()),
        "impostor_pairs": int((~is_genuine).sum()),
        **({} if far is None else compute_metrics_at_far(*counts, far)),
        "roc": compute_roc(*counts),
    }


def select_top_scores(scores: np.ndarray, count: int) -> np.ndarray:
    """Returns the `count` highest of `scores` (any shape), in descending order."""
    start = max(scores.size - count, 0)
    return np.sort(np.partition(scores, start, axis=None)[start:])[::-1]


def merge_top_scores(
    top_scores: np.ndarray, scores: np.ndarray, count: int, mask: np.ndarray | None = None
) -> np.ndarray:
    """Returns the `count` highest of `top_scores` and `scores[mask]`, in descending order.

    `top_scores` is empty, or the result of an earlier call.
    """
    is_candidate = scores > (top_scores[-1] if len(top_scores) == count else -np.inf)
    if mask is not None:
        is_candidate &= mask
    return select_top_scores(np.append(top_scores, scores[is_candidate]), count)


def get_threshold_at_far(top_impostor_scores: np.ndarray, impostor_count: int, far: float) -> float:
    """Returns BLUFR's inclusive threshold: the impostor score of rank round(far × impostor_count).

    Args:
        top_impostor_scores: At least that many of the highest scores, in descending order.
        impostor_count: The total number of impostor scores.
        far: The false-accept rate.
    """
    false_accept_count = round(far * impostor_count)
    if not false_accept_count:
        return float(np.nextafter(top_impostor_scores[0], np.inf))
    return float(top_impostor_scores[false_accept_count - 1])
