"""AdaMatch (Berthelot et al., 2022).

The state holds the EMAs `[C]` of the "labelled" and the "unlabelled" class probabilities.
"""

import chex
import jax
import jax.numpy as jnp
from jax import Array

from semisup.augment.policies import ViewKind
from semisup.collectives import global_mean
from semisup.methods.components.distribution_alignment import rescale_probabilities
from semisup.methods.components.pseudo_labels import (
    PseudoLabels,
    sharpen_probabilities,
    update_ema,
)
from semisup.methods.components.weak_to_strong import (
    TrainingPass,
    WeakPredictions,
    build_default_loss,
    build_weak_to_strong_method,
)
from semisup.methods.interface import Batch, Context, Examples, Loss, Method, Task
from semisup.methods.losses import add_terms, compute_per_example_loss, forward

_LABELLED_VIEWS: dict[str, ViewKind] = {"image": "weak", "strong": "strong"}


def interpolate_logits(joint_logits: Array, separate_logits: Array, coefficients: Array) -> Array:
    """Returns the elementwise interpolation `[N, C]` between two sets of labelled logits.

    Args:
        joint_logits: From the pass that includes the unlabelled images, `[N, C]`.
        separate_logits: From a pass of the labelled images alone, `[N, C]`.
        coefficients: The weight of `joint_logits`, `[N, C]`.
    """
    chex.assert_rank(joint_logits, 2)
    chex.assert_equal_shape([joint_logits, separate_logits, coefficients])
    return coefficients * joint_logits + (1 - coefficients) * separate_logits


def _compute_interpolated_loss(
    outputs: TrainingPass, labelled: Examples, context: Context
) -> Array:
    """Returns the labelled loss on randomly interpolated logits, averaged over both views."""
    separate_outputs = forward(outputs.network, *((labelled, view) for view in _LABELLED_VIEWS))
    losses = []
    for index, (joint, separate) in enumerate(zip(outputs.labelled, separate_outputs, strict=True)):
        keys = context.row_keys(index, labelled.batch_size)
        coefficients = jax.vmap(lambda key: jax.random.uniform(key, (context.task.classes,)))(keys)
        logits = interpolate_logits(joint.logits, separate.logits, coefficients)
        losses.append(compute_per_example_loss(logits, labelled))
    return labelled.mean(jnp.stack(losses).mean(0))


def _init_state(task: Task) -> dict[str, Array]:
    return dict.fromkeys(("labelled", "unlabelled"), jnp.asarray(task.label_fractions))


def adamatch(
    threshold: float = 0.9,
    weight: float = 1.0,
    ramp: float = 0.5,
    interpolate: bool = True,
    teacher: str = "student",
) -> Method:
    """FixMatch with distribution alignment and a threshold that follow the labelled predictions.

    Args:
        threshold: A multiple of the mean confidence on the labelled batch.
        weight: Multiplies the unlabelled loss.
        ramp: The fraction of the run over which `weight` rises from 0, along a half cosine.
        interpolate: Train on a strong labelled view too, and on random interpolations of the
            labelled logits with those from a pass without unlabelled images.
        teacher: "student", "ema" or "joint"; see `build_weak_to_strong_method`.
    """

    def assign_pseudo_labels(
        predictions: WeakPredictions, batch: Batch, context: Context
    ) -> tuple[PseudoLabels, dict[str, Array]]:
        labelled, unlabelled = predictions.labelled, predictions.unlabelled
        assert labelled is not None
        state = {
            name: update_ema(context.state[name], rows, context, debiased=True)
            for name, rows in (("labelled", labelled), ("unlabelled", unlabelled))
        }
        aligned = rescale_probabilities(unlabelled, state["labelled"], state["unlabelled"])
        accepted = aligned.max(-1) >= threshold * global_mean(labelled.max(-1))
        return PseudoLabels(sharpen_probabilities(aligned, 0), accepted), state

    def compute_loss(
        outputs: TrainingPass, batch: Batch, pseudo_labels: PseudoLabels, context: Context
    ) -> Loss:
        loss = build_default_loss(weight)(outputs, batch, pseudo_labels, context)
        ramp_factor = (1 - jnp.cos(jnp.pi * context.ramp(ramp))) / 2
        loss = add_terms(loss, unlabelled=ramp_factor * loss.terms["unlabelled"])
        if not interpolate:
            return loss
        term = _compute_interpolated_loss(outputs, batch.labelled, context)
        return add_terms(loss, labelled=term)

    method = build_weak_to_strong_method(
        assign_pseudo_labels,
        compute_loss,
        teacher,
        labelled_views=_LABELLED_VIEWS if interpolate else None,
        predict_labelled=True,
    )
    return method._replace(init=_init_state)
