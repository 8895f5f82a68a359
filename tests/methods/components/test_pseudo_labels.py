import numpy as np
import pytest

from semisup.methods.components.pseudo_labels import (
    PseudoLabels,
    get_confidence_mask,
    l1_normalise,
    sharpen_probabilities,
    update_ema,
)
from tests.methods.inputs import assert_close, floats, make_context, map_over_devices


def test_pseudo_labels_weight_the_targets_and_metrics():
    pseudo_labels = PseudoLabels(floats([[0.8, 0.2], [0.4, 0.6]]), floats([1, 0.5]))
    assert_close(pseudo_labels.weighted, [[0.8, 0.2], [0.2, 0.3]])
    assert_close(pseudo_labels.metrics["accepted"], 0.75)
    assert_close(pseudo_labels.metrics["pseudo_labels"], [0.5, 0.25])


def test_l1_normalise_leaves_a_zero_row_unchanged(call):
    assert_close(call(l1_normalise, floats([[1, 3], [0, 0]])), [[0.25, 0.75], [0, 0]])


@pytest.mark.parametrize(
    ("threshold", "min_fraction", "max_fraction", "expected"),
    [
        (0.5, 0, 1, [[1, 1, 1], [0, 1, 0]]),
        (0.95, 0.5, 1, [[1, 1, 1], [0, 0, 0]]),  # The tie at 0.5 goes to the lower index.
        (0.0, 0, 1 / 3, [[1, 1, 0], [0, 0, 0]]),
    ],
)
def test_get_confidence_mask_bounds_the_global_batch(
    call, threshold, min_fraction, max_fraction, expected
):
    mask = call(
        map_over_devices(get_confidence_mask),
        floats([[0.9, 0.8, 0.5], [0.4, 0.5, 0.3]]),
        threshold=threshold,
        min_fraction=min_fraction,
        max_fraction=max_fraction,
    )
    np.testing.assert_array_equal(mask, expected)


@pytest.mark.parametrize(
    ("step", "debiased", "expected"),
    [(0, True, 3.0), (3, True, 1.5), (500, True, 1.02), (0, False, 1.02)],
)
def test_update_ema_starts_as_a_plain_mean_only_if_debiased(call, step, debiased, expected):
    averages = call(
        map_over_devices(update_ema, (None, 0)),
        floats(1),
        floats([[1, 2], [3, 6]]),
        context=make_context(step, decay=0.99),
        debiased=debiased,
    )
    np.testing.assert_allclose(averages, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("temperature", "expected"), [(1, [0.75, 0.25, 0]), (0.5, [0.9, 0.1, 0]), (0, [1, 0, 0])]
)
def test_sharpen_probabilities_handles_a_zero_probability(call, temperature, expected):
    result = call(sharpen_probabilities, floats([[0.75, 0.25, 0]]), temperature=temperature)
    np.testing.assert_allclose(result, [expected], rtol=1e-6)


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (sharpen_probabilities, (np.ones(2), 0.5)),
        (get_confidence_mask, (np.ones((2, 2)), 0.5, 0, 1)),
        (update_ema, (np.ones(2), np.ones(2), None)),
    ],
)
def test_pseudo_label_functions_reject_invalid_shapes(function, arguments):
    with pytest.raises(AssertionError):
        function(*arguments)
