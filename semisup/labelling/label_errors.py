"""Label error scores of a run's labels, from its agents' embeddings and the images' pixels."""

from collections.abc import Sequence

import numpy as np

from semisup.data.dataset import ImageReader
from semisup.data.images import ImageShape, load_image
from semisup.inference.dataset_outputs import split_into_chunks
from semisup.inference.model import Model
from semisup.metrics.label_scores import LabelScores, score_labels

_THUMBNAIL_SIDE = 12


def score_example_labels(
    agents: Sequence[Model],
    read_images: ImageReader,
    ids: np.ndarray,
    labels: np.ndarray,
    held_out_indices: Sequence[np.ndarray] = (),
) -> LabelScores:
    """Returns `score_labels` for the `labels` `[N]` of the examples `ids` `[N]`.

    The heads are not used, because they are the first to memorise a wrong label. Thumbnails are the
    auxiliary embeddings: they are weak evidence, but no label has affected them.
    """
    shape = ImageShape(_THUMBNAIL_SIDE, _THUMBNAIL_SIDE, agents[0].shape.channels)
    embeddings = np.empty((len(ids), len(agents) * agents[0].embedding_size), np.float16)
    thumbnails = np.empty((len(ids), np.prod(shape)), np.float16)
    for rows in split_into_chunks(np.arange(len(ids))):
        images = read_images(ids[rows])
        embeddings[rows] = np.hstack([agent.compute_embeddings(images) for agent in agents])
        pixels = np.stack([load_image(image, shape).ravel() for image in images])
        thumbnails[rows] = pixels - pixels.mean(1, keepdims=True)
    return score_labels(embeddings, labels, held_out_indices, thumbnails)


def compute_label_error_scores(
    agents: Sequence[Model], read_images: ImageReader, ids: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the log-odds against training `labels` `[N]`, and the nearest other classes `[N]`."""
    scores = score_example_labels(agents, read_images, ids, labels)
    return scores.log_odds, scores.alternatives
