"""Applying models to a data set's examples, one chunk of images at a time."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from semisup.data.dataset import Dataset, ImageReader
from semisup.data.names import map_class_indices
from semisup.inference.inputs import IMAGES_PER_CHUNK
from semisup.inference.model import Model, OutputName


class SplitOutputs(NamedTuple):
    """One model's outputs on N labelled examples: the input of metrics and calibration.

    Attributes:
        ids: The example ids `[N]`.
        classes: The model's class names.
        identities: The labels as the data set's class indices, `[N]`.
        labels: The labels as the model's class indices, `[N]`; -1 for a class that it lacks.
        unknown_classes: The names of the examples' classes that the model lacks.
        predictions: The model's class indices `[N]`, or `None` if it lacks a class.
        embeddings: Unit vectors `[N, D]`, or `None` without a cosine head.
        probabilities: `[K, C]` for the K examples that were requested. With many classes, all N
            rows would not fit in memory.
    """

    ids: np.ndarray
    classes: tuple[str, ...]
    identities: np.ndarray
    labels: np.ndarray
    unknown_classes: list[str]
    predictions: np.ndarray | None
    embeddings: np.ndarray | None
    probabilities: np.ndarray


def split_into_chunks(ids: np.ndarray) -> Iterator[np.ndarray]:
    """Yields consecutive slices of `ids` whose images and outputs fit in memory."""
    for start in range(0, len(ids), IMAGES_PER_CHUNK):
        yield ids[start : start + IMAGES_PER_CHUNK]


def predict_examples(model: Model, read_images: ImageReader, ids: np.ndarray) -> np.ndarray:
    """Returns the class probabilities `[N, C]` of the examples `ids`."""
    chunks = map(read_images, split_into_chunks(ids))
    return np.concatenate([model.predict_probabilities(images) for images in chunks])


def embed_examples(
    agents: Sequence[Model], read_images: ImageReader, ids: np.ndarray
) -> np.ndarray:
    """Returns every agent's unit embedding of the examples `ids`, `[N, agents, D]`."""
    embeddings = np.empty((len(ids), len(agents), agents[0].embedding_size), np.float32)
    for rows in split_into_chunks(np.arange(len(ids))):
        images = read_images(ids[rows])
        embeddings[rows] = np.stack([agent.compute_embeddings(images) for agent in agents], 1)
    return embeddings


def get_model_labels(model: Model, dataset: Dataset, ids: np.ndarray) -> np.ndarray:
    """Returns the labels of `ids` as `model`'s class indices, matched by name, or else -1."""
    return map_class_indices(dataset.classes, model.classes)[dataset.labels[ids]]


def compute_split_outputs(
    model: Model, dataset: Dataset, ids: np.ndarray, probability_mask: np.ndarray | None = None
) -> SplitOutputs:
    """Runs `model` once on the labelled examples `ids`, and returns what their metrics need.

    Args:
        ids: Example ids `[N]`. They may be empty.
        probability_mask: Booleans `[N]` that select the examples whose class probabilities are
            kept. By default none is.
    """
    identities, labels = dataset.labels[ids], get_model_labels(model, dataset, ids)
    unknown_classes = [dataset.classes[index] for index in np.unique(identities[labels < 0])]
    if probability_mask is None:
        probability_mask = np.zeros(len(ids), bool)

    names: tuple[OutputName, ...] = ()
    if not unknown_classes or probability_mask.any():
        names += ("probabilities",)
    embeddings = None
    if model.has_cosine_head:
        names += ("embeddings",)
        embeddings = np.empty((len(ids), model.embedding_size), np.float32)
    predictions = np.empty(len(ids), np.int64)
    probability_chunks = [np.empty((0, len(model.classes)), np.float32)]

    read_images = dataset.make_image_reader(model.shape)
    for rows in split_into_chunks(np.arange(len(ids) if names else 0)):
        outputs = model.run_network(read_images(ids[rows]), names)
        if "probabilities" in outputs:
            predictions[rows] = outputs["probabilities"].argmax(1)
            probability_chunks.append(outputs["probabilities"][probability_mask[rows]])
        if embeddings is not None:
            embeddings[rows] = outputs["embeddings"]
    return SplitOutputs(
        ids=ids,
        classes=model.classes,
        identities=identities,
        labels=labels,
        unknown_classes=unknown_classes,
        predictions=None if unknown_classes else predictions,
        embeddings=embeddings,
        probabilities=np.concatenate(probability_chunks),
    )
