import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics

from semisup.metrics.classification import compute_classification_metrics


def test_classification_metrics_match_scikit_learn_and_scipy():
    labels, predictions = np.random.default_rng(0).choice(4, (2, 300), p=[0.6, 0.25, 0.1, 0.05])
    result = compute_classification_metrics(labels, predictions, list("abcd"))
    assert result["accuracy"] == pytest.approx(metrics.accuracy_score(labels, predictions))
    balanced_accuracy = metrics.balanced_accuracy_score(labels, predictions)
    assert result["balanced_accuracy"] == pytest.approx(balanced_accuracy)
    assert result["confusion"] == metrics.confusion_matrix(labels, predictions).tolist()
    interval = binomtest(int((labels == predictions).sum()), 300).proportion_ci(method="wilson")
    assert result["interval"] == pytest.approx(list(interval))
