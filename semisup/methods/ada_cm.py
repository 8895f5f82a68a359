"""Ada-CM (Li et al., 2022): an adaptive confidence margin for facial expressions.

The state holds two EMAs `[C]` over the labelled batch: "right" is the fraction of rows that are
correctly classified as each class, and "confidence" is the same weighted by their probability.
"""

import chex
import jax
import jax.numpy as jnp
import optax
from jax import Array

from semisup.collectives import all_rows, own_rows
from semisup.methods.components.pseudo_labels import (
    PseudoLabels,
    sharpen_probabilities,
    update_ema,
)
from semisup.methods.interface import Batch, Context, Loss, Method, Network, Networks, Targets, Task
from semisup.methods.losses import (
    add_metrics,
    add_terms,
    compute_masked_mean,
    forward,
    get_correct_mask,
    labelled_loss,
    soft_cross_entropy,
)

# The threshold schedule is defined on the paper's epochs, which are scaled to the run.
_EPOCH_COUNT = 20


def compute_contrastive_loss(
    first_features: Array, second_features: Array, mask: Array, temperature: float
) -> Array:
    """Returns the NT-Xent loss among the global batch's rows in `mask`; 0 if there are none.

    Each view's positive is the other view of its image. All other views in `mask` are negatives.

    Args:
        first_features: `[N, F]`.
        second_features: The features of another view of the same images, `[N, F]`.
        mask: Booleans `[N]`.
        temperature: Divides the cosine similarities.
    """
    chex.assert_rank([first_features, mask], [2, 1])
    chex.assert_equal_shape([first_features, second_features])
    chex.assert_equal_shape_prefix([first_features, mask], 1)
    views = [
        features * jax.lax.rsqrt((features * features).sum(-1, keepdims=True) + 1e-12)
        for features in (first_features, second_features)
    ]
    global_features = jnp.concatenate([all_rows(view) for view in views])
    image_count = len(global_features) // 2
    indices = own_rows(jnp.arange(image_count))
    indices = jnp.concatenate([indices, indices + image_count])
    pair_mask = jnp.tile(all_rows(mask), 2) & (jnp.arange(2 * image_count) != indices[:, None])
    logits = jnp.where(pair_mask, jnp.concatenate(views) @ global_features.T / temperature, -1e9)
    positive_indices = (indices + image_count) % (2 * image_count)
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, positive_indices)
    return compute_masked_mean(losses, jnp.tile(mask, 2))


def compute_adaptive_thresholds(class_confidence: Array, epoch: Array, floor: float) -> Array:
    """Returns the thresholds `[C]`: 0.97 × `class_confidence` × sigmoid(`epoch`), or `floor`.

    Args:
        class_confidence: The mean confidence on each class's correctly classified images, `[C]`.
        epoch: An integer scalar.
        floor: The minimum threshold.
    """
    chex.assert_rank([class_confidence, epoch], [1, 0])
    return jnp.maximum(floor, 0.97 * class_confidence * jax.nn.sigmoid(1.0 * epoch))


def _init_state(task: Task) -> dict[str, Array]:
    return dict.fromkeys(("right", "confidence"), jnp.zeros(task.classes))


def ada_cm(
    threshold: float = 0.8,
    labelled_weight: float = 0.5,
    weight: float = 1.0,
    contrastive: float = 0.1,
    temperature: float = 0.07,
) -> Method:
    """Uses pseudo-labels above a per-class threshold, and contrastive learning below it.

    Args:
        threshold: The minimum threshold. A class's threshold rises towards 0.97 times the EMA
            weights' confidence on its correctly classified labelled images.
        labelled_weight: Multiplies the labelled loss.
        weight: Multiplies the pseudo-label loss.
        contrastive: Multiplies the contrastive loss.
        temperature: The temperature of the contrastive loss.
    """

    def compute_targets(networks: Networks, batch: Batch, context: Context) -> Targets:
        logits = networks.teacher(batch.labelled.views["image"], training=False).logits
        probabilities = jax.nn.softmax(logits)
        one_hot = sharpen_probabilities(probabilities, 0)
        correct = one_hot * get_correct_mask(logits, batch.labelled)[:, None]
        values = {"right": correct, "confidence": correct * probabilities}
        state = {
            name: update_ema(context.state[name], rows, context) for name, rows in values.items()
        }
        epoch = context.step * _EPOCH_COUNT // context.task.total_steps
        class_confidence = state["confidence"] / jnp.maximum(state["right"], 1e-12)
        return Targets(compute_adaptive_thresholds(class_confidence, epoch, threshold), state)

    def compute_loss(network: Network, batch: Batch, thresholds: Array, context: Context) -> Loss:
        views = [(batch.unlabelled, view) for view in ("first", "second", "strong")]
        labelled, first, second, strong = forward(network, (batch.labelled, "image"), *views)
        view_probabilities = jax.nn.softmax(jnp.stack([first.logits, second.logits]))
        probabilities = jax.lax.stop_gradient(view_probabilities).mean(0)
        pseudo_labels = PseudoLabels(
            sharpen_probabilities(probabilities, 0),
            probabilities.max(-1) >= thresholds[probabilities.argmax(-1)],
        )
        loss = labelled_loss(labelled, batch.labelled)
        contrastive_term = compute_contrastive_loss(
            first.features, second.features, ~pseudo_labels.weights, temperature
        )
        return add_terms(
            add_metrics(loss, **pseudo_labels.metrics),
            labelled=labelled_weight * loss.terms["labelled"],
            unlabelled=weight
            * soft_cross_entropy(strong.logits, pseudo_labels.weighted, batch.unlabelled),
            contrastive=contrastive * contrastive_term,
        )

    return Method(
        compute_loss,
        unlabelled_views={"first": "weak", "second": "weak", "strong": "strong"},
        targets=compute_targets,
        init=_init_state,
    )
