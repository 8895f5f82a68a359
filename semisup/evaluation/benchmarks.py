"""`Benchmark`: a fixed set of face images, with a metric function that takes any model."""

import dataclasses
import functools
import itertools
import logging
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from semisup.data.assembly import inspect_image
from semisup.data.dataset import Dataset
from semisup.data.duplicates import THUMBNAIL_SIDE, stack_thumbnails
from semisup.data.images import (
    PER_IMAGE_DECODING,
    ImageSource,
    UnreadableImageError,
    decode_image,
    parallel_map,
)
from semisup.data.names import get_class_key
from semisup.errors import UserError
from semisup.inference.embedding import embed_sources
from semisup.inference.model import Model
from semisup.metrics.all_pairs import compute_all_pairs_metrics, has_genuine_and_impostor_pairs
from semisup.metrics.verification import compute_pair_list_metrics
from semisup.runs import lineage
from semisup.runs.directory import Run

logger = logging.getLogger(__name__)

# Maps N images to their unit embeddings `[N, D]`.
EmbedFn = Callable[[Sequence[ImageSource]], np.ndarray]


@dataclasses.dataclass(frozen=True)
class Benchmark:
    """A face benchmark.

    Attributes:
        name: The name under which a run stores the result.
        identity_names: The benchmark's identities. Empty if its files do not name them.
        compute_metrics: Returns the metrics, given a function that embeds images.
        images: The N images to compare with a run's training images.
        image_identities: The identity name of each of `images`, if the benchmark gives them.
        select_images: Maps a mask `[N]` to the `compute_metrics` of only those images, or to `None`
            if they are too few. It is `None` for a protocol that needs all of its images.
        trained_identity_names: The identities that the run or its ancestors were trained on.
        trained_image_count: How many of the images they were trained on.
    """

    name: str
    identity_names: Collection[str]
    compute_metrics: Callable[[EmbedFn], dict[str, Any]]
    images: Sequence[ImageSource] = ()
    image_identities: Sequence[str] = ()
    select_images: Callable[[np.ndarray], Callable[[EmbedFn], dict[str, Any]] | None] | None = None
    trained_identity_names: Collection[str] = ()
    trained_image_count: int = 0

    def count_trained_identities(self, classes: Iterable[str] = ()) -> int:
        """Returns how many identities are among `trained_identity_names` or `classes`."""
        trained_keys = _get_identity_keys([*self.trained_identity_names, *classes])
        return len(_get_identity_keys(self.identity_names) & trained_keys)

    def evaluate_model(self, model: Model) -> dict[str, Any]:
        """Returns the metrics, with further keys.

        "flip" is whether embeddings were averaged with the flipped image's. "trained_images" and,
        if the benchmark names its identities, "trained_people" count the overlap with training.
        """
        metrics = self.compute_metrics(functools.partial(embed_sources, model))
        metrics |= {"flip": model.flip, "trained_images": self.trained_image_count}
        if self.identity_names:
            metrics["trained_people"] = self.count_trained_identities(model.classes)
        return metrics


def _get_identity_keys(names: Collection[str]) -> set[str]:
    return {get_class_key(name.replace("_", " ")).casefold() for name in names}


def build_pair_benchmark(
    name: str,
    images: Sequence[Path | bytes],
    is_genuine: np.ndarray,
    fold_indices: np.ndarray,
    identity_names: Collection[str],
    far: float | None,
) -> Benchmark:
    """Returns the cross-validated benchmark of P pairs.

    Args:
        images: 2P files or encoded images; those of a pair are adjacent. Each distinct one is
            embedded once.
        is_genuine: Booleans `[P]`.
        fold_indices: The fold of each pair, `[P]`.
        far: The false-accept rate to report the threshold for.
    """
    rows = {image: row for row, image in enumerate(dict.fromkeys(images))}
    distinct_images = list(rows)
    pair_rows = np.array([rows[image] for image in images]).reshape(-1, 2)

    def compute_metrics(pair_mask: np.ndarray, embed_images: EmbedFn) -> dict[str, Any]:
        embeddings = embed_images(distinct_images)[pair_rows[pair_mask]]
        cosines = np.vecdot(embeddings[:, 0], embeddings[:, 1])
        return compute_pair_list_metrics(
            cosines, is_genuine[pair_mask], fold_indices[pair_mask], far
        )

    def select_images(mask: np.ndarray) -> Callable[[EmbedFn], dict[str, Any]] | None:
        pair_mask = mask[pair_rows].all(1)
        kind_counts = np.bincount(is_genuine[pair_mask], minlength=2)
        if kind_counts.min() < 2 or len(np.unique(fold_indices[pair_mask])) < 2:
            return None
        return functools.partial(compute_metrics, pair_mask)

    compute_all = functools.partial(compute_metrics, np.ones(len(pair_rows), bool))
    return Benchmark(name, identity_names, compute_all, distinct_images, (), select_images)


def build_all_pairs_benchmark(
    name: str, images: Sequence[ImageSource], identity_names: Sequence[str], far: float | None
) -> Benchmark:
    """Returns the benchmark of every pair of `images`, given each image's identity name."""
    identities = np.unique(list(map(get_class_key, identity_names)), return_inverse=True)[1]

    def compute_metrics(mask: np.ndarray, embed_images: EmbedFn) -> dict[str, Any]:
        embeddings = embed_images(list(itertools.compress(images, mask)))
        return compute_all_pairs_metrics(embeddings, identities[mask], far)

    def select_images(mask: np.ndarray) -> Callable[[EmbedFn], dict[str, Any]] | None:
        is_sufficient = has_genuine_and_impostor_pairs(identities[mask])
        return functools.partial(compute_metrics, mask) if is_sufficient else None

    compute_all = functools.partial(compute_metrics, np.ones(len(images), bool))
    return Benchmark(name, set(identity_names), compute_all, images, identity_names, select_images)


def build_split_benchmark(run: Run, dataset: Dataset, split: str, far: float | None) -> Benchmark:
    """Returns the benchmark of the labelled images in `split` that `run` was not trained on."""
    ids = dataset.require_labelled_ids(split)
    identity_names = [dataset.classes[label] for label in dataset.labels[ids]]
    images = list(map(dataset.read_image, ids.tolist()))
    return _exclude_images(
        build_all_pairs_benchmark(split, images, identity_names, far),
        lineage.find_leaked_examples(run, dataset, ids, split),
        lineage.read_trained_images(run, dataset).class_names.tolist(),
    )


def exclude_trained_images(benchmarks: Sequence[Benchmark], run: Run) -> list[Benchmark]:
    """Returns `benchmarks` without the images that the weights of `run` were trained on.

    Raises:
        UserError: Too few images of a benchmark remain.
    """
    if not benchmarks:
        return []
    trained = lineage.read_trained_images(run)

    def identify_image(source: ImageSource) -> tuple[int, bytes]:
        try:
            metadata = inspect_image(decode_image(source, decoding=PER_IMAGE_DECODING))
        except UnreadableImageError:  # Embedding reports it, with its name.
            return 0, bytes(THUMBNAIL_SIDE**2)
        return metadata.digest, metadata.thumbnail

    def find_trained_images(images: Sequence[ImageSource]) -> np.ndarray:
        identifiers = list(parallel_map(identify_image, images))
        digests = np.array([digest for digest, _ in identifiers], np.uint64)
        return trained.match_images(
            digests,
            stack_thumbnails(thumbnail for _, thumbnail in identifiers),
            lambda index, side: decode_image(images[index], side, PER_IMAGE_DECODING),
        )

    class_names = trained.class_names.tolist()
    return [
        _exclude_images(benchmark, find_trained_images(benchmark.images), class_names)
        for benchmark in benchmarks
    ]


def _exclude_images(
    benchmark: Benchmark, is_trained: np.ndarray, class_names: list[str]
) -> Benchmark:
    """Returns `benchmark` without the images `is_trained` `[N]`, and with the overlap recorded."""
    # An identity with a training image was trained on, whatever its name was then.
    trained_names = {*class_names, *itertools.compress(benchmark.image_identities, is_trained)}
    benchmark = dataclasses.replace(
        benchmark, trained_identity_names=trained_names, trained_image_count=int(is_trained.sum())
    )
    if not is_trained.any():
        return benchmark
    overlap = (
        f"The run's weights were trained on {is_trained.sum()} of the {len(is_trained)} images "
        f"in {benchmark.name}, or on their duplicates"
    )
    if benchmark.select_images is None:
        logger.warning(f"{overlap}. Its protocol needs every image, so its metrics are optimistic.")
        return benchmark
    if (compute_metrics := benchmark.select_images(~is_trained)) is None:
        count = benchmark.count_trained_identities()
        identities = f", and on {count} of its identities" if count else ""
        raise UserError(
            f"{overlap}{identities}, so too few pairs remain to score. Use other identities, such "
            "as those of `semisup prepare --holdout-people`."
        )
    logger.warning(f"{overlap}. Pairs with those images are not scored.")
    return dataclasses.replace(benchmark, compute_metrics=compute_metrics)
