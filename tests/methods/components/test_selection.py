import jax
import jax.numpy as jnp
import pytest

from semisup.methods.components.selection import Selection, build_selection_method, compute_ranks
from semisup.methods.interface import Batch, Networks
from tests.methods.inputs import (
    LN2,
    assert_close,
    floats,
    identity_network,
    make_context,
    make_examples,
    map_over_devices,
    to_logits,
)


def test_compute_ranks_breaks_ties_by_index(call):
    ranks = call(compute_ranks, floats([[3, 1, 2], [5, 5, 0]]))
    assert ranks.tolist() == [[2, 0, 1], [1, 2, 0]]


def run_agents(inputs, **options):
    """Two agents: the second predicts the first's probabilities with the classes swapped."""
    return jax.vmap(identity_network)(jnp.stack([inputs, inputs[:, ::-1]]))


@pytest.mark.parametrize("skip_dropped", [False, True])
def test_selection_method_averages_each_agents_selected_losses(call, skip_dropped):
    def select_smallest_loss(outputs, context):
        return Selection(compute_ranks(outputs.losses) < 1, jnp.int32(1))

    method = build_selection_method(select_smallest_loss, 2, skip_dropped)

    def run_method(weak, image):
        batch = Batch(make_examples(1, [0], weak=weak, image=image), make_examples(0))
        targets = method.targets(Networks(None, None, run_agents), batch, make_context())
        contexts = [make_context()._replace(agent=index) for index in range(2)]
        results = [method.loss(identity_network, batch, targets.values, c) for c in contexts]
        losses = jnp.stack([result.terms["labelled"] for result in results])
        return losses, targets.keep_labelled, targets.metrics

    weak, image = (
        to_logits([[[0.9, 0.1]], [[0.2, 0.8]]]),
        to_logits([[[0.5, 0.5]], [[0.25, 0.75]]]),
    )
    losses, keep_mask, metrics = call(map_over_devices(run_method), weak, image)
    assert_close(losses.mean(0), [LN2, 2 * LN2])
    assert_close(metrics["kept"], [0.5, 0.5])
    assert_close(metrics["accuracy"], [1, 0])
    if skip_dropped:
        assert keep_mask.tolist() == [[[True, False]], [[False, True]]]
    else:
        assert keep_mask is None
