"""Restricts the gradient computation to the rows that a method keeps.

XLA needs static shapes, so the kept rows are padded to the smallest of a few compiled sizes.
"""

import dataclasses
import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from semisup.collectives import AXIS
from semisup.methods.interface import Batch, PyTree, Requirements


def get_gather_sizes(row_count: int, size_count: int, requirements: Requirements) -> list[int]:
    """Returns the ascending sizes that one device's kept rows can be padded to.

    Args:
        row_count: The number of rows on each device.
        size_count: The maximum number of sizes.
        requirements: Its bounds on the kept fraction exclude sizes that cannot occur.
    """
    if requirements.keep_all_or_none:
        return [0, row_count]
    device_count = lax.axis_size(AXIS)
    min_kept, max_kept = (
        round(fraction * (row_count * device_count))
        for fraction in requirements.keep_fraction_range
    )
    # The fullest device holds at least the mean number of kept rows, and at most all of them.
    min_size = max(1, math.ceil(min_kept / device_count))
    max_size = max(1, min(max_kept, row_count))
    even_sizes = (math.ceil(row_count * (index + 1) / size_count) for index in range(size_count))
    return sorted({min(max(size, min_size), max_size) for size in even_sizes})


def call_on_kept_rows[Result](
    fn: Callable[[Batch, PyTree], Result],
    batch: Batch,
    batch_field: str,
    target_values: PyTree,
    keep_mask: Array,
    sizes: list[int],
) -> Result:
    """Returns `fn(batch, target_values)` on the kept rows, padded to one size on all devices.

    The branch is outside the gradient, so a step pays only for the size that it uses.

    Args:
        batch_field: "labelled" or "unlabelled": the examples that `keep_mask` applies to.
        target_values: A pytree of arrays `[N, ...]`, which are gathered with the examples.
        keep_mask: Boolean `[N]`.
        sizes: The result of `get_gather_sizes`.
    """
    kept_first, examples = jnp.argsort(~keep_mask), getattr(batch, batch_field)
    # The margin has no row axis, so it is not gathered.
    rows = dataclasses.replace(examples, mask=keep_mask, margin=None), target_values

    def call_with_size(size: int) -> Result:
        kept_examples, kept_values = jax.tree.map(lambda x: x[kept_first[:size]], rows)
        kept_examples = dataclasses.replace(kept_examples, margin=examples.margin)
        return fn(batch._replace(**{batch_field: kept_examples}), kept_values)

    size_index = (lax.pmax(keep_mask.sum(), AXIS) > jnp.array(sizes)).sum()
    return lax.switch(size_index, [functools.partial(call_with_size, size) for size in sizes])
