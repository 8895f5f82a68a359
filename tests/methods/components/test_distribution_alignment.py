import jax
import jax.numpy as jnp
import numpy as np
import pytest

from semisup.methods.components.distribution_alignment import (
    align_distribution,
    init_alignment_state,
    rescale_probabilities,
)
from tests.methods.inputs import assert_close, floats, make_context, map_over_devices


@pytest.mark.parametrize(("power", "expected"), [(1, [0.2, 0.8]), (0.5, [1 / 3, 2 / 3])])
def test_rescale_probabilities_multiplies_by_the_ratio_of_means(call, power, expected):
    uniform = floats([0.5, 0.5])
    result = call(rescale_probabilities, uniform[None], uniform, floats([0.8, 0.2]), power=power)
    assert_close(result, [expected])


def test_rescale_probabilities_rejects_a_mean_of_another_shape():
    with pytest.raises(AssertionError):
        rescale_probabilities(np.ones((2, 3)), np.ones(3), np.ones(1))


@pytest.mark.parametrize(
    ("power", "expected"),
    [(1, [[[9 / 13, 4 / 13]], [[7 / 19, 12 / 19]]]), (0, [[[0.9, 0.1]], [[0.7, 0.3]]])],
)
def test_align_distribution_moves_the_global_mean_towards_a_given_prior(call, power, expected):
    context = make_context(label_fractions=[0.1, 0.9], prior=floats([0.5, 0.5]))
    aligned, state = call(
        map_over_devices(align_distribution),
        floats([[[0.9, 0.1]], [[0.7, 0.3]]]),
        state=init_alignment_state(context.task),
        context=context,
        power=power,
    )
    assert_close(aligned, expected)
    assert_close(state["predicted"], [[0.8, 0.2]] * 2)
    assert_close(state["prior"], [[0.5, 0.5]] * 2)


def test_align_distribution_estimates_a_skewed_prior():
    # Predictions that are calibrated for balanced classes, on a pool that is 85% class 1.
    samples = np.random.default_rng(0).normal(np.where(np.arange(2000) < 1700, 2, -2))

    def estimate_prior(samples):
        probabilities = jax.nn.softmax(jnp.stack([-2 * samples, 2 * samples], -1))

        def update_state(step, state):
            return align_distribution(probabilities, state, make_context(step, decay=0.99))[1]

        initial_state = init_alignment_state(make_context().task)
        return jax.lax.fori_loop(0, 999, update_state, initial_state)["prior"]

    priors = map_over_devices(estimate_prior)(samples.reshape(2, -1))
    # The estimate is shrunk by a tenth towards the label distribution.
    np.testing.assert_allclose(priors[:, 1], 0.9 * 0.85 + 0.05, atol=0.015)
