"""Compares each method's step with its NumPy reference: loss terms, method state and gradient."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest

from semisup.config.builders import build_method
from semisup.data.stage import build_initial_stage
from semisup.training.devices import replicate_tree
from tests import generated
from tests.contract.cases import LOSS_CASES, STEPS
from tests.contract.components import build_with_eager_init
from tests.contract.references import ReferenceNetwork, StepInputs

pytestmark = pytest.mark.usefixtures("registered_backbones")
STEP = 2  # Ramps have started and moving averages have been updated.
EXAMPLE_COUNT = 46
# With this optimiser, the gradient is the difference between the weights before and after a step.
OVERRIDES = {
    "optimiser.learning_rate": 1.0,
    "optimiser.momentum": 0.0,
    "optimiser.weight_decay": 0.0,
    "labels_per_class": None,
}


def stop_labelled_gradient(method):
    """Returns `method` with no gradient from its labelled term, which would mask the others."""

    def compute_loss(*arguments):
        loss = method.loss(*arguments)
        labelled = jax.lax.stop_gradient(loss.terms["labelled"])
        return loss._replace(terms={**loss.terms, "labelled": labelled})

    return method._replace(loss=compute_loss)


def build_reference_networks(variables, head_config):
    """Returns a float64 `ReferenceNetwork` for each agent of `variables`."""
    networks = []
    for index in range(len(jax.tree.leaves(variables)[0])):
        agent = jax.tree.map(lambda x, index=index: np.array(x[index], float), variables)
        networks.append(ReferenceNetwork(agent["params"], agent["batch_stats"], head_config))
    return networks


def run_step(config, dataset, stage, method):
    """Runs step `STEP` on the initial weights, with the method state of the steps before it.

    Returns:
        The state before the step, its batch, the state after it and its metrics.
    """
    components = build_with_eager_init(config, dataset, stage, method)
    state, rng = jax.tree.map(np.array, components.init_state()), np.random.default_rng(0)
    # A teacher that differs from the student shows which of the two the method uses.
    ema = jax.tree.map(lambda x: x * rng.uniform(0.5, 1.5, x.shape).astype("f"), state.agents.ema)
    agents = state.agents._replace(ema=ema)
    if method.traits.uses_noise_rate:
        state.method["noise"] = np.float32(0.4)
    if method.generations:
        pool_ids, teach = stage.pool_ids, method.generations.teach
        probabilities = rng.dirichlet([1, 2, 4], len(pool_ids)).astype("f")
        state = state._replace(method=teach(state.method, components.task, pool_ids, probabilities))
    components.observe_state(0, state)
    with components.open_batches(range(STEP + 1)) as batches:
        for batch in batches:
            before = state._replace(agents=agents)
            state, metrics = jax.device_get(components.train_step(replicate_tree(before), batch))
    return before, batch, state, metrics


def build_step_inputs(config, stage, before, batch, after):
    def normalise_views(examples):
        return {name: (view - 127.5) / 63.75 for name, view in examples.views.items()}

    return StepInputs(
        agents=build_reference_networks(before.agents.live, config.head),
        ema=build_reference_networks(before.agents.ema, config.head)[0],
        labelled=normalise_views(batch.labelled),
        labels=batch.labelled.labels,
        unlabelled=normalise_views(batch.unlabelled) if batch.unlabelled else {},
        unlabelled_ids=batch.unlabelled.ids if batch.unlabelled else None,
        key=jax.random.fold_in(jax.random.fold_in(jax.random.key(0), 0), STEP),
        step=STEP,
        total_steps=STEPS,
        decay=1 - 1 / (config.ema_span * STEPS),
        prior=np.bincount(stage.labels) / len(stage.labels),
        pool_size=EXAMPLE_COUNT,
        state=before.method,
        next_state=after.method,
    )


def compute_dot_product(first_tree, second_tree):
    return sum(jax.tree.leaves(jax.tree.map(np.vdot, first_tree, second_tree)))


@pytest.mark.parametrize("name", LOSS_CASES)
def test_train_step_matches_numpy_reference(name):
    case, dataset = LOSS_CASES[name], generated.make_dataset(EXAMPLE_COUNT)
    config = case.make_config(**OVERRIDES)
    method, stage = build_method(config), build_initial_stage(dataset)
    is_semi_supervised = bool(method.unlabelled_views)
    if is_semi_supervised:
        method = stop_labelled_gradient(method)
    before, batch, after, metrics = run_step(config, dataset, stage, method)
    case.assert_acceptance([float(metrics.get("accepted", 0))])

    inputs = build_step_inputs(config, stage, before, batch, after)
    student = inputs.student

    def compute_terms(params):
        network = ReferenceNetwork(params, student.batch_stats, config.head)
        return case.reference(inputs, network, SimpleNamespace(**config.options))

    expected_terms = compute_terms(student.params)
    actual_terms = {key.removesuffix("_loss"): x for key, x in metrics.items() if "_loss" in key}
    assert actual_terms == pytest.approx(expected_terms, rel=case.loss_tolerance, abs=1e-7)
    if is_semi_supervised:
        assert (expected_terms["unlabelled"] > 1e-4) == (case.accepts != "none")

    updated_params = build_reference_networks(after.agents.live, config.head)[0].params
    gradient = jax.tree.map(np.subtract, student.params, updated_params)
    squared_norm = compute_dot_product(gradient, gradient)
    if case.accepts == "none":
        assert squared_norm == 0
    else:
        assert squared_norm > case.min_squared_gradient_norm

    def compute_loss_at(direction, distance):
        params = jax.tree.map(lambda x, d: x + distance * d, student.params, direction)
        terms = compute_terms(params)
        return sum(terms.values()) - (terms["labelled"] if is_semi_supervised else 0)

    rng = np.random.default_rng(1)
    for direction in (gradient, jax.tree.map(lambda x: rng.normal(size=x.shape), gradient)):
        difference = compute_loss_at(direction, 1e-7) - compute_loss_at(direction, -1e-7)
        expected = pytest.approx(method.agents * difference / 2e-7, rel=2e-3, abs=1e-5)
        assert compute_dot_product(gradient, direction) == expected
