"""FlexMatch (Zhang et al., 2021).

The state is each example's latest confident class, `[example_count]`. The value C means none.
"""

import chex
import jax.numpy as jnp
from jax import Array

from semisup.collectives import all_rows
from semisup.methods.components.pseudo_labels import PseudoLabels, sharpen_probabilities
from semisup.methods.components.weak_to_strong import (
    WeakPredictions,
    build_default_loss,
    build_weak_to_strong_method,
)
from semisup.methods.interface import Batch, Context, Method, Task


def compute_class_thresholds(
    class_counts: Array, pool_size: int, threshold: float, floor: float
) -> Array:
    """Returns the confidence threshold of each class, `[C]`.

    Args:
        class_counts: The number of examples whose latest confident prediction is each class, `[C]`.
        pool_size: The number of unlabelled examples, including those never predicted confidently.
        threshold: The maximum threshold.
        floor: The minimum threshold.
    """
    chex.assert_rank(class_counts, 1)
    progress = class_counts / jnp.maximum(class_counts.max(), pool_size - class_counts.sum())
    return jnp.maximum(floor, threshold * progress / (2 - progress))


def update_latest_classes(
    latest_classes: Array, ids: Array, classes: Array, confident_mask: Array
) -> Array:
    """Returns `latest_classes` `[example_count]` with the global batch's confident rows recorded.

    Args:
        latest_classes: The method's state.
        ids: Example ids `[G]`. If an id repeats, its last confident row is used on every device.
        classes: Predicted classes `[G]`.
        confident_mask: The rows to record, `[G]`.
    """
    chex.assert_rank([latest_classes, ids], 1)
    chex.assert_equal_shape([ids, classes, confident_mask])
    no_rows = jnp.full_like(latest_classes, -1)
    last_rows = no_rows.at[ids].max(jnp.where(confident_mask, jnp.arange(len(ids)), -1))
    return jnp.where(last_rows >= 0, classes[last_rows], latest_classes)


def _init_state(task: Task) -> Array:
    return jnp.full(task.example_count, task.classes, jnp.int32)


def flexmatch(
    threshold: float = 0.95, floor: float = 0.0, weight: float = 1.0, teacher: str = "student"
) -> Method:
    """FixMatch with lower thresholds for the classes that have few confident predictions.

    Args:
        threshold: The confidence at which a prediction counts for its class, and the maximum
            threshold of a class.
        floor: The minimum threshold of a class. The paper's is 0, which accepts every early
            prediction.
        weight: Multiplies the unlabelled loss.
        teacher: "student", "ema" or "joint"; see `build_weak_to_strong_method`.
    """

    def assign_pseudo_labels(
        predictions: WeakPredictions, batch: Batch, context: Context
    ) -> tuple[PseudoLabels, Array]:
        probabilities, task = predictions.unlabelled, context.task
        confidence, classes = probabilities.max(-1), probabilities.argmax(-1)
        class_counts = jnp.bincount(context.state, length=task.classes + 1)[: task.classes]
        thresholds = compute_class_thresholds(class_counts, task.pool_size, threshold, floor)
        accepted = confidence >= thresholds[classes]
        confident_mask, classes, ids = map(
            all_rows, (confidence >= threshold, classes, batch.unlabelled.ids)
        )
        state = update_latest_classes(context.state, ids, classes, confident_mask)
        return PseudoLabels(sharpen_probabilities(probabilities, 0), accepted), state

    method = build_weak_to_strong_method(assign_pseudo_labels, build_default_loss(weight), teacher)
    return method._replace(init=_init_state)
