"""Finding pairs of classes with close centroids, which may be one identity under two names."""

import numpy as np

from semisup.data.dataset import ImageReader
from semisup.data.partitioning import compute_ranks_in_class
from semisup.inference.dataset_outputs import embed_examples, split_into_chunks
from semisup.inference.model import Model
from semisup.metrics.centroids import compute_centroids

_MAX_IMAGES_PER_CLASS = 16


def find_similar_classes(
    model: Model, read_images: ImageReader, ids: np.ndarray, labels: np.ndarray
) -> list[tuple[int, int, float]]:
    """Pairs each class in `labels` `[N]` with the class whose centroid is nearest.

    Returns:
        The lower class index, the higher one and their cosine, in descending order of cosine.
        Each pair occurs once.
    """
    sort_keys = np.random.default_rng(0).random(len(labels))
    sample_mask = compute_ranks_in_class(labels, sort_keys) < _MAX_IMAGES_PER_CLASS
    class_indices, group_indices = np.unique(labels[sample_mask], return_inverse=True)
    embeddings = embed_examples([model], read_images, ids[sample_mask])[:, 0]
    centroids = compute_centroids(embeddings, group_indices)
    cosines_by_pair = {}
    for rows in split_into_chunks(np.arange(len(centroids))):
        cosines = centroids[rows] @ centroids.T
        cosines[np.arange(len(rows)), rows] = -np.inf
        for row, nearest_row, cosine in zip(rows, cosines.argmax(1), cosines.max(1), strict=True):
            first, second = sorted(class_indices[[row, nearest_row]].tolist())
            cosines_by_pair[first, second] = float(cosine)
    pairs = [(first, second, cosine) for (first, second), cosine in cosines_by_pair.items()]
    return sorted(pairs, key=lambda pair: -pair[2])
