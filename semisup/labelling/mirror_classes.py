"""Finds two classes that are mirror images of each other, such as left and right arrows.

Horizontal flips make such classes indistinguishable. An image's features are the sum of a symmetric
part, which a flip keeps, and an antisymmetric part, which it negates. Two classes are mirror images
if their centroids differ significantly in the antisymmetric part, and are almost equal in the
symmetric one. Wrong labels shrink both differences alike.
"""

import math

import numpy as np
from scipy import special

from semisup.data.dataset import Dataset
from semisup.data.images import ImageShape
from semisup.data.stage import Stage

_IMAGE_SHAPE = ImageShape(32, 32, 1)
_SAMPLE_SIZE = 2000
_MIN_PER_CLASS, _MAX_PER_CLASS = 10, 300
_ORIENTATION_COUNT = 8
# The centres of the pooling windows on each axis, in standard deviations of the edge positions.
_WINDOW_CENTRES = np.array([-1.2, 0, 1.2], np.float32)
_WINDOW_WIDTH = 0.6
_MAX_SYMMETRIC_RATIO = 0.2
_MIN_LAYOUT_OPPOSITION = 0.5
_SIGNIFICANCE_LEVEL = 1e-4
_EPSILON = 1e-6


def find_mirror_classes(dataset: Dataset, stage: Stage) -> tuple[str, str] | None:
    """Returns two classes whose training images mirror each other, or `None`."""
    groups = sorted(stage.indices_by_class, key=len, reverse=True)[: _SAMPLE_SIZE // _MIN_PER_CLASS]
    quota = min(_SAMPLE_SIZE // len(groups), _MAX_PER_CLASS)
    rng = np.random.default_rng(0)
    indices = np.concatenate([rng.permutation(group)[:quota] for group in groups])
    images = dataset.read_pixels(stage.labelled_ids[indices], _IMAGE_SHAPE)[..., 0]
    pair = find_mirror_pair(images, stage.labels[indices])
    return pair and (stage.classes[pair[0]], stage.classes[pair[1]])


def find_mirror_pair(images: np.ndarray, labels: np.ndarray) -> tuple[int, int] | None:
    """Returns two values of `labels` `[N]` whose grey `images` `[N, 32, 32]` mirror each other."""
    classes, indices = np.unique(labels, return_inverse=True)
    pixels = images.astype(np.float32)
    # Edges need no opposition: slanted letters share an asymmetry. Layouts do, since unrelated
    # patterns can both be antisymmetric.
    for compute_features, min_opposition in (
        (_compute_edge_features, -np.inf),
        (_compute_layout_features, _MIN_LAYOUT_OPPOSITION),
    ):
        features, mirrored = compute_features(pixels), compute_features(pixels[:, :, ::-1])
        p_values = _compute_mirror_p_values(features, mirrored, indices, min_opposition)
        if p_values.min() < _SIGNIFICANCE_LEVEL:
            first, second = sorted(np.unravel_index(p_values.argmin(), p_values.shape))
            return int(classes[first]), int(classes[second])
    return None


def _compute_mirror_p_values(
    features: np.ndarray, mirrored: np.ndarray, labels: np.ndarray, min_opposition: float
) -> np.ndarray:
    """Returns Bonferroni-corrected p-values `[C, C]` that two classes differ by a mirroring.

    Args:
        features: The features of the images, `[N, D]`.
        mirrored: The features of their mirror images, `[N, D]`.
        labels: `[N]`, with every value from 0 to C − 1.
        min_opposition: The lower bound on −4 a·b / |a − b|² for two antisymmetric centroids,
            which is 1 if they are opposite and 0 if they are orthogonal.
    """
    counts = np.bincount(labels)
    pair_count = max(math.comb(len(counts), 2), 1)
    distances, errors, centroids = _estimate_centroid_distances(features - mirrored, labels)
    symmetric_distances, symmetric_errors, _ = _estimate_centroid_distances(
        features + mirrored, labels
    )
    # Among many pairs, some estimate is this many standard errors too low.
    symmetric_distances += math.sqrt(2 * math.log(pair_count)) * symmetric_errors
    degrees_of_freedom = 2 * np.minimum.outer(counts, counts) - 2
    is_candidate = (
        (symmetric_distances < _MAX_SYMMETRIC_RATIO * distances)
        & (-4 * centroids @ centroids.T > min_opposition * (np.abs(distances) + _EPSILON))
        & (degrees_of_freedom > 0)
    )
    p_values = pair_count * special.stdtr(degrees_of_freedom, -distances / (errors + _EPSILON))
    return np.where(is_candidate, p_values, 1)


def _compute_layout_features(pixels: np.ndarray) -> np.ndarray:
    """Returns unit vectors `[N, 256]` of where `pixels` `[N, 32, 32]` are light and dark."""
    features = (pixels[:, ::2] + pixels[:, 1::2]).reshape(len(pixels), -1, 2) @ np.ones(2, "f4")
    return _l2_normalise(features - features.mean(1, keepdims=True))


def _compute_edge_features(pixels: np.ndarray) -> np.ndarray:
    """Returns unit vectors `[N, 72]`: histograms of edge orientations in 3×3 windows.

    The windows follow the edges' mean position and spread, and orientations have no sign. So the
    features do not depend on a shape's position, size or colour.
    """
    row_gradients, column_gradients = np.gradient(pixels, axis=(1, 2))
    energy = row_gradients**2 + column_gradients**2
    windows = []
    positions = np.arange(pixels.shape[1], dtype=np.float32)
    for axis in (2, 1):
        weights = energy.sum(axis) + _EPSILON
        weights /= weights.sum(1, keepdims=True)
        offsets = positions - (weights @ positions)[:, None]
        offsets /= np.sqrt((weights * offsets**2).sum(1, keepdims=True)) + 1
        distances = (offsets[:, None] - _WINDOW_CENTRES[:, None]) / _WINDOW_WIDTH
        windows.append(np.exp(-(distances**2) / 2))
    angles = np.arctan2(row_gradients, column_gradients)
    bins = np.rint(angles * (_ORIENTATION_COUNT / np.pi)).astype(np.int8) % _ORIENTATION_COUNT
    histograms = [
        windows[0] @ (energy * (bins == index)) @ windows[1].swapaxes(1, 2)
        for index in range(_ORIENTATION_COUNT)
    ]
    return _l2_normalise(np.sqrt(np.stack(histograms, 1).reshape(len(pixels), -1)))


def _l2_normalise(features: np.ndarray) -> np.ndarray:
    return features / (np.linalg.norm(features, axis=1, keepdims=True) + _EPSILON)


def _estimate_centroid_distances(
    features: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns unbiased squared centroid distances `[C, C]`, their standard errors, and centroids.

    Each image is projected on the line from another class's centroid to that of its own class
    without the image. A squared distance is the sum of the two classes' mean projections.
    """
    membership = np.eye(labels.max() + 1, dtype=np.float32)[labels]
    counts, sums = membership.sum(0)[:, None], membership.T @ features
    centroids = sums / counts
    own_centroids = (sums[labels] - features) / np.maximum(counts[labels] - 1, 1)
    projections = (features * own_centroids).sum(1, keepdims=True) - features @ centroids.T
    means = membership.T @ projections / counts
    variances = membership.T @ (projections - means[labels]) ** 2 / np.maximum(counts - 1, 1)
    return means + means.T, np.sqrt(variances / counts + (variances / counts).T), centroids
