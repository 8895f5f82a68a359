"""One pass over the validation examples serves both the metrics and the calibration."""

import dataclasses

import numpy as np
import pytest

import semisup
from semisup.evaluation.split_metrics import compute_split_metrics
from semisup.inference.completed_run import open_completed_run
from semisup.inference.model_calibration import calibrate_model, compute_validation_outputs
from semisup.metrics.calibration import compute_impostor_quantiles, fit_calibration
from tests import generated

pytestmark = pytest.mark.xdist_group("faces")


@pytest.fixture(scope="module")
def completed_run(face_workspace):
    return open_completed_run(face_workspace / "run", None)


def test_one_pass_gives_the_results_of_separate_passes(completed_run):
    """The 2,160 examples span several chunks, and exceed the calibration sample."""
    model = completed_run.agents[0]
    dataset = semisup.from_arrays(*generated.make_faces(range(24), range(20, 110)), holdout=0)
    stage = dataclasses.replace(completed_run.stage, validation_ids=np.arange(len(dataset)))
    images = dataset.read_pixels(stage.validation_ids, model.shape)
    probabilities, embeddings = (
        model.predict_probabilities(images),
        model.compute_embeddings(images),
    )

    outputs = compute_validation_outputs(model, dataset, stage)
    np.testing.assert_array_equal(outputs.predictions, probabilities.argmax(1))
    np.testing.assert_array_equal(outputs.embeddings, embeddings)
    assert {"accuracy", "auc"} <= compute_split_metrics(outputs).keys()

    rows = np.sort(np.random.default_rng(0).permutation(len(dataset))[:2048])
    labels = np.array([model.classes.index(dataset.classes[k]) for k in dataset.labels[rows]])
    impostor_mask = dataset.labels[rows, None] < dataset.labels[rows]
    sample = embeddings[rows]
    expected = fit_calibration(probabilities[rows], labels)._replace(
        impostor_cosines=compute_impostor_quantiles((sample @ sample.T)[impostor_mask])
    )
    assert calibrate_model(model, dataset, stage, outputs) == expected


def test_unknown_identities_give_verification_metrics_and_no_temperature(completed_run):
    _, dataset, stage, (model, *_) = completed_run
    stage = dataclasses.replace(stage, validation_ids=dataset.get_labelled_ids("test"))
    outputs = compute_validation_outputs(model, dataset, stage)
    metrics = compute_split_metrics(outputs)
    assert "auc" in metrics and "accuracy" not in metrics
    calibration = calibrate_model(model, dataset, stage, outputs)
    assert (calibration.label_count, calibration.temperature) == (0, 1)
    assert len(calibration.impostor_cosines) == 51
