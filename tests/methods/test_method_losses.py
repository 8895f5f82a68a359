"""Literal values for each few-label method: its own terms, then its whole loss."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from semisup.methods import METHODS
from semisup.methods.ada_cm import compute_adaptive_thresholds, compute_contrastive_loss
from semisup.methods.adamatch import interpolate_logits
from semisup.methods.flexmatch import compute_class_thresholds, update_latest_classes
from semisup.methods.freematch import compute_fairness_loss
from semisup.methods.interface import Batch, Networks
from semisup.methods.remixmatch import rotate_images
from semisup.methods.softmatch import compute_gaussian_weights
from semisup.methods.uda import compute_tsa_loss, compute_tsa_threshold
from semisup.methods.vat import compute_adversarial_perturbation, compute_kl_divergence
from tests.methods.inputs import (
    LN2,
    LN3,
    assert_close,
    booleans,
    floats,
    identity_network,
    make_context,
    make_examples,
    map_over_devices,
    to_logits,
)


@pytest.mark.parametrize(
    ("mask", "expected"),
    [
        # A view's logit is 2 for its positive and 0 for its two negatives: log(1 + 2 / e²).
        ([[1], [1], [0]], 0.239545),
        ([[1], [0], [0]], 0),
        ([[0], [0], [0]], 0),
    ],
)
def test_compute_contrastive_loss_takes_negatives_from_all_devices(call, mask, expected):
    features = floats([[[2, 0]], [[0, 3]], [[1, 1]]])
    function = map_over_devices(compute_contrastive_loss)
    result = call(function, features, 5 * features, booleans(mask), temperature=0.5)
    assert_close(result.mean(), expected)


@pytest.mark.parametrize(("epoch", "expected"), [(0, [0.485, 0.3]), (19, [0.97, 0.485])])
def test_compute_adaptive_thresholds_rises_from_the_floor(call, epoch, expected):
    result = call(compute_adaptive_thresholds, floats([1, 0.5]), np.int32(epoch), floor=0.3)
    assert_close(result, expected)


def test_interpolate_logits_is_elementwise(call):
    result = call(interpolate_logits, floats([[4, 4]]), floats([[0, 8]]), floats([[0.25, 1]]))
    assert_close(result, [[1, 4]])


@pytest.mark.parametrize(
    ("pool_size", "floor", "expected"),
    [(6, 0, [0.9, 0.3, 0]), (14, 0, [0.3, 0.9 / 7, 0]), (6, 0.5, [0.9, 0.5, 0.5])],
)
def test_compute_class_thresholds_follows_the_class_counts(call, pool_size, floor, expected):
    options = {"pool_size": pool_size, "threshold": 0.9, "floor": floor}
    assert_close(call(compute_class_thresholds, np.array([4, 2, 0]), **options), expected)


def test_update_latest_classes_records_the_last_confident_row(call):
    ids, classes, mask = np.array([1, 1, 1, 2]), np.array([0, 2, 1, 0]), booleans([1, 1, 0, 0])
    assert call(update_latest_classes, np.array([3, 3, 1]), ids, classes, mask).tolist() == [
        3,
        2,
        1,
    ]


@pytest.mark.parametrize(
    ("mask", "expected"),
    [
        # The strong distribution is (0.6, 0.4), and the weak one is (0.25, 0.75).
        ([[1], [1]], 0.25 * np.log(0.6) + 0.75 * np.log(0.4)),
        ([[0], [0]], 0),
    ],
)
def test_compute_fairness_loss_is_a_negated_cross_entropy(call, mask, expected):
    result = call(
        map_over_devices(compute_fairness_loss, (0, 0, None, None)),
        to_logits([[[0.9, 0.1]], [[0.3, 0.7]]]),
        booleans(mask),
        floats([0.5, 0.5]),
        floats([0.75, 0.25]),
    )
    assert_close(result, [expected] * 2)


def test_rotate_images_rotates_each_image_by_its_own_angle(call):
    images = floats([[[1, 2], [3, 4]]] * 3)[..., None]
    result = call(rotate_images, images, np.array([0, 1, 2]))
    assert_close(result[..., 0], [[[1, 2], [3, 4]], [[2, 4], [1, 3]], [[4, 3], [2, 1]]])


def test_compute_gaussian_weights_is_truncated_at_the_mean(call):
    result = call(compute_gaussian_weights, floats([0.9, 0.7, 0.5]), floats(0.7), floats(0.08))
    assert_close(result, [1, 1, 1 / np.e])


@pytest.mark.parametrize(
    ("schedule", "expected"), [("linear", 0.4), ("exp", 0.263737), ("log", 0.724090)]
)
def test_compute_tsa_threshold_rises_from_chance(call, schedule, expected):
    result = call(lambda progress: compute_tsa_threshold(schedule, progress, 4), floats(0.2))
    assert_close(result, expected)


def test_compute_tsa_loss_averages_the_rows_below_the_threshold(call):
    losses = -to_logits([[0.9, 0.5], [0.25, 0.8]])
    result = call(map_over_devices(compute_tsa_loss, (0, None)), losses, floats(0.6))
    assert_close(result.mean(), 1.5 * LN2)


def test_compute_kl_divergence_is_from_the_targets_to_the_prediction(call):
    logits, targets = to_logits([[0.75, 0.25], [0.5, 0.5]]), floats([[0.5, 0.5], [0.5, 0.5]])
    result = call(compute_kl_divergence, logits, targets, make_examples(2))
    assert_close(result, (LN2 - LN3 / 2) / 2)


def test_compute_adversarial_perturbation_follows_the_gradient_at_the_probe(call):
    # At the probe (0.5, 0), the gradient of (x + 1)² + 4y is (3, 4); at (0, 0.5), it is (2, 4).
    def compute_divergence(perturbation):
        return ((perturbation[..., 0] + 1) ** 2 + 4 * perturbation[..., 1]).sum()

    def compute_perturbation(noise):
        return compute_adversarial_perturbation(compute_divergence, noise, epsilon=10, xi=0.5)

    result = call(compute_perturbation, floats([[7, 0], [0, 2]]).reshape(2, 1, 1, 2))
    assert_close(result[:, 0, 0], [[6, 8], [20**0.5, 80**0.5]])


VECTOR, MATRIX = np.ones(2), np.ones((2, 2))


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (compute_contrastive_loss, (MATRIX, MATRIX[:1], VECTOR, 1)),
        (compute_adaptive_thresholds, (VECTOR, VECTOR, 0)),
        (interpolate_logits, (MATRIX, MATRIX, VECTOR)),
        (compute_class_thresholds, (MATRIX, 4, 1, 0)),
        (update_latest_classes, (VECTOR, VECTOR, VECTOR, VECTOR[:1])),
        (compute_fairness_loss, (MATRIX, VECTOR, VECTOR, VECTOR[:1])),
        (rotate_images, (np.ones((2, 2, 2, 1)), VECTOR[:1])),
        (compute_gaussian_weights, (VECTOR, VECTOR, 1)),
        (compute_tsa_threshold, ("linear", VECTOR, 2)),
        (compute_tsa_loss, (MATRIX, 1)),
        (compute_kl_divergence, (MATRIX, VECTOR, make_examples(2))),
        (compute_adversarial_perturbation, (jnp.sum, MATRIX, 1, 1)),
    ],
)
def test_method_terms_reject_invalid_shapes(function, arguments):
    with pytest.raises(AssertionError):
        function(*arguments)


# The class probabilities of each unlabelled view. Only the first weak row is confident.
WEAK = [[0.9, 0.1], [0.4, 0.6]]
STRONG = [[0.25, 0.75], [0.5, 0.5]]
VIEWS = {"weak": WEAK, "first": WEAK, "strong": STRONG, "second": STRONG}


def run_swapped_network(inputs, mask=None, **options):
    return identity_network(inputs[:, ::-1])


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("fixmatch", {"threshold": 0.8, "weight": 3}, 3 * LN2),
        ("fixmatch", {"threshold": 0.8, "teacher": "joint"}, LN2),
        ("fixmatch", {"threshold": 0.8, "teacher": "ema"}, (2 * LN2 - LN3) / 2),
        ("fixmatch", {"threshold": 0.95}, 0),
        ("fixmatch", {"min_accepted": 1}, 1.5 * LN2),
        ("flexmatch", {}, 1.5 * LN2),
        ("flexmatch", {"floor": 0.7}, LN2),
        ("freematch", {}, 1.5 * LN2),
        ("adamatch", {"interpolate": False, "threshold": 1.6}, LN2 / 2),
        ("uda", {"temperature": 1}, LN2 - 0.05 * LN3),
        ("pseudo_label", {"threshold": 0.8, "ramp": 0.5}, -np.log(0.9) / 4),
        ("pi_model", {"ramp": 0.5}, 5 * (0.65**2 + 0.1**2) / 2),
        ("mean_teacher", {"ramp": 0.5}, 25 * (0.15**2 + 0.1**2) / 2),
    ],
)
def test_method_loss_matches_literal_values(name, options, expected):
    method = METHODS[name](**options)

    def compute_terms(views):
        labelled = make_examples(1, [0], image=to_logits([[0.5, 0.5]]))
        batch = Batch(labelled, make_examples(2, **views))
        context = make_context(25)
        context = context._replace(state=method.init(context.task))
        networks = Networks(identity_network, run_swapped_network, None)
        targets = method.targets(networks, batch, context)
        if targets.state is not None:
            context = context._replace(state=targets.state)
        return method.loss(identity_network, batch, targets.values, context).terms

    views = {view: to_logits([rows]) for view, rows in VIEWS.items()}
    terms = jax.jit(map_over_devices(compute_terms))(views)
    assert_close(terms["labelled"], [LN2])
    assert_close(terms["unlabelled"], [expected])
