"""The common structure of methods whose agents select labelled examples for each other."""

from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

from semisup.collectives import all_rows, own_rows
from semisup.methods.interface import (
    Batch,
    Context,
    Loss,
    Method,
    Network,
    Networks,
    Requirements,
    Targets,
    Traits,
)
from semisup.methods.losses import compute_label_metrics, compute_per_example_loss


class AgentOutputs(NamedTuple):
    """Every agent's loss and predicted class for every row of the global batch, both `[A, G]`."""

    losses: Array
    predictions: Array


class Selection(NamedTuple):
    """The rows of the global batch to train on.

    Attributes:
        mask: Each agent's rows, `[A, G]`.
        divisor: A scalar that divides the sum of an agent's selected losses.
        emphasis_mask: The rows that get MV-softmax's weighting, `[G]`.
    """

    mask: Array
    divisor: Array
    emphasis_mask: Array | None = None


class _RowWeights(NamedTuple):
    """This device's shard of a `Selection`: loss weights `[N, A]` and the emphasis mask `[N]`."""

    weights: Array
    emphasis_mask: Array | None


type SelectFn = Callable[[AgentOutputs, Context], Selection]


def compute_ranks(values: Array) -> Array:
    """Returns each value's rank along the last axis, from 0 for the smallest. Ties go by index."""
    return jnp.argsort(jnp.argsort(values, stable=True))


def build_selection_method(select_fn: SelectFn, agent_count: int, skip_dropped: bool) -> Method:
    """Returns a method whose agents all score the batch, then train on the selected rows.

    Args:
        select_fn: Selects rows from the agents' outputs for a weak view of the global batch.
        agent_count: The number of agents, A.
        skip_dropped: Exclude the other rows from the training pass, and so from BatchNorm's
            statistics.
    """

    def compute_targets(networks: Networks, batch: Batch, context: Context) -> Targets:
        labelled = batch.labelled
        logits = networks.agents(labelled.views["weak"], training=False).logits
        no_emphasis = jnp.zeros(labelled.batch_size, bool)
        losses = jax.vmap(
            lambda agent_logits: compute_per_example_loss(agent_logits, labelled, no_emphasis)
        )(logits)
        outputs = AgentOutputs(all_rows(losses.T).T, all_rows(logits.argmax(-1).T).T)
        selection = select_fn(outputs, context)
        chex.assert_equal_shape([selection.mask, outputs.losses])

        mask = own_rows(selection.mask.T)
        weights = mask * selection.mask.shape[1] / selection.divisor
        metrics = compute_label_metrics(logits[0], labelled) | {"kept": mask.mean()}
        emphasis_mask = None
        if selection.emphasis_mask is not None:
            emphasis_mask = own_rows(selection.emphasis_mask)
            metrics["high_confidence"] = emphasis_mask.mean()
        return Targets(
            _RowWeights(weights, emphasis_mask),
            metrics=metrics,
            keep_labelled=mask if skip_dropped else None,
        )

    def compute_loss(network: Network, batch: Batch, rows: _RowWeights, context: Context) -> Loss:
        labelled = batch.labelled
        output = network(labelled.views["image"], labelled.mask)
        weights = rows.weights[:, context.agent]
        losses = compute_per_example_loss(output.logits, labelled, rows.emphasis_mask)
        return Loss({"labelled": labelled.mean(weights * losses)}, output.batch_stats)

    return Method(
        compute_loss,
        labelled_views={"image": "labelled", "weak": "weak"},
        targets=compute_targets,
        agents=agent_count,
        # Dropping over half of a batch is too rare to justify compiling more sizes.
        requirements=Requirements(keep_fraction_range=(0.5, 1.0), allows_class_sampling=True),
        traits=Traits(filters_labels=True),
    )
