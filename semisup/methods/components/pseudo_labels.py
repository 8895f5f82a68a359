"""Conversion of predictions to pseudo-labels: moving averages, sharpening and thresholds."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from semisup.collectives import all_rows, global_mean, own_rows
from semisup.methods.interface import Context


class PseudoLabels(NamedTuple):
    """The training targets of the unlabelled rows.

    Attributes:
        distributions: `[N, C]`.
        weights: Floats or booleans `[N]`. Weight 0 rejects the row.
    """

    distributions: Array
    weights: Array

    @property
    def weighted(self) -> Array:
        """The `targets` of `soft_cross_entropy`, `[N, C]`."""
        return self.distributions * self.weights[:, None]

    @property
    def metrics(self) -> dict[str, Array]:
        """The accepted fraction of the batch, in total and by class."""
        by_class = (sharpen_probabilities(self.distributions, 0) * self.weights[:, None]).mean(0)
        return {"accepted": self.weights.astype(jnp.float32).mean(), "pseudo_labels": by_class}


def l1_normalise(values: Array) -> Array:
    """Returns non-negative `values` `[..., C]` scaled to sum to 1. All-zero rows stay zero."""
    total = values.sum(-1, keepdims=True)
    return values / jnp.where(total > 0, total, 1)


def update_ema(average: Array, rows: Array, context: Context, debiased: bool = False) -> Array:
    """Returns the next exponential moving average of the global batch's mean.

    Args:
        average: The current value, `[...]`.
        rows: This device's values, `[N, ...]`.
        context: Provides the decay and the step.
        debiased: Ignore the initial value, and start as the plain mean of the steps so far.
    """
    chex.assert_shape(rows, (None, *jnp.shape(average)))
    rate = jnp.maximum(1 - context.task.decay, debiased / (context.step + 1))
    return average + rate * (global_mean(rows) - average)


def sharpen_probabilities(probabilities: Array, temperature: float) -> Array:
    """Returns `probabilities` `[N, C]` raised to `1 / temperature` and normalised.

    Temperature 0 gives one-hot rows.
    """
    chex.assert_rank(probabilities, 2)
    if temperature == 0:
        return jax.nn.one_hot(probabilities.argmax(-1), probabilities.shape[-1])
    return jax.nn.softmax(jnp.log(probabilities) / temperature)


def get_confidence_mask(
    confidence: Array, threshold: ArrayLike, min_fraction: float, max_fraction: float
) -> Array:
    """Returns the mask `[N]` of the rows whose `confidence` reaches `threshold`, within bounds.

    Where a bound applies, the most confident rows are accepted. Ties go to the lower index.

    Args:
        confidence: `[N]`.
        threshold: A scalar, or one value per row.
        min_fraction: The minimum accepted fraction of the global batch.
        max_fraction: The maximum accepted fraction of the global batch.
    """
    chex.assert_rank(confidence, 1)
    accepted = confidence >= threshold
    if (min_fraction, max_fraction) == (0, 1):
        return accepted
    global_confidence = all_rows(confidence)
    ranks = own_rows(jnp.argsort(jnp.argsort(-global_confidence)))
    min_count = round(min_fraction * len(global_confidence))
    max_count = round(max_fraction * len(global_confidence))
    return (accepted | (ranks < min_count)) & (ranks < max_count)
