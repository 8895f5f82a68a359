import jax
import numpy as np
import pytest

from semisup.methods import losses
from semisup.methods.interface import Loss, Output
from semisup.models.heads import HeadConfig, Margin
from tests.methods.inputs import (
    LN2,
    LN3,
    assert_close,
    booleans,
    floats,
    make_examples,
    map_over_devices,
    to_logits,
)

LOGITS = to_logits([[0.75, 0.25], [0.5, 0.5]])
TARGETS = floats([[0, 1], [0.5, 0.5]])
COSINE_MARGIN = Margin(HeadConfig("cos", scale=2.0, margin=0.25, emphasis=1.5))


def test_forward_runs_one_pass_and_splits_it_by_view(call):
    def network(inputs, mask):
        return Output(inputs * 2, inputs + 1, {"extra": -inputs}, {"sum": (inputs.T * mask).sum()})

    def run_views(first, second):
        return losses.forward(network, (first, "a"), (second, "b"))

    first, second = call(
        run_views,
        make_examples(1, a=floats([[1]]), b=floats([[9]])),
        make_examples(2, mask=[1, 0], b=floats([[2], [3]])),
    )
    assert_close(first.logits, [[2]])
    assert_close(second.logits, [[4], [6]])
    assert_close(second.features, [[3], [4]])
    assert_close(second.heads["extra"], [[-2], [-3]])
    assert first.batch_stats["sum"] == second.batch_stats["sum"] == 3


def test_compute_per_example_loss_is_the_cross_entropy(call):
    result = call(losses.compute_per_example_loss, LOGITS, make_examples(2, [1, 0]))
    assert_close(result, [2 * LN2, LN2])


def test_compute_per_example_loss_applies_the_margin_and_emphasis(call):
    # The label's cosine falls from 0.5 to 0.25. Emphasis raises the other to 1.5 × 1.5 − 1 = 1.25.
    examples = make_examples(2, [0, 0], margin=COSINE_MARGIN)
    result = call(losses.compute_per_example_loss, floats([[1, 1]] * 2), examples, booleans([0, 1]))
    assert_close(result, [0.974077, 2.126928])  # log(1 + e^0.5), log(1 + e^2)


def test_get_correct_mask_compares_the_argmax_with_the_label(call):
    result = call(losses.get_correct_mask, floats([[1, 0], [1, 0]]), make_examples(2, [0, 1]))
    assert result.tolist() == [True, False]


def test_compute_label_metrics_adds_the_mean_cosine_for_a_cosine_head(call):
    examples = make_examples(2, [0, 0], margin=COSINE_MARGIN)
    result = call(losses.compute_label_metrics, floats([[2, 0], [0, 1]]), examples)
    assert result == {"accuracy": 0.5, "mean_cosine": 0.375}


def test_labelled_loss_ignores_padding_and_divides_by_the_batch_size(call):
    output = Output(to_logits([[0.75, 0.25]] * 3), None, {}, {"mean": floats(7)})
    examples = make_examples(3, [0, 1, 0], mask=[1, 1, 0], batch_size=4)
    loss = call(lambda *args: losses.labelled_loss(*args)._asdict(), output, examples)
    assert list(loss["terms"]) == ["labelled"]
    assert_close(loss["terms"]["labelled"], (4 * LN2 - LN3) / 4)
    assert loss["metrics"] == {"accuracy": 0.25}
    assert loss["batch_stats"] == {"mean": 7}


@pytest.mark.parametrize(
    ("function", "mask", "expected"),
    [
        (losses.soft_cross_entropy, [1, 1], 1.5 * LN2),
        (losses.soft_cross_entropy, [0, 1], 0.5 * LN2),
        (losses.compute_squared_error, [1, 1], 0.75**2 / 2),
        (losses.compute_squared_error, [0, 1], 0),
    ],
)
def test_soft_target_losses_average_over_the_batch(call, function, mask, expected):
    assert_close(call(function, LOGITS, TARGETS, make_examples(2, mask=mask)), expected)


def test_soft_cross_entropy_gradient_scales_with_the_row_weight(call):
    weighted_targets = floats([[0, 0.5], [0, 0]])
    gradient = call(jax.grad(losses.soft_cross_entropy), LOGITS, weighted_targets, make_examples(2))
    assert_close(gradient, [[0.1875, -0.1875], [0, 0]])


@pytest.mark.parametrize(
    ("mask", "expected"), [([[1, 1], [0, 1]], [2, 16 / 3]), ([[0, 0], [0, 0]], [0, 0])]
)
def test_compute_masked_mean_divides_by_the_global_count(call, mask, expected):
    values = floats([[1, 2], [np.nan, 8]])
    result = call(map_over_devices(losses.compute_masked_mean), values, booleans(mask))
    assert_close(result, expected)


def test_add_terms_and_add_metrics_add_and_replace_by_name():
    loss = Loss({"a": 1, "b": 2}, "stats", {"m": 3, "n": 4}, "state")
    assert losses.add_terms(loss, b=5, c=6) == loss._replace(terms={"a": 1, "b": 5, "c": 6})
    assert losses.add_metrics(loss, n=7) == loss._replace(metrics={"m": 3, "n": 7})


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (losses.compute_per_example_loss, (LOGITS[0], make_examples(2, [0, 1]))),
        (losses.compute_per_example_loss, (LOGITS, make_examples(1, [0]))),
        (losses.compute_per_example_loss, (LOGITS, make_examples(2, [0.0, 1.0]))),
        (losses.compute_per_example_loss, (LOGITS, make_examples(2, [0, 1]), booleans([1]))),
        (losses.compute_per_example_loss, (LOGITS, make_examples(2))),
        (losses.get_correct_mask, (LOGITS, make_examples(2, [[0], [1]]))),
        (losses.soft_cross_entropy, (LOGITS, TARGETS[:, :1], make_examples(2))),
        (losses.soft_cross_entropy, (LOGITS, TARGETS, make_examples(1))),
        (losses.soft_cross_entropy, (LOGITS.astype(int), TARGETS, make_examples(2))),
        (losses.compute_squared_error, (LOGITS, TARGETS[0], make_examples(2))),
        (losses.compute_masked_mean, (LOGITS, booleans([1, 0]))),
    ],
)
def test_losses_reject_invalid_shapes_and_types(function, arguments):
    with pytest.raises(AssertionError):
        function(*arguments)
