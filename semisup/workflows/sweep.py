"""`sweep`: trains one run for each combination of config values."""

import itertools
import logging
import urllib.parse
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict

from semisup.config.builders import build_method
from semisup.config.loading import load_config
from semisup.data.dataset import Dataset
from semisup.data.preparation import open_dataset
from semisup.errors import TrainingDiverged, UserError
from semisup.fileio.atomic import PathLike, require_local_path
from semisup.runs.directory import Run
from semisup.training.results import RunResult
from semisup.workflows.train import plan_run, train

logger = logging.getLogger(__name__)


def expand_grid(grid: Mapping[str, Sequence[Any]]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields the run name and the config overrides of each point of `grid`."""
    for values in itertools.product(*grid.values()):
        point = dict(zip(grid, values, strict=True))
        name = ",".join(f"{k}={urllib.parse.quote(str(v), safe='')}" for k, v in point.items())
        yield name, {key: value for axis, value in point.items() for key in axis.split("+")}


def sweep(
    config: str | ConfigDict,
    data: PathLike | Dataset,
    workdir: PathLike,
    grid: Mapping[str, Sequence[Any]],
    *,
    overrides: Mapping[str, Any] | None = None,
    shard: tuple[int, int] = (1, 1),
) -> dict[str, RunResult | None]:
    """Trains one run per grid point. It resumes interrupted runs and skips completed ones.

    Args:
        config: The base config, as for `train`.
        data: The data, as for `train`.
        workdir: The parent directory of the runs.
        grid: The values of each config key. Keys joined by "+" are set to the same value.
        overrides: Config values for every run.
        shard: `(i, n)` trains every n-th run, starting with the i-th. `i` counts from 1.

    Returns:
        The result of `train` by run directory name, or `None` for a run that diverged.
    """
    parent_directory = require_local_path(workdir)
    shard_number, shard_count = shard
    if not 1 <= shard_number <= shard_count:
        raise UserError(f"`shard` must be I/N with 1 <= I <= N; got {shard_number}/{shard_count}.")
    overrides = dict(overrides or {})
    if conflicts := set(overrides) & {key for axis in grid for key in axis.split("+")}:
        raise UserError(
            f"{min(conflicts)} is in `grid` and is also set for every run. Remove one of the two."
        )
    configs = {name: load_config(config, overrides | point) for name, point in expand_grid(grid)}
    for run_config in configs.values():
        build_method(run_config)  # Raises for an invalid option before any run starts.
    dataset = open_dataset(data)

    results: dict[str, RunResult | None] = {}
    run_names = list(configs)[shard_number - 1 :: shard_count]
    for run_number, name in enumerate(run_names, 1):
        directory = parent_directory / name
        results[name] = Run.open(directory).read_result() if Run.exists(directory) else None
        if results[name] is not None:
            planned_run, _ = plan_run(configs[name], dataset, directory)
            planned_run.check_resumable()
            continue
        logger.info(f"Run {run_number} of {len(run_names)}: {name}")
        try:
            results[name] = train(configs[name], dataset, directory)
        except TrainingDiverged as error:
            logger.warning(f"{name}: {error}")
    return results
