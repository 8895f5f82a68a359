import jax
import numpy as np
import pytest

from semisup.training.optimisers import build_optimiser, build_schedule


def build_linear_optimiser(name, *, schedule_length, learning_rate, weight_decay):
    return build_optimiser(
        schedule_length,
        name,
        learning_rate,
        warmup=0.0,
        decay="linear",
        momentum=0.0,
        weight_decay=weight_decay,
        backbone_name="small",
    )


@pytest.mark.parametrize("length", [1000, 8000])
def test_schedule_scales_with_length(length):
    linear = build_schedule(length, 2.0, 0.2, "linear")
    rates = [linear(fraction * length) for fraction in (0.1, 0.2, 0.6, 1.0)]
    np.testing.assert_allclose(rates, [1, 2, 1, 0], atol=0.01)
    fixmatch = build_schedule(length, 0.03, 0, "fixmatch")
    assert fixmatch(length / 2) == pytest.approx(0.03 * np.cos(7 * np.pi / 32))


def test_optimiser_restarts_schedule():
    optimiser = build_linear_optimiser("sgd", schedule_length=2, learning_rate=1.0, weight_decay=0)
    params = np.ones(1)
    state, rates = optimiser.init(params), []
    for _ in range(4):
        update, state = optimiser.update(-params, state, params)
        rates.append(update.item())
    assert rates == [1, 0.5, 1, 0.5]


@pytest.mark.parametrize("name", ["sgd", "adamw", "muon"])
def test_weight_decay_applies_to_kernels_only(name):
    params = {"kernel": np.ones((3, 3, 2, 2), "f"), "scale": np.ones(2, "f")}
    optimiser = build_linear_optimiser(
        name, schedule_length=10, learning_rate=0.1, weight_decay=0.5
    )
    grads = jax.tree.map(np.zeros_like, params)
    updates, _ = jax.jit(optimiser.update)(grads, optimiser.init(params), params)
    np.testing.assert_allclose(updates["kernel"], -0.05, rtol=1e-5)
    np.testing.assert_array_equal(updates["scale"], 0)
