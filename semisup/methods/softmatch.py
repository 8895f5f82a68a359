"""SoftMatch (Chen et al., 2023)."""

from typing import TypedDict

import chex
import jax.numpy as jnp
from jax import Array

from semisup.collectives import all_rows
from semisup.methods.components.distribution_alignment import (
    AlignmentState,
    align_distribution,
    init_alignment_state,
)
from semisup.methods.components.pseudo_labels import (
    PseudoLabels,
    sharpen_probabilities,
    update_ema,
)
from semisup.methods.components.weak_to_strong import (
    WeakPredictions,
    build_default_loss,
    build_weak_to_strong_method,
)
from semisup.methods.interface import Batch, Context, Method, Requirements, Task


class SoftMatchState(TypedDict):
    """The EMAs of the mean and variance of the unaligned confidences, and the alignment state."""

    mean: Array
    variance: Array
    alignment: AlignmentState


def compute_gaussian_weights(confidence: Array, mean: Array, variance: Array) -> Array:
    """Returns the weights `[N]`: 1 from `mean` upwards, and a Gaussian of `variance / 4` below.

    Args:
        confidence: `[N]`.
        mean: A scalar.
        variance: A scalar.
    """
    chex.assert_rank([confidence, mean, variance], [1, 0, 0])
    deviation = jnp.minimum(confidence - mean, 0)
    return jnp.exp(-2 * deviation**2 / jnp.maximum(variance, 1e-12))


def _init_state(task: Task) -> SoftMatchState:
    return {
        "mean": jnp.float32(1 / task.classes),
        "variance": jnp.float32(1),
        "alignment": init_alignment_state(task),
    }


def softmatch(weight: float = 1.0, alignment: float = 1.0, teacher: str = "student") -> Method:
    """FixMatch with no threshold: pseudo-labels below the mean confidence get lower weights.

    Args:
        weight: Multiplies the unlabelled loss.
        alignment: The power of distribution alignment for the confidences. Targets stay unaligned.
        teacher: "student", "ema" or "joint"; see `build_weak_to_strong_method`.
    """

    def assign_pseudo_labels(
        predictions: WeakPredictions, batch: Batch, context: Context
    ) -> tuple[PseudoLabels, SoftMatchState]:
        probabilities = predictions.unlabelled
        confidence = all_rows(probabilities.max(-1))
        mean = update_ema(context.state["mean"], confidence, context)
        batch_variance = confidence.var(ddof=min(1, len(confidence) - 1))
        variance = update_ema(context.state["variance"], batch_variance[None], context)
        aligned, alignment_state = align_distribution(
            probabilities, context.state["alignment"], context, alignment
        )
        weights = compute_gaussian_weights(aligned.max(-1), mean, variance)
        state = SoftMatchState(mean=mean, variance=variance, alignment=alignment_state)
        return PseudoLabels(sharpen_probabilities(probabilities, 0), weights), state

    method = build_weak_to_strong_method(assign_pseudo_labels, build_default_loss(weight), teacher)
    return method._replace(init=_init_state, requirements=Requirements(keep_fraction_range=(1, 1)))
