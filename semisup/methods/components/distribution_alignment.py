"""Distribution alignment (Berthelot et al., 2020), towards a given or an estimated class prior."""

from typing import TypedDict

import chex
import jax.numpy as jnp
from jax import Array

from semisup.methods.components.pseudo_labels import l1_normalise, update_ema
from semisup.methods.interface import Context, Task

# The estimated prior is shrunk by this fraction towards the label distribution, so that no class
# can vanish from it.
_SHRINKAGE = 0.1


class AlignmentState(TypedDict):
    """The EMA of the predictions and the pool's class prior, both `[C]`."""

    predicted: Array
    prior: Array


def init_alignment_state(task: Task) -> AlignmentState:
    """Returns the initial state of `align_distribution`."""
    prior = task.label_fractions if task.prior is None else task.prior
    return {"predicted": jnp.asarray(prior), "prior": jnp.asarray(prior)}


def rescale_probabilities(
    probabilities: Array, target_mean: Array, current_mean: Array, power: float = 1.0
) -> Array:
    """Returns `probabilities` times `(target_mean / current_mean) ** power`, normalised.

    Args:
        probabilities: `[N, C]`.
        target_mean: The class distribution to move towards, `[C]`.
        current_mean: The class distribution that `probabilities` follow, `[C]`.
        power: The strength of the correction.
    """
    chex.assert_rank(probabilities, 2)
    chex.assert_shape([target_mean, current_mean], probabilities.shape[1:])
    return l1_normalise(probabilities * ((target_mean + 1e-6) / (current_mean + 1e-6)) ** power)


def align_distribution(
    probabilities: Array, state: AlignmentState, context: Context, power: float = 1.0
) -> tuple[Array, AlignmentState]:
    """Updates `state` from the global batch, then aligns `probabilities` `[N, C]` to the prior.

    If `context.task.prior` is `None`, the prior follows the EM iteration of Saerens et al. (2002),
    with one batch per iteration. With `power` 0, only the state is updated.

    Returns:
        The aligned probabilities `[N, C]` and the next state.
    """
    prior, label_fractions = state["prior"], jnp.asarray(context.task.label_fractions)
    if context.task.prior is None:
        posterior = rescale_probabilities(probabilities, prior, label_fractions)
        prior = update_ema(prior, posterior + _SHRINKAGE * (label_fractions - posterior), context)
    predicted = update_ema(state["predicted"], probabilities, context, debiased=True)
    if power:
        probabilities = rescale_probabilities(probabilities, prior, predicted, power)
    return probabilities, {"predicted": predicted, "prior": prior}
