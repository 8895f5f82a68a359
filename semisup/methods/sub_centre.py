"""Sub-centre ArcFace (Deng et al., 2020).

The state counts, for each class and each of its K sub-centres, the training rows that were nearest
to that sub-centre, `[C, K]`. A class's dominant sub-centre is the one with the highest count.
"""

import math

import chex
import jax
import jax.numpy as jnp
from jax import Array

from semisup.collectives import all_rows
from semisup.methods.interface import (
    Batch,
    Context,
    Loss,
    Method,
    Network,
    Requirements,
    Task,
    Traits,
)
from semisup.methods.losses import compute_label_metrics, compute_per_example_loss, get_labels
from semisup.models.classifier import SUB_CENTRES


def get_inlier_mask(cosines: Array, counts: Array, max_angle: float) -> Array:
    """Returns the mask `[N]` of the rows within `max_angle` of their dominant sub-centre.

    Args:
        cosines: Each row's cosine to each sub-centre of its label's class, `[N, K]`.
        counts: The counts of those sub-centres, `[N, K]`.
        max_angle: In degrees.
    """
    chex.assert_rank(cosines, 2)
    chex.assert_equal_shape([cosines, counts])
    dominant_cosines = cosines[jnp.arange(len(cosines)), counts.argmax(1)]
    return dominant_cosines >= math.cos(math.radians(max_angle))


def _init_state(task: Task) -> Array:
    return jnp.zeros((task.classes, task.sub_centre_count), jnp.int32)


def sub_centre(angle: float = 75.0, after: float = 0.5) -> Method:
    """Lets wrong labels cluster at a class's non-dominant sub-centres, then drops them.

    Args:
        angle: The maximum angle, in degrees, between a kept row and its dominant sub-centre.
        after: The initial fraction of the run in which no row is dropped.
    """

    def compute_loss(network: Network, batch: Batch, targets: None, context: Context) -> Loss:
        labelled, labels = batch.labelled, get_labels(batch.labelled)
        output = network(labelled.views["image"])
        row_indices = jnp.arange(labelled.batch_size)
        cosines = jax.lax.stop_gradient(output.heads[SUB_CENTRES][row_indices, :, labels])
        counts = context.state.at[all_rows(labels), all_rows(cosines.argmax(1))].add(1)
        keep_mask = get_inlier_mask(cosines, counts[labels], angle) | (context.ramp(1) < after)
        losses = compute_per_example_loss(output.logits, labelled)
        terms = {"labelled": labelled.mean(keep_mask * losses)}
        metrics = compute_label_metrics(output.logits, labelled) | {"kept": keep_mask.mean()}
        return Loss(terms, output.batch_stats, metrics, counts)

    return Method(
        compute_loss,
        init=_init_state,
        requirements=Requirements(cosine_head=True),
        traits=Traits(filters_labels=True),
    )
