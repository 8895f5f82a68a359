"""The verification metrics, each against a direct calculation."""

import numpy as np
import pytest
from sklearn import metrics
from sklearn.model_selection import KFold

from semisup.errors import UserError
from semisup.metrics import verification
from semisup.metrics.all_pairs import compute_all_pairs_metrics
from tests.metrics.pairs import PAIRS_PER_BLOCK, list_all_pairs, make_embeddings


def test_all_pairs_metrics_match_scikit_learn():
    identities = np.arange(300) % 70
    embeddings = make_embeddings(identities)
    is_genuine, cosines = list_all_pairs(embeddings, identities)
    result = compute_all_pairs_metrics(
        embeddings, identities, far=0.01, pairs_per_block=PAIRS_PER_BLOCK
    )
    assert result["auc"] == pytest.approx(metrics.roc_auc_score(is_genuine, cosines), abs=1e-5)
    assert result["genuine_pairs"] == is_genuine.sum()
    assert result["impostor_pairs"] == (~is_genuine).sum()
    accepted = cosines >= result["threshold"]
    assert 0.0098 < accepted[~is_genuine].mean() <= 0.01
    assert accepted[is_genuine].mean() == pytest.approx(result["tar"])
    fars, tars, _ = metrics.roc_curve(is_genuine, cosines)
    assert result["accuracy"] == pytest.approx((1 + (tars - fars).max()) / 2, abs=1e-3)
    roc = result["roc"]
    np.testing.assert_allclose(roc["tar"], np.interp(roc["far"], fars, tars), atol=0.01)


def test_auc_interval_and_threshold_generalise_to_new_identities():
    identities = np.arange(320) % 80
    result = compute_all_pairs_metrics(
        make_embeddings(identities), identities, far=0.01, pairs_per_block=PAIRS_PER_BLOCK
    )
    samples = [
        list_all_pairs(make_embeddings(identities, seed), identities) for seed in range(1, 41)
    ]
    auc_deviation = np.std([metrics.roc_auc_score(*sample) for sample in samples])
    assert np.ptp(result["auc_interval"]) == pytest.approx(3.92 * auc_deviation, rel=0.3)
    fars = [(cosines[~is_genuine] >= result["threshold"]).mean() for is_genuine, cosines in samples]
    assert np.mean(fars) == pytest.approx(0.01, rel=0.2)


def test_metrics_at_far_rejects_too_few_impostor_pairs():
    counts = verification.compute_histogram(np.linspace(-1, 1, 3000))
    assert verification.compute_metrics_at_far(counts, counts, 1e-3)["tar"] == pytest.approx(1e-3)
    with pytest.raises(UserError, match="requires at least 3,000,000 impostor pairs"):
        verification.compute_metrics_at_far(counts, counts, 1e-6)


def test_cross_validate_accuracy_matches_a_loop_over_folds():
    rng = np.random.default_rng(0)
    is_genuine = rng.random(200) < 0.5
    cosines = rng.normal(0.4 * is_genuine, 0.2)
    correct_masks = [(2 - 2 * cosines < limit) == is_genuine for limit in np.arange(0, 4, 0.01)]
    accuracies = [
        max(correct_masks, key=lambda correct, rows=fit_rows: correct[rows].sum())[fold_rows].mean()
        for fit_rows, fold_rows in KFold(10).split(cosines)
    ]
    result = verification.cross_validate_accuracy(cosines, is_genuine, np.arange(200) // 20)
    expected = np.mean(accuracies), np.std(accuracies)
    assert (result["accuracy"], result["fold_deviation"]) == pytest.approx(expected)
