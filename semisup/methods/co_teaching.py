"""Methods with two agents that select labelled examples for each other.

Decoupling (Malach and Shalev-Shwartz, 2017), Co-teaching (Han et al., 2018) and Co-teaching+
(Yu et al., 2019).
"""

import chex
import jax.numpy as jnp
from jax import Array

from semisup.methods.components.noise_rate import (
    add_noise_rate,
    compute_drop_rate,
    compute_keep_count,
)
from semisup.methods.components.selection import (
    AgentOutputs,
    Selection,
    build_selection_method,
    compute_ranks,
)
from semisup.methods.interface import Context, Method


def get_disagreement_mask(predictions: Array, context: Context, warmup: float) -> Array:
    """Returns the mask `[G]` of the rows where the two agents' `predictions` `[2, G]` differ.

    During the first `warmup` fraction of the run, it is true for every row.
    """
    chex.assert_shape(predictions, (2, None))
    first, second = predictions
    return (first != second) | (context.step < warmup * context.task.total_steps)


def select_peer_small_losses(losses: Array, candidate_mask: Array, drop_rate: Array) -> Selection:
    """Returns, for each of two agents, the candidates on which the other has the smallest losses.

    Args:
        losses: `[2, G]`.
        candidate_mask: The rows to select from, `[G]`.
        drop_rate: The fraction of the candidates to drop. If none would remain, all are selected.
    """
    chex.assert_rank(candidate_mask, 1)
    chex.assert_shape(losses, (2, len(candidate_mask)))
    keep_count = compute_keep_count(drop_rate, candidate_mask.sum())
    keep_count = jnp.where(keep_count > 0, keep_count, candidate_mask.sum())
    mask = compute_ranks(jnp.where(candidate_mask, losses, jnp.inf)) < keep_count
    return Selection(mask[::-1], jnp.maximum(keep_count, 1))


def decoupling(warmup: float = 0.05) -> Method:
    """Trains two agents only on the rows where their predictions differ.

    Args:
        warmup: The initial fraction of the run in which they train on every row.
    """

    def select_rows(outputs: AgentOutputs, context: Context) -> Selection:
        mask = get_disagreement_mask(outputs.predictions, context, warmup)
        return Selection(jnp.stack([mask] * 2), jnp.maximum(mask.sum(), 0.1 * len(mask)))

    return build_selection_method(select_rows, 2, skip_dropped=False)


def co_teaching(
    noise_rate: float | None = None,
    surplus: float = 0.0,
    ramp: float = 0.1,
    skip_dropped: bool = True,
) -> Method:
    """Trains each of two agents on the other's smallest losses. See `groupnet` for the options."""

    def select_rows(outputs: AgentOutputs, context: Context) -> Selection:
        candidate_mask = jnp.ones(outputs.losses.shape[1], bool)
        drop_rate = compute_drop_rate(context, surplus, ramp)
        return select_peer_small_losses(outputs.losses, candidate_mask, drop_rate)

    return add_noise_rate(build_selection_method(select_rows, 2, skip_dropped), noise_rate)


def co_teaching_plus(
    noise_rate: float | None = None, surplus: float = 0.0, ramp: float = 0.1, warmup: float = 0.1
) -> Method:
    """Co-teaching among the rows where the two agents' predictions differ.

    See `decoupling` for `warmup`, and `groupnet` for the other options.
    """

    def select_rows(outputs: AgentOutputs, context: Context) -> Selection:
        candidate_mask = get_disagreement_mask(outputs.predictions, context, warmup)
        drop_rate = compute_drop_rate(context, surplus, ramp)
        return select_peer_small_losses(outputs.losses, candidate_mask, drop_rate)

    return add_noise_rate(build_selection_method(select_rows, 2, skip_dropped=False), noise_rate)
