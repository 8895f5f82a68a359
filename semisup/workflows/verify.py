"""`verify`: evaluates a run on face verification, with a benchmark's pairs or with all pairs."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from semisup.data.dataset import Dataset
from semisup.data.images import as_image_array
from semisup.data.names import TEST
from semisup.errors import UserError
from semisup.evaluation.benchmark_files import load_benchmarks, load_directory_benchmark
from semisup.evaluation.benchmarks import (
    build_all_pairs_benchmark,
    build_split_benchmark,
    exclude_trained_images,
)
from semisup.fileio.atomic import PathLike
from semisup.inference.completed_run import open_run_data
from semisup.inference.model import load_model
from semisup.runs.directory import Run

logger = logging.getLogger(__name__)


def verify(
    run: PathLike,
    pairs: PathLike | None = None,
    images: PathLike | np.ndarray | None = None,
    *,
    people: Sequence[Any] | np.ndarray | None = None,
    protocol: str | None = None,
    far: float | None = None,
    data: PathLike | Dataset | None = None,
) -> dict[str, Any]:
    """Evaluates a benchmark's pairs, or else all pairs of some images, and saves the result.

    Images that the run's weights were trained on, and their near-duplicates, are not scored.

    Args:
        run: The run directory. It stores the result for reports.
        pairs: A benchmark's file or directory, or a table with `first`, `second` and `same`.
        images: The directory of the benchmark's images. Without `pairs`, a directory with a
            subdirectory per identity, or a uint8 array.
        people: The identity of each image, if `images` is an array.
        protocol: The format of `pairs`. By default it is detected.
        far: The false-accept rate, in (0, 1), to report the threshold for.
        data: The data set whose test split is evaluated if there is neither `pairs` nor `images`.
            By default, the run's data.

    Returns:
        The metrics. For a benchmark with several subsets, a dictionary of them by subset name.
    """
    stored_run = Run.open(run)
    if pairs is None and protocol is not None:
        raise UserError(f"`protocol` is '{protocol}', but it describes `pairs`, which is missing.")
    if isinstance(images, np.ndarray):
        if people is None or len(people) != len(images):
            raise UserError(
                f"`people` must have one name for each of the {len(images)} images in the array; "
                f"got {None if people is None else len(people)}."
            )
        names = [str(name) for name in people]
        benchmarks = [build_all_pairs_benchmark("arrays", list(as_image_array(images)), names, far)]
    elif pairs is not None:
        image_directory = None if images is None else Path(images)
        benchmarks = load_benchmarks(Path(pairs), image_directory, protocol, far)
    elif images is not None:
        benchmarks = [load_directory_benchmark(Path(images), far)]
    if pairs is None and images is None:
        dataset = open_run_data(stored_run, data)
        benchmarks = [build_split_benchmark(stored_run, dataset, TEST, far)]
    else:
        benchmarks = exclude_trained_images(benchmarks, stored_run)

    model, results = load_model(run), {}
    for benchmark in benchmarks:
        results[benchmark.name] = metrics = benchmark.evaluate_model(model)
        if overlap_count := metrics.get("trained_people"):
            logger.warning(
                f"{overlap_count} of the identities in {benchmark.name} were trained on, so "
                "these metrics are optimistic. Evaluate on other identities, such as those of "
                "`semisup prepare --holdout-people`."
            )
        try:
            stored_run.write_verification(benchmark.name, metrics)
        except OSError as error:
            logger.warning(f"Could not save this result, so reports will not show it: {error}.")
    return results if len(benchmarks) > 1 else metrics
