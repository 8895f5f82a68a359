import shutil

import numpy as np
import pytest

import semisup
from semisup.methods.noisy_student import adjust_logits, noisy_student
from tests import generated
from tests.methods.inputs import LN2, assert_close, floats, make_task

IDS = np.array([3, 0])
PROBABILITIES = floats([[0.9, 0.099, 0.001], [0.5, 0.499, 0.001]])


def teach_once(label_fractions, prior, temperature=1.0):
    method = noisy_student(temperature=temperature)
    task = make_task(label_fractions, prior=prior)
    return method.generations.teach(method.init(task), task, IDS, PROBABILITIES)


def test_adjust_logits_adds_the_log_ratio_of_the_class_distributions(call):
    result = call(adjust_logits, floats([[1, 0]]), floats([0.5, 0.5]), floats([0.25, 0.75]))
    assert_close(result, [[1 + LN2, np.log(2 / 3)]])


def test_adjust_logits_rejects_a_prior_of_another_shape():
    with pytest.raises(AssertionError):
        adjust_logits(np.ones((1, 2)), np.ones(2), np.ones(1))


def test_teach_takes_one_em_step_and_never_boosts_a_class_without_labels():
    state = teach_once([0.5, 0.5, 0], None)
    np.testing.assert_allclose(state["prior"], [0.7, 0.299, 0], atol=1e-6)
    rescaled = PROBABILITIES * [0.7 / 0.5, 0.299 / 0.5, 1]
    assert_close(state["guesses"][IDS], rescaled / rescaled.sum(1)[:, None])
    assert not state["guesses"][np.array([1, 2, 4])].any()


def test_teach_only_sharpens_when_the_prior_equals_the_label_distribution():
    fractions = floats([0.6, 0.3, 0.1])
    expected = PROBABILITIES**2 / (PROBABILITIES**2).sum(1)[:, None]
    assert_close(teach_once(fractions, fractions, 0.5)["guesses"][IDS], expected, atol=1e-6)


def test_init_rejects_soft_labels_over_the_memory_limit():
    task = make_task(np.full(1000, 0.001), example_count=10**6)
    with pytest.raises(semisup.UserError, match=r"4 GB.*fixmatch"):
        noisy_student().init(task)


def test_second_generation_trains_on_the_predictions_of_the_first(tmp_path):
    dataset = generated.make_dataset()
    overrides = {
        "checkpoint_every": 60,
        "validate_every": 60,
        "log_every": 60,
        "options.temperature": 1.0,
        "class_prior": "labels",
        "model.name": "pooled",
    }
    config = generated.make_learning_config("noisy_student", **overrides)
    assert semisup.train(config, dataset, tmp_path)["test"]["accuracy"] > 0.9
    first, second = (row["unlabelled_loss"] for row in generated.read_metric_rows(tmp_path))
    assert first == 0 < second

    soft_labels = generated.read_checkpoint_arrays(tmp_path)["['method']['guesses']"]
    shutil.rmtree(tmp_path / "checkpoints/120")
    (tmp_path / "calibration.json").unlink()
    pool_mask = dataset.splits == "train"
    expected = semisup.load_model(tmp_path).predict_probabilities(dataset.images[pool_mask])
    assert_close(soft_labels[pool_mask], expected)
    assert not soft_labels[~pool_mask].any()
