"""Label error scores from embeddings: how much better each image fits a class other than its own.

An image is compared with its class's centroid computed without it, so the scores need no
classifier, and apply to classes that no model was trained on.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_SAMPLE_SIZE = 8192
_MAX_COMPONENT_COUNT = 256
# Added to each variance before whitening, as a fraction of the largest, to not amplify noise.
_WHITENING_RIDGE = 0.03
_VALUES_PER_CHUNK = 1 << 22
# The nearest other class counts for less than the image's own: memorisation distorts it more.
_OTHER_CLASS_WEIGHT = 0.5
# A label has even odds at this many standard deviations from the typical label of its split.
_OUTLIER_THRESHOLD = 2.5
_MIN_STANDARD_DEVIATION = 0.02
_MIN_SPLIT_SIZE = 10
# Auxiliary embeddings get full weight if they classify this fraction of the labels beyond chance.
_FULL_WEIGHT_AGREEMENT = 1 / 3


class LabelScores(NamedTuple):
    """The evidence against N labels.

    Attributes:
        log_odds: Higher for a label that is more probably wrong; positive for an outlier. `[N]`.
        alternatives: The nearest class other than the label, or -1 if there is none. `[N]`.
        is_alternative_nearer: Whether that class is nearer than the labelled one. `[N]`.
    """

    log_odds: np.ndarray
    alternatives: np.ndarray
    is_alternative_nearer: np.ndarray


class _ClassFit(NamedTuple):
    """Cosines of N images to class centroids.

    Attributes:
        own: To the image's own class without it. For a class's only image, a typical value.
        other: To the nearest other class, which is `alternatives`.
    """

    own: np.ndarray
    other: np.ndarray
    alternatives: np.ndarray

    @property
    def misfit(self) -> np.ndarray:
        return _OTHER_CLASS_WEIGHT * self.other - self.own

    def estimate_scale(self) -> tuple[float, float]:
        """Returns the median of `misfit`, and a deviation from the half without wrong labels."""
        lower, median = np.quantile(self.misfit, (0.16, 0.5)).tolist()
        return median, max(median - lower, _MIN_STANDARD_DEVIATION)


def score_labels(
    embeddings: np.ndarray,
    labels: np.ndarray,
    held_out_indices: Sequence[np.ndarray] = (),
    auxiliary_embeddings: np.ndarray | None = None,
) -> LabelScores:
    """Scores the class indices `labels` `[N]` by their images' `embeddings` `[N, D]`.

    Args:
        held_out_indices: The rows of each held-out split. All others are training rows, of which
            there must be some. A held-out label affects the scores of its own split only.
        auxiliary_embeddings: `[N, E]`, from a source that cannot have memorised the labels. They
            are weighted by how well they agree with the training labels.
    """
    training_indices = np.setdiff1d(np.arange(len(labels)), np.concatenate([[], *held_out_indices]))
    features = _whiten(embeddings, training_indices)
    sources = [(1.0, features)]
    if auxiliary_embeddings is not None:
        auxiliary = _whiten(auxiliary_embeddings, training_indices)
        weight = _compute_auxiliary_weight(features, auxiliary, labels, training_indices)
        sources = [(1 / (1 + weight), features), (weight / (1 + weight), auxiliary)]

    scores = LabelScores(np.zeros(len(labels)), np.zeros_like(labels), np.zeros(len(labels), bool))
    for indices in (training_indices, *filter(len, held_out_indices)):
        fit = _compare_with_centroids(
            sources, labels, indices, np.union1d(training_indices, indices)
        )
        # A model fits its training images best, so each split that is large enough has its own
        # scale. The others take that of the training split.
        if indices is training_indices:
            training_scale = fit.estimate_scale()
        is_large = len(indices) >= _MIN_SPLIT_SIZE
        median, deviation = fit.estimate_scale() if is_large else training_scale
        scores.log_odds[indices] = (fit.misfit - median) / deviation - _OUTLIER_THRESHOLD
        scores.alternatives[indices] = fit.alternatives
        scores.is_alternative_nearer[indices] = fit.other > fit.own
    return scores


def _normalise_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


def _split_rows(row_count: int, width: int) -> list[slice]:
    size = _VALUES_PER_CHUNK // width + 1
    return [slice(start, start + size) for start in range(0, row_count, size)]


def _whiten(embeddings: np.ndarray, fitted_indices: np.ndarray) -> np.ndarray:
    """Returns unit vectors `[N, K]` in the whitened principal components of `fitted_indices`.

    Training compresses the directions in which a memorised image differs from its class, and
    whitening restores them.
    """
    from sklearn.utils.extmath import randomized_svd

    sample_indices = fitted_indices[:: len(fitted_indices) // _SAMPLE_SIZE + 1]
    sample = _normalise_rows(embeddings[sample_indices].astype(np.float32))
    mean = sample.mean(0)
    component_count = min(*sample.shape, _MAX_COMPONENT_COUNT)
    _, values, components = randomized_svd(sample - mean, component_count, n_iter=2, random_state=0)
    projection = components.T / np.sqrt(values**2 + _WHITENING_RIDGE * values[0] ** 2 + 1e-12)
    features = np.empty((len(embeddings), component_count), np.float32)
    for rows in _split_rows(*embeddings.shape):
        centred = _normalise_rows(embeddings[rows].astype(np.float32)) - mean
        features[rows] = _normalise_rows(centred @ projection)
    return features


def _compute_auxiliary_weight(
    features: np.ndarray, auxiliary: np.ndarray, labels: np.ndarray, training_indices: np.ndarray
) -> float:
    """Returns the weight of the cosines of `auxiliary`, relative to those of `features`.

    It equalises their deviations, and falls to 0 if `auxiliary` classifies no better than chance.
    """
    indices = training_indices[:: len(training_indices) // _SAMPLE_SIZE + 1]
    main_fit, auxiliary_fit = (
        _compare_with_centroids([(1.0, vectors)], labels, indices, training_indices)
        for vectors in (features, auxiliary)
    )
    chance = 1 / max(len(np.unique(labels[training_indices])), 2)
    agreement = ((auxiliary_fit.own > auxiliary_fit.other).mean() - chance) / (1 - chance)
    deviation_ratio = main_fit.estimate_scale()[1] / auxiliary_fit.estimate_scale()[1]
    return float(np.clip(agreement / _FULL_WEIGHT_AGREEMENT, 0, 1)) * deviation_ratio


def _compare_with_centroids(
    sources: Sequence[tuple[float, np.ndarray]],
    labels: np.ndarray,
    indices: np.ndarray,
    reference_indices: np.ndarray,
) -> _ClassFit:
    """Compares the rows `indices` with the class centroids of `reference_indices`, a superset.

    Args:
        sources: Pairs of a weight and unit vectors `[N, K]`. Their weighted cosines are summed.
    """
    classes, class_indices, counts = np.unique(
        labels[reference_indices], return_inverse=True, return_counts=True
    )
    class_sums = []
    for _, features in sources:
        class_sums.append(np.zeros((len(classes), features.shape[1]), np.float32))
        for rows in _split_rows(len(reference_indices), features.shape[1]):
            np.add.at(class_sums[-1], class_indices[rows], features[reference_indices[rows]])
    all_centroids = list(map(_normalise_rows, class_sums))

    own_classes = np.searchsorted(classes, labels[indices])
    fit = _ClassFit(np.zeros(len(indices)), np.zeros(len(indices)), np.full(len(indices), -1))
    for rows in _split_rows(len(indices), max(len(classes), _MAX_COMPONENT_COUNT)):
        row_classes = own_classes[rows]
        cosines = np.zeros((len(row_classes), len(classes)), np.float32)
        for (weight, features), sums, centroids in zip(
            sources, class_sums, all_centroids, strict=True
        ):
            vectors = features[indices[rows]]
            cosines += weight * vectors @ centroids.T
            fit.own[rows] += weight * np.vecdot(
                vectors, _normalise_rows(sums[row_classes] - vectors)
            )
        cosines[np.arange(len(row_classes)), row_classes] = -np.inf
        if len(classes) > 1:
            fit.other[rows], fit.alternatives[rows] = cosines.max(1), classes[cosines.argmax(1)]
    is_alone = counts[own_classes] == 1
    fit.own[is_alone] = 1 if is_alone.all() else np.median(fit.own[~is_alone])
    return fit
