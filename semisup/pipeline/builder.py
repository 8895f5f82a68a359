"""Builds the input pipeline of a stage from a config."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Generator

import numpy as np
from ml_collections import ConfigDict

from semisup.augment.policies import ViewKind
from semisup.config.builders import build_policy, resolve_image_shape, should_vectorise_augmentation
from semisup.data.dataset import Dataset, ImageReader
from semisup.data.stage import Stage
from semisup.methods.interface import Method
from semisup.pipeline.batches import (
    PROBE_VIEW,
    AugmentedBatch,
    BatchSource,
    MagnitudeSampler,
    RawBatch,
    build_in_memory_reader,
)
from semisup.pipeline.tf_data import get_cpu_device, prefetch_batches


@dataclasses.dataclass(frozen=True)
class InputPipeline:
    """The batches of one stage, and where they are augmented.

    Attributes:
        augment_on_host: `open_batches` augments. Otherwise `finish_batch` does, inside the step.
        in_memory: Reading an image does no file access or decoding after the first read.
        vectorise: `finish_batch` augments under `vmap`.
    """

    source: BatchSource
    augment_on_host: bool
    in_memory: bool
    vectorise: bool

    @property
    def read_images(self) -> ImageReader:
        """The reader of the images that the stage trains on."""
        return self.source.read_images

    def open_batches(
        self, steps: range
    ) -> "contextlib.closing[Generator[RawBatch | AugmentedBatch]]":
        """Returns a context manager that gives an iterator over the batches of `steps`."""
        # Indexing rows in memory needs no prefetching, so TensorFlow is not imported.
        if self.in_memory and not self.augment_on_host:
            return contextlib.closing(self.source.read_batch(step) for step in steps)
        return contextlib.closing(prefetch_batches(self.source, steps, self.augment_on_host))

    def finish_batch(self, batch: RawBatch | AugmentedBatch) -> AugmentedBatch:
        """Returns `batch`, augmented if it is still raw. A pure JAX function."""
        if isinstance(batch, AugmentedBatch):
            return batch
        return self.source.augment_batch(batch, self.vectorise)


def build_input_pipeline(
    config: ConfigDict,
    dataset: Dataset,
    stage: Stage,
    method: Method,
    *,
    sample_magnitudes: MagnitudeSampler | None = None,
    host_shard: tuple[int, int] = (0, 1),
) -> InputPipeline:
    """Returns the pipeline that feeds `method` during `stage`. It decodes no image until read.

    Args:
        sample_magnitudes: For a policy that learns its magnitudes. It also adds `PROBE_VIEW`.
        host_shard: This host's index and the host count.
    """
    shape = resolve_image_shape(config, dataset)
    ids = stage.labelled_ids
    if method.unlabelled_views:
        ids = np.union1d(ids, stage.pool_ids)
    fits_in_memory = len(ids) * math.prod(shape) <= config.memory_gb * 1e9
    get_in_memory_reader = functools.cache(lambda: build_in_memory_reader(dataset, ids, shape))

    def read_images(requested_ids: np.ndarray) -> np.ndarray:
        if fits_in_memory:
            return get_in_memory_reader()(requested_ids)
        return dataset.read_pixels(requested_ids, shape)

    labelled_views: dict[str, ViewKind] = dict(method.labelled_views)
    if sample_magnitudes is not None:
        labelled_views[PROBE_VIEW] = "probe"
    source = BatchSource(
        stage,
        read_images,
        batch_sizes={
            "labelled": config.batch_size,
            "unlabelled": config.batch_size * config.unlabelled_ratio,
        },
        views={"labelled": labelled_views, "unlabelled": method.unlabelled_views},
        policy=build_policy(config),
        seed=config.seed,
        balanced=config.balanced_sampling,
        sample_magnitudes=sample_magnitudes,
        host_shard=host_shard,
    )
    return InputPipeline(
        source,
        # The step augments to the same bytes if JAX has no CPU backend.
        augment_on_host=config.augment.on == "host" and get_cpu_device() is not None,
        in_memory=fits_in_memory or dataset.source is None,
        vectorise=should_vectorise_augmentation(),
    )
