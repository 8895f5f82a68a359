"""Collective operations on the global batch, for code that runs inside the training step.

Each of the D devices holds an equal, contiguous shard of N rows of every batch.
"""

from jax import Array, lax

AXIS = "devices"


def global_mean(rows: Array) -> Array:
    """Returns the mean `[...]` over the global batch, given this device's shard `[N, ...]`."""
    return lax.pmean(rows.mean(0), AXIS)


def all_rows(rows: Array) -> Array:
    """Returns the global batch `[D * N, ...]`, given this device's shard `[N, ...]`."""
    return lax.all_gather(rows, AXIS, tiled=True)


def own_rows(rows: Array) -> Array:
    """Returns this device's shard `[N, ...]`, given the global batch `[D * N, ...]`."""
    shard_size = len(rows) // lax.axis_size(AXIS)
    return lax.dynamic_slice_in_dim(rows, lax.axis_index(AXIS) * shard_size, shard_size)
