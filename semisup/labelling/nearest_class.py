"""Nearest-class search, in working memory that does not grow with the number of classes."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_ROWS_PER_BATCH = 512
_CLASSES_PER_TILE = 4096
_CLASSES_PER_GROUP = 64


class _Tile(NamedTuple):
    """One agent's vectors `[D, columns]` of consecutive classes, for one sub-centre."""

    agent_index: int
    first_class: int
    vectors: Array


@jax.jit
def _search_tile(embeddings: Array, vectors: Array) -> tuple[Array, Array]:
    """Returns each row's highest cosine and its column.

    `max` is far cheaper than `argmax`, so `argmax` runs only on each row's best group of columns.
    """
    cosines = jnp.matmul(embeddings, vectors, precision="highest")
    grouped = cosines.reshape(len(embeddings), -1, _CLASSES_PER_GROUP)
    group_indices = grouped.max(-1).argmax(1)
    best_groups = grouped[jnp.arange(len(embeddings)), group_indices]
    return best_groups.max(1), group_indices * _CLASSES_PER_GROUP + best_groups.argmax(1)


class NearestClassIndex:
    """Holds every agent's class vectors on the device, in tiles.

    Args:
        class_vectors: For each agent, unit vectors `[sub-centres, D, C]`.
        classes_per_tile: The number of classes that one matrix product covers.
    """

    def __init__(
        self, class_vectors: Sequence[np.ndarray], classes_per_tile: int = _CLASSES_PER_TILE
    ) -> None:
        self._tiles: list[_Tile] = []
        for agent_index, sub_centres in enumerate(class_vectors):
            for vectors in sub_centres:
                for first_class in range(0, vectors.shape[1], classes_per_tile):
                    tile = vectors[:, first_class : first_class + classes_per_tile]
                    # The padding repeats the last column, and `argmax` takes the first of a tie.
                    padding = -tile.shape[1] % _CLASSES_PER_GROUP
                    tile = np.pad(tile, ((0, 0), (0, padding)), "edge")
                    self._tiles.append(_Tile(agent_index, first_class, jnp.asarray(tile)))

    def find_nearest(self, embeddings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Searches all agents, sub-centres and classes.

        Args:
            embeddings: Unit vectors `[N, agents, D]`.

        Returns:
            Each image's highest cosine `[N]`, and its class index `[N]`.
        """
        best_cosines = np.full(len(embeddings), -np.inf, np.float32)
        best_classes = np.zeros(len(embeddings), np.int32)
        for start in range(0, len(embeddings), _ROWS_PER_BATCH):
            rows = slice(start, start + _ROWS_PER_BATCH)
            row_count = len(best_cosines[rows])
            padded = np.pad(embeddings[rows], ((0, _ROWS_PER_BATCH - row_count), (0, 0), (0, 0)))
            batches = [jnp.asarray(batch) for batch in padded.swapaxes(0, 1)]
            results = [
                _search_tile(batches[tile.agent_index], tile.vectors) for tile in self._tiles
            ]
            for tile, (cosines, columns) in zip(self._tiles, jax.device_get(results), strict=True):
                is_better = cosines[:row_count] > best_cosines[rows]
                best_cosines[rows][is_better] = cosines[:row_count][is_better]
                best_classes[rows][is_better] = tile.first_class + columns[:row_count][is_better]
        return best_cosines, best_classes
