"""Unsupervised data augmentation (Xie et al., 2020), with training signal annealing (TSA)."""

from collections.abc import Callable

import chex
import jax.numpy as jnp
from jax import Array

from semisup.errors import make_unknown_name_error
from semisup.methods.components.pseudo_labels import PseudoLabels, sharpen_probabilities
from semisup.methods.components.weak_to_strong import (
    TrainingPass,
    WeakPredictions,
    build_default_loss,
    build_weak_to_strong_method,
)
from semisup.methods.interface import Batch, Context, Loss, Method
from semisup.methods.losses import add_terms, compute_masked_mean, compute_per_example_loss

_TSA_SCHEDULES: dict[str, Callable[[Array], Array]] = {
    "linear": lambda progress: progress,
    "exp": lambda progress: jnp.exp(5 * (progress - 1)),
    "log": lambda progress: 1 - jnp.exp(-5 * progress),
}


def compute_tsa_threshold(schedule: str, progress: Array, class_count: int) -> Array:
    """Returns a probability that rises from `1 / class_count` towards 1.

    Args:
        schedule: "linear", "exp" or "log".
        progress: The completed fraction of the run, a scalar.
        class_count: The number of classes.
    """
    chex.assert_rank(progress, 0)
    chance = 1 / class_count
    return chance + (1 - chance) * _TSA_SCHEDULES[schedule](progress)


def compute_tsa_loss(losses: Array, threshold: Array) -> Array:
    """Returns the masked mean of `losses` over the rows that are not yet predicted confidently.

    Args:
        losses: Per-example cross-entropies `[N]`.
        threshold: A row is dropped if its label's probability exceeds this scalar.
    """
    chex.assert_rank([losses, threshold], [1, 0])
    return compute_masked_mean(losses, jnp.exp(-losses) <= threshold)


def uda(
    threshold: float = 0.8,
    temperature: float = 0.4,
    weight: float = 1.0,
    teacher: str = "student",
    tsa: str = "none",
) -> Method:
    """FixMatch with soft pseudo-labels.

    Args:
        threshold: The minimum confidence of an accepted pseudo-label, before sharpening.
        temperature: Sharpens the pseudo-labels. 0 makes them one-hot.
        weight: Multiplies the unlabelled loss.
        teacher: "student", "ema" or "joint"; see `build_weak_to_strong_method`.
        tsa: "none", or the schedule of `compute_tsa_threshold`.
    """
    if tsa not in (schedules := ("none", *_TSA_SCHEDULES)):
        raise make_unknown_name_error("tsa", tsa, schedules)
    compute_default_loss = build_default_loss(weight)

    def assign_pseudo_labels(
        predictions: WeakPredictions, batch: Batch, context: Context
    ) -> tuple[PseudoLabels, None]:
        distributions = sharpen_probabilities(predictions.unlabelled, temperature)
        return PseudoLabels(distributions, predictions.unlabelled.max(-1) >= threshold), None

    def compute_annealed_loss(
        outputs: TrainingPass, batch: Batch, pseudo_labels: PseudoLabels, context: Context
    ) -> Loss:
        tsa_threshold = compute_tsa_threshold(tsa, context.ramp(1), context.task.classes)
        losses = compute_per_example_loss(outputs.labelled[0].logits, batch.labelled)
        term = compute_tsa_loss(losses, tsa_threshold)
        loss = compute_default_loss(outputs, batch, pseudo_labels, context)
        return add_terms(loss, labelled=term)

    loss_fn = compute_default_loss if tsa == "none" else compute_annealed_loss
    return build_weak_to_strong_method(assign_pseudo_labels, loss_fn, teacher)
