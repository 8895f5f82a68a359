"""The pure training step, which is the same for every method."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from semisup.collectives import AXIS
from semisup.methods.interface import (
    Batch,
    BatchStats,
    Context,
    Examples,
    Loss,
    LossFn,
    Method,
    Network,
    Networks,
    Output,
    PyTree,
    Targets,
    Task,
)
from semisup.models.classifier import Classifier, normalise_images
from semisup.models.heads import Margin
from semisup.models.layers import Dropout, ForwardMode
from semisup.models.variables import Params, Variables
from semisup.pipeline.batches import AugmentedBatch, AugmentedExamples, RawBatch
from semisup.training.row_gathering import call_on_kept_rows, get_gather_sizes
from semisup.training.state import (
    AgentState,
    AugmentState,
    TrainState,
    get_first_agent,
    get_step_key,
    map_over_agents,
)

type InputBatch = RawBatch | AugmentedBatch
type StepMetrics = dict[str, Array]
type StepFn = Callable[[TrainState, InputBatch], tuple[TrainState, StepMetrics]]
type AugmentUpdateFn = Callable[[AugmentState, Array, Network, AugmentedBatch], AugmentState]


def train_step(
    state: TrainState,
    input_batch: InputBatch,
    *,
    method: Method,
    model: Classifier,
    optimiser: optax.GradientTransformation,
    task: Task,
    seed: int,
    gather_size_count: int,
    finish_batch: Callable[[InputBatch], AugmentedBatch],
    update_augment_state: AugmentUpdateFn | None = None,
) -> tuple[TrainState, StepMetrics]:
    """Runs one step on one device's shard of the batch. It must be mapped over `AXIS`.

    Args:
        gather_size_count: The number of static sizes that kept rows are padded to. More sizes
            waste less time on padding and take longer to compile.
        finish_batch: Applies the augmentation, if the input pipeline has not done so.
        update_augment_state: `(state.augment, step, teacher, batch) -> next state.augment`.

    Returns:
        The next state, and the step's metrics averaged over agents and devices.
    """
    full_precision = method.requirements.full_precision
    with jax.default_matmul_precision("highest") if full_precision else contextlib.nullcontext():
        augmented = finish_batch(input_batch)
        context = Context(task, state.step, get_step_key(seed, state), state.method)
        margin = Margin(model.head_config, context.ramp(model.head_config.ramp))
        batch = Batch(
            labelled=_build_examples(augmented.labelled, margin),
            unlabelled=_build_examples(augmented.unlabelled, margin),
        )
        networks = _bind_networks(model, state.agents)
        targets = method.targets(networks, batch, context)
        if targets.state is not None:
            context = context._replace(state=targets.state)
        augment_state = state.augment
        if update_augment_state is not None:
            augment_state = update_augment_state(
                augment_state, state.step, networks.teacher, augmented
            )

        train_agent = functools.partial(
            _train_agent,
            batch=batch,
            targets=targets,
            context=context,
            method=method,
            model=model,
            optimiser=optimiser,
            gather_size_count=gather_size_count,
        )
        agents, losses = map_over_agents(train_agent, (jnp.arange(method.agents), state.agents))
        method_state = context.state if losses.state is None else get_first_agent(losses.state)
        metrics = _collect_metrics(targets, losses)
        next_state = TrainState(state.step + 1, state.stage, agents, method_state, augment_state)
        return next_state, lax.pmean(metrics, AXIS)


def _train_agent(
    indexed_agent: tuple[Array, AgentState],
    *,
    batch: Batch,
    targets: Targets,
    context: Context,
    method: Method,
    model: Classifier,
    optimiser: optax.GradientTransformation,
    gather_size_count: int,
) -> tuple[AgentState, Loss]:
    """Returns one agent's next state and its loss, computed on the rows that `targets` keeps."""
    agent_index, agent = indexed_agent
    compute_gradients = functools.partial(
        _compute_gradients,
        variables=agent.live,
        context=context._replace(agent=agent_index),
        model=model,
        loss_fn=method.loss,
    )
    batch_field, keep_mask = "unlabelled", targets.keep
    if targets.keep_labelled is not None:
        batch_field, keep_mask = "labelled", targets.keep_labelled[:, agent_index]
    if keep_mask is None:
        grads, loss = compute_gradients(batch, targets.values)
    else:
        sizes = get_gather_sizes(len(keep_mask), gather_size_count, method.requirements)
        grads, loss = call_on_kept_rows(
            compute_gradients, batch, batch_field, targets.values, keep_mask, sizes
        )
    return _apply_gradients(agent, grads, loss.batch_stats, context, optimiser), loss


def _compute_gradients(
    batch: Batch,
    target_values: PyTree,
    *,
    variables: Variables,
    context: Context,
    model: Classifier,
    loss_fn: LossFn,
) -> tuple[Params, Loss]:
    def compute_total_loss(params: Params) -> tuple[Array, Loss]:
        network = _bind_network(model, {**variables, "params": params})
        loss = loss_fn(network, batch, target_values, context)
        # Read-only mappings are not pytrees.
        loss = loss._replace(terms=dict(loss.terms), metrics=dict(loss.metrics))
        return sum(loss.terms.values(), jnp.float32(0)), loss

    return jax.grad(compute_total_loss, has_aux=True)(variables["params"])


def _apply_gradients(
    agent: AgentState,
    grads: Params,
    batch_stats: BatchStats,
    context: Context,
    optimiser: optax.GradientTransformation,
) -> AgentState:
    """Averages `grads` over devices, then updates the weights and their EMA."""
    params = agent.live["params"]
    updates, optimiser_state = optimiser.update(lax.pmean(grads, AXIS), agent.optimiser, params)
    live = {"params": optax.apply_updates(params, updates), "batch_stats": batch_stats}
    # The warm-up keeps the initial weights from dominating the EMA of a short run.
    decay = jnp.minimum(context.task.decay, (context.step + 1) / (context.step + 10))
    return AgentState(live, optax.incremental_update(live, agent.ema, 1 - decay), optimiser_state)


def _collect_metrics(targets: Targets, losses: Loss) -> StepMetrics:
    """Returns the metrics of `targets`, and those of `losses` averaged over the agent axis."""
    terms = {f"{name}_loss": term for name, term in losses.terms.items()}
    per_agent: dict[str, Any] = {"loss": sum(terms.values()), **terms, **losses.metrics}
    return {**targets.metrics, **{name: x.mean(0) for name, x in per_agent.items()}}


def _build_examples(examples: AugmentedExamples | None, margin: Margin) -> Examples:
    """Converts uint8 views to network inputs. `None` becomes examples with no rows."""
    if examples is None:
        return Examples(jnp.zeros(0, jnp.int32), {}, None, jnp.ones(0, bool), 0, margin)
    row_count = len(examples.ids)
    views = {name: normalise_images(view) for name, view in examples.views.items()}
    ids = jnp.asarray(examples.ids)
    labels = None if examples.labels is None else jnp.asarray(examples.labels)
    return Examples(ids, views, labels, jnp.ones(row_count, bool), row_count, margin)


def _bind_network(model: Classifier, variables: Variables) -> Network:
    def apply_network(
        inputs: Array,
        mask: Array | None = None,
        *,
        training: bool = True,
        dropout: Dropout | None = None,
        frozen: bool = False,
    ) -> Output:
        weights = lax.stop_gradient(variables) if frozen else variables
        mode = ForwardMode(training, mask)
        output, mutated = model.apply(weights, inputs, mode, dropout, mutable=["batch_stats"])
        return Output(output.logits, output.features, output.heads, mutated["batch_stats"])

    return apply_network


def _bind_networks(model: Classifier, agents: AgentState) -> Networks:
    def apply_all_agents(*args: Any, **kwargs: Any) -> Output:
        return map_over_agents(
            lambda variables: _bind_network(model, variables)(*args, **kwargs), agents.live
        )

    first_agent = get_first_agent(agents)
    return Networks(
        student=_bind_network(model, first_agent.live),
        teacher=_bind_network(model, first_agent.ema),
        agents=apply_all_agents,
    )
