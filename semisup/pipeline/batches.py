"""The batch types, and the batch of any step as a pure function of (seed, stage, step)."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from semisup.augment.policies import Policy, ViewKind, augment_images
from semisup.data.dataset import Dataset, ImageReader
from semisup.data.images import ImageShape
from semisup.data.stage import Stage
from semisup.pipeline.sampler import sample_balanced_indices, sample_indices

PROBE_VIEW = "probe"
"""The labelled view that CTAugment learns from."""

# The last component of the seed of each independent random stream.
_LABELLED_STREAM, _UNLABELLED_STREAM, _AUGMENT_STREAM = range(3)

BatchArray = Any
"""A NumPy array on the host, or a JAX array inside the step."""

MagnitudeSampler = Callable[[int, np.ndarray], np.ndarray]
"""`(step, uniforms) -> uniforms`: applies learnt magnitudes to a view's uniforms `[N, U]`."""


class RawExamples(NamedTuple):
    """Examples before augmentation.

    Attributes:
        ids: int32 `[N]`.
        images: uint8 `[N, H, W, C]`.
        uniforms: The random uniforms of each view, float32 `[N, U]`.
        labels: int32 `[N]`, or `None` for unlabelled examples.
    """

    ids: BatchArray
    images: BatchArray
    uniforms: dict[str, BatchArray]
    labels: BatchArray | None = None


class AugmentedExamples(NamedTuple):
    """Examples after augmentation.

    Attributes:
        ids: int32 `[N]`.
        views: uint8 `[N, H, W, C]` by view name.
        labels: int32 `[N]`, or `None` for unlabelled examples.
        probe_uniforms: The uniforms `[N, U]` of `PROBE_VIEW`, or `None` without that view.
    """

    ids: BatchArray
    views: dict[str, BatchArray]
    labels: BatchArray | None = None
    probe_uniforms: BatchArray | None = None


class RawBatch(NamedTuple):
    """A step's input before augmentation. `unlabelled` is `None` if it would have no views."""

    labelled: RawExamples
    unlabelled: RawExamples | None = None


class AugmentedBatch(NamedTuple):
    """A step's input after augmentation. `unlabelled` is `None` if it would have no views."""

    labelled: AugmentedExamples
    unlabelled: AugmentedExamples | None = None


def build_in_memory_reader(dataset: Dataset, ids: np.ndarray, shape: ImageShape) -> ImageReader:
    """Decodes the images `ids` once, and returns a reader that indexes them."""
    pixels = dataset.read_pixels(ids, shape)
    # Any other id maps out of bounds, so reading it raises.
    row_by_id = np.full(len(dataset), len(ids))
    row_by_id[ids] = np.arange(len(ids))
    return lambda requested_ids: pixels[row_by_id[requested_ids]]


@dataclasses.dataclass(frozen=True)
class BatchSource:
    """Random access to the batches of one stage.

    Attributes:
        batch_sizes: The global number of "labelled" and of "unlabelled" images per step.
        views: For "labelled" and "unlabelled", the kind of each view by name.
        balanced: Sample every class equally often for the labelled examples.
        sample_magnitudes: Applied to the strong views of a policy that learns its magnitudes.
        host_shard: This host's index and the host count. A host reads only its shard of a batch.
    """

    stage: Stage
    read_images: ImageReader
    batch_sizes: Mapping[str, int]
    views: Mapping[str, Mapping[str, ViewKind]]
    policy: Policy
    seed: int
    balanced: bool = False
    sample_magnitudes: MagnitudeSampler | None = None
    host_shard: tuple[int, int] = (0, 1)

    def read_batch(self, step: int) -> RawBatch:
        """Returns this host's shard of the batch of `step`, as NumPy arrays."""
        stage, seed = self.stage, (self.seed, self.stage.index)
        rng = np.random.default_rng([*seed, _AUGMENT_STREAM, step])

        sampling = (*seed, _LABELLED_STREAM), step, self.batch_sizes["labelled"]
        if self.balanced:
            indices = sample_balanced_indices(*sampling, stage.indices_by_class)
        else:
            indices = sample_indices(*sampling, len(stage.labelled_ids))
        labelled = self._read_examples("labelled", stage.labelled_ids[indices], step, rng)
        labelled = labelled._replace(labels=self._get_shard(stage.labels[indices]).astype(np.int32))
        if not self.views["unlabelled"]:
            return RawBatch(labelled)

        sampling = (*seed, _UNLABELLED_STREAM), step, self.batch_sizes["unlabelled"]
        ids = stage.pool_ids[sample_indices(*sampling, len(stage.pool_ids))]
        return RawBatch(labelled, self._read_examples("unlabelled", ids, step, rng))

    def augment_batch(self, raw: RawBatch, vectorise: bool) -> AugmentedBatch:
        """Returns the views of a raw batch, or of any shard of it. A pure JAX function.

        Args:
            vectorise: As in `augment_images`. It does not affect the result.
        """

        def augment_examples(field: str, examples: RawExamples) -> AugmentedExamples:
            images, uniforms = examples.images, examples.uniforms
            views = {
                name: augment_images(self.policy, kind, images, uniforms[name], vectorise)
                for name, kind in self.views[field].items()
            }
            return AugmentedExamples(examples.ids, views, examples.labels, uniforms.get(PROBE_VIEW))

        labelled = augment_examples("labelled", raw.labelled)
        if raw.unlabelled is None:
            return AugmentedBatch(labelled)
        return AugmentedBatch(labelled, augment_examples("unlabelled", raw.unlabelled))

    def _read_examples(
        self, field: str, ids: np.ndarray, step: int, rng: np.random.Generator
    ) -> RawExamples:
        uniforms = {}
        for name, kind in self.views[field].items():
            # Every host generates the uniforms of the whole batch, so they follow the example.
            global_uniforms = rng.random((len(ids), self.policy.uniform_count), np.float32)
            uniforms[name] = self._get_shard(global_uniforms)
            if self.sample_magnitudes is not None and kind in ("strong", "labelled"):
                uniforms[name] = self.sample_magnitudes(step, uniforms[name])
        ids = self._get_shard(ids)
        return RawExamples(ids.astype(np.int32), self.read_images(ids), uniforms)

    def _get_shard(self, rows: np.ndarray) -> np.ndarray:
        host_index, host_count = self.host_shard
        return np.split(rows, host_count)[host_index]
