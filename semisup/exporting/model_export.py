"""Serialises a model's inference function and metadata, and verifies the result."""

import dataclasses
import json
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from semisup.data.faces.face_alignment import CROP_SIDE, LANDMARK_TEMPLATE
from semisup.data.images import load_image
from semisup.errors import UserError
from semisup.exporting.formats import InferenceFn, LoadedFn, Serialiser
from semisup.inference.model import Model, compute_outputs
from semisup.models.layers import ForwardMode

_ERROR_TOLERANCE = 1e-3
_FALSE_ACCEPT_RATES = (1e-1, 1e-2, 1e-3, 1e-4)
_PREPROCESSING = (
    "Decode a JPEG with Pillow's draft at three times the input side. Reduce samples of over 8 "
    "bits to 256 equal bins of decoding.sample_range. Composite transparency over white. If "
    "decoding.icc, convert an embedded colour profile to sRGB. Apply the EXIF orientation. Convert "
    "to greyscale or RGB. Resize the whole image with Pillow's bilinear filter."
)


class ExportedModel(NamedTuple):
    """A verified export.

    Attributes:
        content: The bytes of the file.
        metadata: The JSON object that `content` includes.
        max_error: The maximum absolute difference from the model's probabilities and embeddings.
    """

    content: bytes
    metadata: dict[str, Any]
    max_error: float


def _build_metadata(model: Model, precision: float | None) -> dict[str, Any]:
    calibration = model.calibration
    rates = _FALSE_ACCEPT_RATES if calibration.impostor_cosines else ()
    alignment = {"side": CROP_SIDE, "landmarks": LANDMARK_TEMPLATE.tolist()}
    threshold = 0.0 if precision is None else calibration.get_confidence_threshold(precision)
    return {
        "model": model.id,
        "classes": model.classes,
        "image_shape": model.shape,
        "preprocessing": _PREPROCESSING,
        "decoding": model.decoding._asdict(),
        "alignment": alignment if model.aligned else None,
        "jax_version": jax.__version__,
        "temperature": calibration.temperature,
        "precision": precision,
        "unsure_below": threshold,
        "cosine_thresholds": {f"{far:g}": calibration.get_cosine_threshold(far) for far in rates},
    }


def _build_inference_fn(model: Model, confidence_threshold: float) -> InferenceFn:
    # Standard operations only: the file must not depend on the platform that exported it.
    network = model.network.clone(cpu_kernels=False)
    temperature = model.calibration.temperature

    def run_inference(images: Array) -> dict[str, Array]:
        outputs = compute_outputs(
            network, model.flip, temperature, ForwardMode(), model.variables, images
        )
        probabilities = outputs["probabilities"]
        is_confident = probabilities.max(1) >= confidence_threshold
        return outputs | {"labels": jnp.where(is_confident, probabilities.argmax(1), -1)}

    return run_inference


def _measure_max_error(model: Model, exported_fn: LoadedFn) -> float:
    """Returns the maximum absolute error on smooth random images, in batches of two sizes."""
    coarse_images = np.random.default_rng(0).integers(0, 256, (8, 6, 6, 3), np.uint8)
    images = np.stack([load_image(image, model.shape) for image in coarse_images])
    differences = []
    for batch in np.split(images, [1]):
        outputs = exported_fn(batch)
        differences.append(outputs["probabilities"] - model.predict_probabilities(batch))
        differences.append(outputs["embeddings"] - model.compute_embeddings(batch))
    return float(np.max([np.abs(difference).max() for difference in differences]))


def export_model(
    model: Model, serialise: Serialiser, precision: float | None = None
) -> ExportedModel:
    """Returns `model` serialised in float32, after comparing the result with `model`.

    Args:
        model: The model to export.
        serialise: The file format.
        precision: The exported label is -1 below the confidence threshold for this precision.

    Raises:
        UserError: If the outputs differ, or the calibration cannot support `precision`.
    """
    model = dataclasses.replace(model, network=model.network.clone(dtype=jnp.float32))
    metadata = _build_metadata(model, precision)
    function = _build_inference_fn(model, metadata["unsure_below"])
    input_spec = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("batch"), *model.shape), np.uint8)
    with jax.default_matmul_precision("highest"):
        serialised = serialise(function, input_spec, json.dumps(metadata))
        max_error = _measure_max_error(model, serialised.call)
    if not max_error < _ERROR_TOLERANCE:  # NaN fails too.
        raise UserError(
            f"The export differs from the run by {max_error:.2g}, and the tolerance is "
            f"{_ERROR_TOLERANCE:g}. No file was written."
        )
    return ExportedModel(serialised.content, metadata, max_error)
