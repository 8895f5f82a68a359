"""`train`: creates a run or resumes it, and trains it to its last step."""

import contextlib
import dataclasses
from pathlib import Path

from ml_collections import ConfigDict

from semisup.config.builders import build_first_stage, build_method
from semisup.config.loading import load_config
from semisup.data.dataset import Dataset
from semisup.data.preparation import open_dataset
from semisup.errors import UserError
from semisup.evaluation.benchmark_files import load_configured_benchmarks
from semisup.evaluation.benchmarks import exclude_trained_images
from semisup.fileio.atomic import PathLike, require_local_path
from semisup.labelling.rounds import validate_pool_size
from semisup.runs import init_record
from semisup.runs.checkpoints import get_latest_step
from semisup.runs.directory import Run, lock_run_directory
from semisup.runs.lineage import mask_leaked_labels
from semisup.training.devices import clear_jax_caches_on_exit
from semisup.training.flip_decision import decide_flip, inherit_flip
from semisup.training.host_failure import stop_all_hosts_on_error
from semisup.training.hosts import run_on_primary_host
from semisup.training.results import RunResult
from semisup.training.run_creation import create_run, restore_run, select_weight_source
from semisup.training.trainer import Trainer, TrainerOptions, get_stage_end_steps


def train(
    config: str | ConfigDict | None,
    data: PathLike | Dataset | None,
    workdir: PathLike,
    *,
    init: PathLike | None = None,
) -> RunResult:
    """Trains to `config.steps`, resuming from the latest checkpoint in `workdir` if there is one.

    It clears JAX's compilation caches on exit, so that one process can train many runs. After
    `join_hosts`, an error on any host is printed by all of them, and they exit with status 2.

    Args:
        config: `PRESET[:METHOD]`, `FILE.py[:ARGS]` or the result of `load_config`. `None` uses
            the config stored in `workdir`.
        data: A prepared directory, `tfds:NAME` or the result of `from_arrays`. `None` uses the
            data recorded in `workdir`.
        workdir: The run directory.
        init: Another run, whose weights initialise a new run. To resume, it must be `None` or
            the run that `workdir` was started from.

    Returns:
        The label counts, and the metrics of the last step's EMA weights on the validation and
        test splits. They are also written to `result.json` in `workdir`.

    Raises:
        UserError: The config or data is invalid, or differs from that of the stored run.
        TrainingInterrupted: A signal stopped the run. A checkpoint has been saved.
        TrainingDiverged: The loss or a weight is not finite.
    """
    with clear_jax_caches_on_exit():
        return run_training(config, data, workdir, init=init)


def run_training(
    config: str | ConfigDict | None,
    data: PathLike | Dataset | None,
    workdir: PathLike,
    *,
    init: PathLike | None = None,
    options: TrainerOptions | None = None,
) -> RunResult:
    """Implements `train`, with replaceable dependencies and without clearing JAX's caches."""
    with stop_all_hosts_on_error():
        run, dataset = plan_run(config, data, require_local_path(workdir))
        if init is None and data is None and get_latest_step(run.checkpoint_directory) is None:
            init = init_record.read_init(run)  # The run stopped before its first checkpoint.
        return _train_planned_run(run, dataset, init, options or TrainerOptions())


def _train_planned_run(
    run: Run, dataset: Dataset, init: PathLike | None, options: TrainerOptions
) -> RunResult:
    method = build_method(run.config)

    # Invalid settings must raise before the directory is created.
    get_stage_end_steps(run.config.steps, method)
    benchmarks = load_configured_benchmarks(run.config.benchmarks)
    if get_latest_step(run.checkpoint_directory) is None:
        source = select_weight_source(run.config, dataset, init)
        stage = build_first_stage(run.config, dataset, source.inherited_digests)
        validate_pool_size(stage, method.rounds)
        run = dataclasses.replace(run, config=decide_flip(run.config, dataset, stage))
        components = options.build_components(run.config, dataset, stage)

    with contextlib.ExitStack() as lock:
        run_on_primary_host(lambda: lock.enter_context(lock_run_directory(run.directory)))
        # Another process may have saved a checkpoint before the lock was acquired.
        if get_latest_step(run.checkpoint_directory) is None:
            active = create_run(run, dataset, stage, components, source)
        else:
            if init is not None:
                init_record.check_init(run, init)
            active = restore_run(run, dataset, options.build_components)
        benchmarks = exclude_trained_images(benchmarks, run)
        trainer = Trainer(run, mask_leaked_labels(run, dataset), benchmarks, options)
        return trainer.run_stages(active)


def plan_run(
    config: str | ConfigDict | None, data: PathLike | Dataset | None, directory: Path
) -> tuple[Run, Dataset]:
    """Returns the requested run and its data. A run stored in `directory` supplies the defaults."""
    if Run.exists(directory):
        stored_run = Run.open(directory)
        loaded_config = load_config(stored_run.config if config is None else config)
        if get_latest_step(stored_run.checkpoint_directory) is not None:
            loaded_config = inherit_flip(loaded_config, stored_run.config)
        dataset = open_dataset(stored_run.require_data_source() if data is None else data)
        dataset = stored_run.append_added_data(dataset)
    elif config is None or data is None:
        raise UserError(f"{directory} has no run to resume. A new run needs `config` and `data`.")
    else:
        loaded_config, dataset = load_config(config), open_dataset(data)
    return Run.plan(directory, loaded_config, dataset), dataset
