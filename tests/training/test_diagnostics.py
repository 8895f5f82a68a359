import json

import numpy as np
import pytest

import semisup
from semisup.training.diagnostics import diagnose_collapse, diagnose_constant_predictions
from tests import generated


def make_metric_rows(last_step, fraction_a, fraction_b):
    pseudo_labels = {"a": fraction_a, "b": fraction_b}
    return [{"step": step, "pseudo_labels": pseudo_labels} for step in range(10, last_step + 1, 10)]


@pytest.mark.parametrize(
    ("metric_rows", "label_counts", "expected"),
    [
        (make_metric_rows(50, 0.3, 0.2), [5, 5], None),
        (make_metric_rows(20, 0, 0), [5, 5], None),  # Within the grace period.
        (make_metric_rows(50, 0.002, 0), [5, 5], "Almost no pseudo-labels"),
        (make_metric_rows(50, 0.01, 0.7), [5, 5], "collapsed onto one class, 'b'"),
        (make_metric_rows(50, 0.01, 0.7), [3, 97], None),  # The labels are equally imbalanced.
    ],
)
def test_diagnose_collapse_checks_pseudo_labels(metric_rows, label_counts, expected):
    warnings = diagnose_collapse(metric_rows, 100, np.array(label_counts))
    assert [expected in warning for warning in warnings] == ([True] if expected else [])


def test_diagnose_collapse_checks_mean_cosine():
    assert diagnose_collapse([{"step": 9, "mean_cosine": -0.1}], 99, np.ones(2)) == []
    (warning,) = diagnose_collapse([{"step": 9, "mean_cosine": -0.97}], 99, np.ones(2))
    assert "head.centred=True" in warning


def test_diagnose_constant_predictions_names_the_class():
    labels = np.arange(40) % 2
    (warning,) = diagnose_constant_predictions(labels, np.ones(40, int), "ab", "test")
    assert "predicts 'b'" in warning
    assert diagnose_constant_predictions(labels, labels, "ab", "test") == []


def test_train_warns_once_about_unreachable_threshold(tmp_path, caplog):
    options = {"options.threshold": 2, "options.min_accepted": 0, "options.max_accepted": 0}
    config = generated.make_learning_config(steps=10, **options)
    result = semisup.train(config, generated.make_dataset(), tmp_path)
    assert caplog.text.count("Almost no pseudo-labels") == 1
    assert "Almost no pseudo-labels" in result["warnings"][0]


def test_healthy_run_has_no_warnings(trained_run):
    assert json.loads((trained_run / "result.json").read_text())["warnings"] == []
