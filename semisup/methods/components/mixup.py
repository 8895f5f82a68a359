"""Mixup (Zhang et al., 2018) across the labelled and unlabelled views of the global batch."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

from semisup.collectives import all_rows, own_rows
from semisup.errors import UserError
from semisup.methods.interface import Batch, Context
from semisup.methods.losses import get_labels


class MixedBatch(NamedTuple):
    """This device's M mixed rows: the labelled rows, then the rows of each unlabelled view.

    Attributes:
        inputs: `[M, height, width, channels]`.
        targets: Class distributions `[M, C]`.
    """

    inputs: Array
    targets: Array


def check_alpha(alpha: float) -> None:
    """Raises `UserError` unless `alpha` is a valid parameter of the beta distribution."""
    if alpha <= 0:
        raise UserError(f"options.alpha must be greater than 0; got {alpha}.")


def apply_mixup(
    batch: Batch, views: Sequence[str], pseudo_labels: Array, alpha: float, context: Context
) -> MixedBatch:
    """Returns each row blended with a partner from any view of the global batch.

    Args:
        batch: Its labelled view "image" is mixed, with one-hot targets.
        views: The names of the unlabelled views to mix.
        pseudo_labels: The targets of every unlabelled view, `[N, C]`.
        alpha: Each row's coefficient is max(λ, 1 − λ), with λ sampled from Beta(alpha, alpha).
        context: Provides the PRNG key and the number of classes.
    """
    chex.assert_shape(pseudo_labels, (batch.unlabelled.batch_size, context.task.classes))
    labels = jax.nn.one_hot(get_labels(batch.labelled), context.task.classes)
    inputs = [batch.labelled.views["image"], *(batch.unlabelled.views[view] for view in views)]
    global_inputs = [all_rows(rows) for rows in inputs]
    global_targets = [all_rows(rows) for rows in [labels] + [pseudo_labels] * len(views)]
    offsets = list(itertools.accumulate(map(len, global_inputs), initial=0))
    local_indices = jnp.concatenate(
        [own_rows(jnp.arange(start, end)) for start, end in itertools.pairwise(offsets)]
    )

    coefficient_key, partner_key = jax.random.split(context.key)
    coefficients = jax.random.beta(coefficient_key, alpha, alpha, (offsets[-1],))[local_indices]
    coefficients = jnp.maximum(coefficients, 1 - coefficients)
    partner_indices = jax.random.permutation(partner_key, offsets[-1])[local_indices]

    def mix_rows(chunks: list[Array]) -> Array:
        rows = jnp.concatenate(chunks)
        return jax.vmap(_blend_row)(coefficients, rows[local_indices], rows[partner_indices])

    return MixedBatch(mix_rows(global_inputs), mix_rows(global_targets))


def _blend_row(coefficient: Array, row: Array, partner: Array) -> Array:
    return coefficient * row + (1 - coefficient) * partner


def split_by_view(logits: Array, targets: Array, batch: Batch) -> list[tuple[Array, Array]]:
    """Splits the `logits` and `targets` `[M, C]` of a `MixedBatch` that was made from `batch`.

    Returns:
        The logits and targets of the labelled rows, then those of each unlabelled view.
    """
    chex.assert_rank(logits, 2)
    chex.assert_equal_shape([logits, targets])
    starts = list(range(batch.labelled.batch_size, len(targets), batch.unlabelled.batch_size))
    return list(zip(jnp.split(logits, starts), jnp.split(targets, starts), strict=True))
