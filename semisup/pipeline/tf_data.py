"""The `tf.data` pipeline, which reads and augments several batches in parallel, ahead of use."""

import functools
import os
from collections.abc import Generator

import jax
import numpy as np

from semisup.data.tf_imports import import_tensorflow
from semisup.pipeline.batches import AugmentedBatch, BatchSource, RawBatch

_PREFETCH_COUNT = 4
_MAX_PARALLEL_CALLS = 16
MAX_STEPS_AHEAD = _PREFETCH_COUNT + _MAX_PARALLEL_CALLS + 2
"""An upper bound on how many steps after the last yielded one a batch may be started."""


def get_cpu_device() -> jax.Device | None:
    """Returns this host's CPU device, or `None` if `JAX_PLATFORMS` excludes the CPU backend."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return None


def prefetch_batches(
    source: BatchSource, steps: range, augment: bool
) -> Generator[RawBatch | AugmentedBatch]:
    """Yields the batch of each of `steps` in order, as NumPy arrays. Close it after use.

    Args:
        augment: Augment on the host and yield `AugmentedBatch`. Otherwise yield `RawBatch`.
    """
    tf = import_tensorflow()
    cpu_device = get_cpu_device()
    errors: list[Exception] = []
    augment_batch = jax.jit(functools.partial(source.augment_batch, vectorise=False))

    def make_batch(step: int) -> RawBatch | AugmentedBatch:
        batch = source.read_batch(int(step))
        with jax.default_device(cpu_device):
            return jax.tree.map(np.asarray, augment_batch(batch) if augment else batch)

    def make_leaves(step: int) -> list[np.ndarray]:
        try:
            return jax.tree.leaves(make_batch(step))
        except Exception as error:  # tf.data would replace it with an `OpError`.
            errors.append(error)
            raise

    # The first batch compiles the augmentation once, and gives tf.data the output dtypes.
    first_batch = make_batch(steps[0])
    first_leaves, structure = jax.tree.flatten(first_batch)
    dtypes = [tf.as_dtype(leaf.dtype) for leaf in first_leaves]
    dataset = tf.data.Dataset.range(steps.start + 1, steps.stop).map(
        tf.autograph.experimental.do_not_convert(
            lambda step: tf.numpy_function(make_leaves, [step], dtypes)
        ),
        num_parallel_calls=min(os.cpu_count() or 1, _MAX_PARALLEL_CALLS),
        deterministic=True,
    )
    options = tf.data.Options()
    options.autotune.enabled = False
    iterator = dataset.prefetch(_PREFETCH_COUNT).with_options(options).as_numpy_iterator()
    try:
        yield first_batch
        for leaves in iterator:
            yield jax.tree.unflatten(structure, leaves)
    except tf.errors.OpError:
        if errors:
            raise errors[0] from None
        raise
    finally:
        # Deleting the iterator waits for the calls in flight, which would abort an exiting process.
        del iterator
