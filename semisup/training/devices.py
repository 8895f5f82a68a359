"""Device placement and compilation: replicated state, sharded batches and `pmap`."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, Protocol

import jax
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from semisup.collectives import AXIS
from semisup.errors import UserError
from semisup.training.state import TrainState
from semisup.training.step import InputBatch, StepFn, StepMetrics


class DispatchFn(Protocol):
    """A step that is mapped over the devices."""

    def __call__(
        self, state: TrainState, /, *batches: InputBatch
    ) -> tuple[TrainState, StepMetrics]:
        """Runs one step per batch in one dispatch, and returns the next state and the metrics.

        Args:
            state: The replicated state. Its buffers are donated.
            batches: This host's rows of each batch. With more than one batch, the metrics have a
                leading step axis.
        """


def describe_devices() -> str:
    """Returns the device count and kind, such as "4 × NVIDIA H100"."""
    return f"{jax.device_count()} × {jax.devices()[0].device_kind}"


def check_batch_size(batch_size: int) -> None:
    """Raises `UserError` unless the global `batch_size` is divisible by the device count."""
    device_count = jax.device_count()
    if batch_size % device_count:
        raise UserError(
            f"batch_size must be a multiple of the device count, {device_count}; got {batch_size}."
        )


def replicate_tree[Tree](tree: Tree) -> Tree:
    """Returns `tree` with a copy of every array on each local device.

    Copying through NumPy separates arrays that alias one buffer, which cannot be donated twice.
    """
    mesh = Mesh(np.array(jax.local_devices()), (AXIS,))
    return jax.device_put(jax.tree.map(np.array, tree), NamedSharding(mesh, PartitionSpec()))


def pmap_step(step_fn: StepFn) -> DispatchFn:
    """Returns `step_fn` mapped over the devices. It compiles on its first call."""
    options: dict[str, Any] = {"in_axes": (None, 0), "out_axes": None, "donate_argnums": 0}
    run_single_step = jax.pmap(step_fn, AXIS, **options)
    run_scanned_steps = jax.pmap(functools.partial(lax.scan, step_fn), AXIS, **options)
    device_count = jax.local_device_count()

    def shard_rows(rows: np.ndarray) -> np.ndarray:
        return rows.reshape(device_count, -1, *rows.shape[1:])

    def dispatch_steps(state: TrainState, *batches: InputBatch) -> tuple[TrainState, StepMetrics]:
        sharded = jax.tree.map(shard_rows, batches)
        if len(batches) == 1:
            return run_single_step(state, *sharded)
        return run_scanned_steps(state, jax.tree.map(lambda *xs: np.stack(xs, 1), *sharded))

    return dispatch_steps


@contextlib.contextmanager
def clear_jax_caches_on_exit() -> Iterator[None]:
    """Releases JAX's compiled programs when the block exits.

    On a CPU each program holds thousands of memory mappings, and a process crashes when it reaches
    the limit on mappings.
    """
    try:
        yield
    finally:
        jax.clear_caches()
