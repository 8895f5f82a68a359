"""Consensus-driven propagation (Zhan et al., 2018). `semisup.labelling.cdp` does the clustering."""

import jax.numpy as jnp
import optax
from jax import Array

from semisup.errors import UserError
from semisup.methods.interface import Batch, Context, Loss, Method, Network, Requirements, Traits
from semisup.methods.losses import assert_logits_match_labels, compute_label_metrics, get_labels
from semisup.methods.rounds import CommitteeRule, Rounds


def compute_partitioned_cross_entropy(logits: Array, labels: Array, cluster_count: int) -> Array:
    """Returns the cross-entropies `[N]`, with separate softmaxes for given classes and clusters.

    A cluster may show the same identity as a given class, so the two must not compete.

    Args:
        logits: `[N, C]`, with any margin applied.
        labels: Class indices `[N]`.
        cluster_count: The last `cluster_count` classes are clusters.
    """
    assert_logits_match_labels(logits, labels)
    class_count = logits.shape[1]
    is_cluster = jnp.arange(class_count) >= class_count - cluster_count
    same_partition = is_cluster == is_cluster[labels, None]
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels, where=same_partition)


def _compute_loss(network: Network, batch: Batch, targets: None, context: Context) -> Loss:
    labelled, labels = batch.labelled, get_labels(batch.labelled)
    output = network(labelled.views["image"])
    losses = compute_partitioned_cross_entropy(
        labelled.margin.apply(output.logits, labels), labels, context.task.discovered_class_count
    )
    metrics = compute_label_metrics(output.logits, labelled)
    return Loss({"labelled": labelled.mean(losses)}, output.batch_stats, metrics)


def cdp(
    committee: int = 4, neighbours: int = 15, threshold: float = 0.9925, largest: int = 600
) -> Method:
    """A committee clusters the pool halfway through the run; the first agent learns the clusters.

    Args:
        committee: The number of agents besides the first. They train in the first stage only.
        neighbours: The k of each agent's k-nearest-neighbour graph.
        threshold: The mediator's probability above which a pair counts as one identity.
        largest: The maximum number of images in a cluster. Larger clusters are split.
    """
    if min(committee, neighbours) < 1:
        raise UserError(
            "options.committee and options.neighbours must be at least 1; "
            f"got {committee} and {neighbours}."
        )
    return Method(
        _compute_loss,
        agents=1 + committee,
        requirements=Requirements(cosine_head=True),
        traits=Traits(method_without_rounds="supervised"),
        rounds=Rounds(1, CommitteeRule(neighbours, threshold, largest), later_agent_count=1),
    )
