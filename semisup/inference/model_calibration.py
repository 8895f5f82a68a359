"""Calibrating a trained model: chooses the examples, and passes their outputs to `metrics`."""

import numpy as np

from semisup.data.dataset import Dataset
from semisup.data.stage import Stage
from semisup.inference.dataset_outputs import (
    SplitOutputs,
    compute_split_outputs,
    embed_examples,
    get_model_labels,
)
from semisup.inference.model import Model
from semisup.inference.synthetic_impostors import embed_synthetic_impostors
from semisup.metrics.calibration import (
    MIN_CALIBRATION_LABELS,
    Calibration,
    compute_impostor_quantiles,
    fit_calibration,
)

_MAX_VALIDATION_EXAMPLES = 2048
_MAX_REFERENCE_EXAMPLES = 1024
_MIN_IMPOSTOR_PAIRS = 10_000


def _sample_validation_mask(example_count: int, rng: np.random.Generator) -> np.ndarray:
    mask = np.zeros(example_count, bool)
    mask[rng.permutation(example_count)[:_MAX_VALIDATION_EXAMPLES]] = True
    return mask


def _can_fit_temperature(labels: np.ndarray) -> bool:
    return len(labels) >= MIN_CALIBRATION_LABELS and bool((labels >= 0).all())


def compute_validation_outputs(model: Model, dataset: Dataset, stage: Stage) -> SplitOutputs:
    """Returns `model`'s outputs on the validation examples, for metrics and `calibrate_model`."""
    ids = stage.validation_ids
    mask = _sample_validation_mask(len(ids), np.random.default_rng(0))
    needs_probabilities = _can_fit_temperature(get_model_labels(model, dataset, ids[mask]))
    return compute_split_outputs(model, dataset, ids, mask if needs_probabilities else None)


def calibrate_model(
    model: Model, dataset: Dataset, stage: Stage, validation_outputs: SplitOutputs
) -> Calibration:
    """Fits the temperature and the thresholds that the stage's validation examples support.

    With too few impostor pairs among them, synthetic impostors give the cosine thresholds.

    Args:
        model: An uncalibrated model.
        validation_outputs: The result of `compute_validation_outputs` for the same arguments.
    """
    rng = np.random.default_rng(0)
    mask = _sample_validation_mask(len(validation_outputs.ids), rng)
    labels, calibration = validation_outputs.labels[mask], Calibration()
    if _can_fit_temperature(labels):
        calibration = fit_calibration(validation_outputs.probabilities, labels)
    if validation_outputs.embeddings is None:
        return calibration

    identities = validation_outputs.identities[mask]
    impostor_mask = identities[:, None] < identities
    if impostor_mask.sum() >= _MIN_IMPOSTOR_PAIRS:
        embeddings = validation_outputs.embeddings[mask]
        cosines = (embeddings @ embeddings.T)[impostor_mask]
    else:
        read_images = dataset.make_image_reader(model.shape)
        reference_ids = np.sort(rng.permutation(stage.labelled_ids)[:_MAX_REFERENCE_EXAMPLES])
        references = embed_examples([model], read_images, reference_ids)[:, 0]
        impostors = embed_synthetic_impostors([model], read_images, stage.labelled_ids)[:, 0]
        cosines = impostors @ references.T
    return calibration._replace(impostor_cosines=compute_impostor_quantiles(cosines))
