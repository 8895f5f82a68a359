"""The selections and weights of the methods for wrong labels, and CDP's loss."""

import jax
import numpy as np
import pytest

from semisup.methods.cdp import compute_partitioned_cross_entropy
from semisup.methods.co_teaching import get_disagreement_mask, select_peer_small_losses
from semisup.methods.groupnet import exchange_selections
from semisup.methods.mentornet import compute_curriculum_weights
from semisup.methods.sub_centre import get_inlier_mask
from tests.contract import face_references
from tests.methods.inputs import (
    LN2,
    LN3,
    assert_close,
    booleans,
    floats,
    make_context,
    to_logits,
)


@pytest.mark.parametrize(("step", "expected"), [(9, [True, True]), (10, [False, True])])
def test_get_disagreement_mask_includes_every_row_during_warmup(call, step, expected):
    predictions = np.array([[0, 1], [0, 2]])
    mask = call(get_disagreement_mask, predictions, context=make_context(step), warmup=0.1)
    assert mask.tolist() == expected


@pytest.mark.parametrize(
    ("candidates", "expected_mask", "expected_divisor"),
    [
        ([1, 1, 1, 1], [[0, 0, 1, 1], [1, 1, 0, 0]], 2),
        ([0, 1, 1, 0], [[0, 0, 1, 0], [0, 1, 0, 0]], 1),
        ([0, 1, 0, 0], [[0, 1, 0, 0], [0, 1, 0, 0]], 1),
        ([0, 0, 0, 0], [[0, 0, 0, 0], [0, 0, 0, 0]], 1),
    ],
)
def test_select_peer_small_losses_swaps_the_selections(
    call, candidates, expected_mask, expected_divisor
):
    losses = floats([[1, 2, 3, 4], [4, 3, 2, 1]])
    selection = call(select_peer_small_losses, losses, booleans(candidates), floats(0.5))
    np.testing.assert_array_equal(selection.mask, expected_mask)
    assert selection.divisor == expected_divisor


def test_exchange_selections_passes_medium_confidence_rows_along_the_ring(call):
    # Every agent keeps row 0, and agent i also keeps row i + 1.
    losses = floats([[0, 1, 9, 9], [0, 9, 1, 9], [0, 9, 9, 1]])
    selection = call(exchange_selections, losses, np.int32(2), np.array([0, 2, 1]), alpha=1)
    np.testing.assert_array_equal(selection.mask, [[1, 0, 0, 1], [1, 1, 0, 0], [1, 0, 1, 0]])
    np.testing.assert_array_equal(selection.emphasis_mask, [1, 0, 0, 0])
    assert selection.divisor == 2


@pytest.mark.parametrize(
    ("agent_count", "alpha"), [(count, alpha) for count in range(2, 6) for alpha in range(1, count)]
)
def test_exchange_selections_matches_the_set_reference(agent_count, alpha):
    rng = np.random.default_rng([agent_count, alpha])
    compiled_exchange = jax.jit(exchange_selections, static_argnums=3)
    for trial in range(60):
        # Few distinct values produce ties, and a common component makes the agents partly agree.
        losses = rng.integers(6, size=(agent_count, 17)) + trial % 3 * rng.integers(6, size=17)
        keep_count, ring = 1 + trial % 17, rng.permutation(agent_count)
        selection = jax.device_get(compiled_exchange(losses.astype("f"), keep_count, ring, alpha))
        expected_rows, expected_emphasis = face_references.exchange_selections(
            losses, keep_count, list(ring), alpha
        )
        assert [set(np.flatnonzero(mask)) for mask in selection.mask] == expected_rows
        assert set(np.flatnonzero(selection.emphasis_mask)) == expected_emphasis
        assert {len(rows) for rows in expected_rows} == {keep_count}


@pytest.mark.parametrize(
    ("percent", "expected"),
    [
        (16, [1, 1, 1, 0, 0]),
        (17, [1, 1, 1, 1, 0]),
        (18, [1, 1, 1, 1, 0]),
        (19, [1, 0, 0, 1, 0]),
        (89, [1, 0, 0, 1, 0]),
        (90, [1, 0.75, 0, 1, 0]),
    ],
)
def test_compute_curriculum_weights_follows_the_schedule(call, percent, expected):
    losses, uniforms = floats([1, 1.25, 3, 0, 0]), floats([0.9, 0.9, 0.9, 0.3, 0.01])
    weights = call(compute_curriculum_weights, losses, floats(1), floats(percent), uniforms)
    assert_close(weights, expected)


def test_get_inlier_mask_uses_the_dominant_sub_centre(call):
    cosines, counts = floats([[0.9, 0.4], [0.9, 0.4], [0, 0.6]]), np.array([[5, 1], [1, 5], [1, 5]])
    assert call(get_inlier_mask, cosines, counts, max_angle=60).tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("cluster_count", "expected"), [(2, [LN3, 2 * LN2 - LN3]), (0, [-np.log(0.2), -np.log(0.3)])]
)
def test_compute_partitioned_cross_entropy_separates_clusters(call, cluster_count, expected):
    logits, labels = to_logits([[0.2, 0.4, 0.1, 0.3]] * 2), np.array([0, 3])
    losses = call(compute_partitioned_cross_entropy, logits, labels, cluster_count=cluster_count)
    assert_close(losses, expected)


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (get_disagreement_mask, (np.ones((3, 2)), None, 0)),
        (select_peer_small_losses, (np.ones((2, 3)), np.ones(1), 0)),
        (exchange_selections, (np.ones((3, 4)), 1, np.arange(2), 1)),
        (compute_curriculum_weights, (np.ones(2), 1, 0, np.ones(1))),
        (get_inlier_mask, (np.ones((2, 3)), np.ones((2, 2)), 75)),
        (compute_partitioned_cross_entropy, (np.ones((2, 3)), np.arange(3), 1)),
    ],
)
def test_label_noise_functions_reject_invalid_shapes(function, arguments):
    with pytest.raises(AssertionError):
        function(*arguments)
