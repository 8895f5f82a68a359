"""Synthetic impostors: images that belong to no identity, for calibrating cosine thresholds.

Labelled images cannot show how an unknown identity scores, because the network was trained on
them. The pixel mean of four of them belongs to no class, and scores much as a real impostor does.
"""

from collections.abc import Sequence

import numpy as np

from semisup.data.dataset import ImageReader
from semisup.inference.dataset_outputs import embed_examples
from semisup.inference.model import Model

_IMPOSTOR_COUNT = 2048
_SOURCES_PER_IMPOSTOR = 4
_MAX_SOURCE_IMAGES = 1024


def embed_synthetic_impostors(
    agents: Sequence[Model], read_images: ImageReader, labelled_ids: np.ndarray
) -> np.ndarray:
    """Returns every agent's embedding of 2,048 blends of `labelled_ids`, `[2048, agents, D]`."""
    rng = np.random.default_rng(0)
    sources = read_images(np.sort(rng.permutation(labelled_ids)[:_MAX_SOURCE_IMAGES]))
    source_indices = rng.integers(len(sources), size=(_IMPOSTOR_COUNT, _SOURCES_PER_IMPOSTOR))

    def blend_images(rows: np.ndarray) -> np.ndarray:
        sums = sources[source_indices[rows]].sum(1, np.uint16)
        return (sums // _SOURCES_PER_IMPOSTOR).astype(np.uint8)

    return embed_examples(agents, blend_images, np.arange(_IMPOSTOR_COUNT))
