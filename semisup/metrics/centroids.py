"""Centroids of groups of embeddings on the unit sphere."""

import numpy as np


def compute_centroids(embeddings: np.ndarray, group_indices: np.ndarray) -> np.ndarray:
    """Returns the L2-normalised mean embedding of each group, `[G, ..., D]`.

    Args:
        embeddings: `[N, ..., D]`.
        group_indices: `[N]`. Every index from 0 to G − 1 must occur.
    """
    sums = np.zeros((group_indices.max(initial=-1) + 1, *embeddings.shape[1:]), np.float32)
    np.add.at(sums, group_indices, embeddings)
    return sums / np.linalg.norm(sums, axis=-1, keepdims=True)
