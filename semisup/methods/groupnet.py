"""GroupNet (Liu et al., 2022), and Co-mining (Wang et al., 2019) as its two-agent case."""

import chex
import jax
import jax.numpy as jnp
from jax import Array

from semisup.errors import UserError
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


def exchange_selections(losses: Array, keep_count: Array, ring: Array, alpha: int) -> Selection:
    """Returns each agent's `keep_count` rows, after the exchange with its ring neighbours.

    Each agent keeps its `keep_count` smallest losses; the rest are its low-confidence (LC) rows.
    Rows that all agents keep are high-confidence (HC), and an agent's other kept rows are
    medium-confidence (MC). An agent trains on the HC rows, which are emphasised, and on the MC rows
    with the most votes from its senders.

    Args:
        losses: `[A, G]`.
        keep_count: An integer scalar.
        ring: The agent index at each ring position, `[A]`.
        alpha: A position receives from this many positions after it.
    """
    chex.assert_rank([losses, keep_count, ring], [2, 0, 1])
    chex.assert_equal_shape_prefix([losses, ring], 1)
    ranks = compute_ranks(losses)
    high_mask = (ranks < keep_count).all(0)
    medium_mask = (ranks < keep_count) & ~high_mask
    senders = ring[(jnp.argsort(ring)[:, None] + jnp.arange(1, alpha + 1)) % len(ring)]
    votes = medium_mask[senders].sum(1)
    # Among rows with equal votes, the senders' summed rank gives the same order as their mean rank.
    order = jnp.lexsort(((ranks * medium_mask)[senders].sum(1), -votes))
    received_mask = jnp.argsort(order) < keep_count - high_mask.sum()
    return Selection(high_mask | received_mask, keep_count, high_mask)


def groupnet(
    agents: int = 4,
    alpha: int | None = None,
    shuffle: bool = True,
    noise_rate: float | None = None,
    surplus: float = 0.0,
    ramp: float = 0.1,
    skip_dropped: bool = True,
) -> Method:
    """Agents drop their largest losses and exchange the rows that they do not all keep.

    Args:
        agents: The number of agents.
        alpha: The number of ring neighbours that each agent sends to. By default, all the others.
        shuffle: Permute the ring order at each step.
        noise_rate: The fraction r of wrong labels, or `None` to estimate it during training.
        surplus: The dropped fraction of a batch is r + `surplus` × r(1 − r).
        ramp: The fraction of the run over which the dropped fraction rises from 0.
        skip_dropped: Exclude dropped rows from the training pass, and so from BatchNorm's
            statistics.
    """
    alpha = agents - 1 if alpha is None else alpha
    if not (isinstance(alpha, int) and 1 <= alpha < agents):
        raise UserError(
            "options.agents must be at least 2, and options.alpha must be an integer in "
            f"[1, agents); got agents={agents} and alpha={alpha}."
        )

    def select_rows(outputs: AgentOutputs, context: Context) -> Selection:
        drop_rate = compute_drop_rate(context, surplus, ramp)
        keep_count = jnp.maximum(compute_keep_count(drop_rate, outputs.losses.shape[1]), 1)
        ring = jax.random.permutation(context.key, agents) if shuffle else jnp.arange(agents)
        return exchange_selections(outputs.losses, keep_count, ring, alpha)

    return add_noise_rate(build_selection_method(select_rows, agents, skip_dropped), noise_rate)


def co_mining(
    noise_rate: float | None = None,
    surplus: float = 0.0,
    ramp: float = 0.1,
    skip_dropped: bool = True,
) -> Method:
    """`groupnet` with two agents, which emphasise the rows that both keep and swap the rest."""
    return groupnet(
        agents=2,
        alpha=1,
        shuffle=False,
        noise_rate=noise_rate,
        surplus=surplus,
        ramp=ramp,
        skip_dropped=skip_dropped,
    )
