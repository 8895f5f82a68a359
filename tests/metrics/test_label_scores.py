import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from semisup.metrics.label_scores import score_labels


def make_embeddings(classes, noise_scale, seed):
    """Returns `[N, 32]`: a random centre for each of `classes` `[N]`, plus Gaussian noise."""
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(classes.max() + 1, 32))
    return centres[classes] + noise_scale * rng.normal(size=(len(classes), 32))


def make_labels():
    """Returns the true classes `[300]`, and labels of which 20% are wrong."""
    classes = np.arange(300) % 10
    offsets = np.random.default_rng(0).integers(1, 10, 300) * (np.arange(300) < 60)
    return classes, (classes + offsets) % 10


def test_wrong_labels_are_outliers_whose_alternative_is_the_true_class():
    classes, labels = make_labels()
    scores, is_wrong = score_labels(make_embeddings(classes, 0.5, 1), labels), labels != classes
    assert (scores.log_odds[is_wrong] > 0).all() and (scores.log_odds[~is_wrong] < 0).mean() > 0.95
    np.testing.assert_array_equal(scores.is_alternative_nearer, is_wrong)
    np.testing.assert_array_equal(scores.alternatives[is_wrong], classes[is_wrong])
    assert (scores.alternatives != labels).all()


def test_ranking_holds_when_the_embeddings_have_memorised_the_labels():
    classes, labels = make_labels()
    memorised, auxiliary = make_embeddings(labels, 0.3, 1), make_embeddings(classes, 1.0, 2)
    assert roc_auc_score(labels != classes, score_labels(memorised, labels).log_odds) < 0.6
    scores = score_labels(memorised, labels, auxiliary_embeddings=auxiliary)
    assert roc_auc_score(labels != classes, scores.log_odds) > 0.9


def test_uninformative_auxiliary_embeddings_change_almost_nothing():
    classes, labels = make_labels()
    embeddings = make_embeddings(classes, 1.5, 1)
    noise = np.random.default_rng(3).normal(size=(300, 32))
    scores = score_labels(embeddings, labels, auxiliary_embeddings=noise)
    assert np.corrcoef(scores.log_odds, score_labels(embeddings, labels).log_odds)[0, 1] > 0.99


@pytest.mark.parametrize("labels", [[0], [0, 0, 0], [0, 1, 2], [0, 0, 1]])
def test_scores_are_finite_for_single_images_and_constant_embeddings(labels):
    embeddings = np.ones((len(labels) + 1, 4))
    scores = score_labels(embeddings, np.array([*labels, 0]), [np.array([len(labels)])], embeddings)
    assert np.isfinite(scores.log_odds).all()


def test_scores_do_not_depend_on_the_order_of_held_out_splits():
    rng = np.random.default_rng(0)
    labels = np.arange(95) % 3
    embeddings = 3 * np.eye(3, 8)[labels] + rng.normal(size=(95, 8))
    large_split, small_split = np.arange(60, 90), np.arange(90, 95)
    np.testing.assert_array_equal(
        score_labels(embeddings, labels, [large_split, small_split]).log_odds,
        score_labels(embeddings, labels, [small_split, large_split]).log_odds,
    )
