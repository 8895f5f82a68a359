"""Predicting a label for each image, among a model's classes or a gallery's identities."""

import logging
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from semisup.data.names import get_class_key
from semisup.errors import UserError
from semisup.inference.gallery import Gallery
from semisup.inference.inputs import NO_READABLE_IMAGES_MESSAGE, ImageChunk
from semisup.inference.model import Model

logger = logging.getLogger(__name__)

UNSURE = "unsure"
UNKNOWN = "unknown"
_DEFAULT_FAR = 0.05


class Prediction(NamedTuple):
    """One image's result. An unreadable file has no label, no confidence and an empty `top`.

    Attributes:
        path: The file, or the image's index in an array.
        label: The highest-scoring class, or "unsure" or "unknown" below the threshold.
        confidence: That class's probability, or its cosine with a gallery.
        top: The highest-scoring classes with their confidences, in descending order.
    """

    path: str
    label: str | None
    confidence: float | None
    top: tuple[tuple[str, float], ...]


class Predictor(NamedTuple):
    """A scoring function with a rejection rule.

    Attributes:
        names: The C candidate labels.
        compute_scores: Maps uint8 images `[N, H, W, channels]` to scores `[N, C]`.
        threshold: The lowest score that is accepted.
        rejection_label: The label of an image whose highest score is below `threshold`.
    """

    names: Sequence[str]
    compute_scores: Callable[[np.ndarray], np.ndarray]
    threshold: float
    rejection_label: str


def build_class_predictor(
    model: Model, precision: float | None, threshold: float | None
) -> Predictor:
    """Returns a predictor of `model`'s classes. `precision` selects a calibrated threshold."""
    if precision is not None:
        threshold = model.calibration.get_confidence_threshold(precision)
    return Predictor(model.classes, model.predict_probabilities, threshold or 0, UNSURE)


def build_gallery_predictor(
    model: Model, gallery: Gallery, far: float | None, threshold: float | None
) -> Predictor:
    """Returns a predictor of `gallery`'s identities. Without `threshold`, `far` selects one."""
    far = _DEFAULT_FAR if far is None else far
    if not 0 < far < 1:
        raise UserError(f"`far` must be in (0, 1), such as 0.01; got {far}.")
    if threshold is None:
        # An impostor is compared with every identity, so each comparison gets an equal fraction.
        threshold = model.calibration.get_cosine_threshold(far / len(gallery.names))
        logger.info(f"Matching {len(gallery.names)} identities at a threshold of {threshold:.3f}.")

    def compute_cosines(images: np.ndarray) -> np.ndarray:
        return model.compute_embeddings(images) @ gallery.centroids.T

    return Predictor(gallery.names, compute_cosines, threshold, UNKNOWN)


def _make_prediction(predictor: Predictor, path: str, scores: np.ndarray, top: int) -> Prediction:
    indices = np.argsort(-scores, kind="stable")[:top] if top > 1 else [scores.argmax()]
    ranking = tuple((predictor.names[int(index)], float(scores[index])) for index in indices)
    name, confidence = ranking[0]
    label = name if confidence >= predictor.threshold else predictor.rejection_label
    return Prediction(path, label, confidence, ranking)


def predict_chunks(
    predictor: Predictor, chunks: Iterable[ImageChunk], top: int
) -> list[Prediction]:
    """Returns one prediction per image, in order, each listing the `top` best labels."""
    if predictor.threshold and predictor.rejection_label in map(get_class_key, predictor.names):
        raise UserError(
            f"The label '{predictor.rejection_label}' is reserved for images below the threshold. "
            "Rename that class."
        )
    predictions = [
        _make_prediction(predictor, path, scores, top)
        if is_readable
        else Prediction(path, None, None, ())
        for paths, images, readable_mask in chunks
        for path, scores, is_readable in zip(
            paths, predictor.compute_scores(images), readable_mask, strict=True
        )
    ]
    if predictions and not any(prediction.top for prediction in predictions):
        raise UserError(NO_READABLE_IMAGES_MESSAGE)
    return predictions
