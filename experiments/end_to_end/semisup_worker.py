"""semisup's side: whole training runs, each timed by its own log."""

import functools
import sys
import tempfile
import time
from pathlib import Path

import jax
from ml_collections import ConfigDict

import semisup
from experiments.end_to_end.cases import AGENT_COUNT, NOISE_RATE, Case, get_case
from experiments.end_to_end.kernel_profile import profile_kernels
from experiments.end_to_end.worker import serve_requests
from semisup.config.builders import build_first_stage
from semisup.presets import base
from semisup.runs.metric_log import read_metric_rows
from semisup.training import devices
from semisup.training.builder import build_components
from semisup.training.trainer import TrainerOptions
from semisup.workflows.train import run_training


def build_config(case: Case, augment_on: str, steps_per_dispatch: int) -> ConfigDict:
    """Returns a run of two logging intervals. The first warms up, and the second is timed."""
    overrides: dict[str, object] = {
        "model.name": case.network,
        "batch_size": case.labelled_count,
        "augment.on": augment_on,
        "steps": 2 * case.step_count,
        "steps_per_dispatch": steps_per_dispatch,
        "log_every": case.step_count,
        "validate_every": 2 * case.step_count,
        "checkpoint_every": 2 * case.step_count,
    }
    if case.unlabelled_count:
        overrides["unlabelled_ratio"] = case.unlabelled_count // case.labelled_count
        overrides |= {"options.threshold": 0, "gather_sizes": 1}
    else:
        overrides |= {"method": "groupnet", "head.name": "arc", "options.agents": AGENT_COUNT}
        overrides |= {"options.noise_rate": NOISE_RATE, "options.ramp": 0}
    return semisup.load_config(base.get_config(), overrides)


def main(case: Case, augment_on: str, steps_per_dispatch: int) -> None:
    config = build_config(case, augment_on, steps_per_dispatch)
    dataset = semisup.from_arrays(*case.generate_data(), holdout=0)
    # All rounds share these components, and so their compiled programs.
    components = build_components(config, dataset, build_first_stage(config, dataset))
    options = TrainerOptions(build_components=lambda *_: components)
    with components.open_batches(range(1)) as batches:
        resident_batch = jax.device_put(next(batches))

    def time_resident_steps(step_count: int) -> float:
        state = jax.block_until_ready(devices.replicate_tree(components.init_state()))
        start = time.perf_counter()
        for _ in range(step_count):
            state, _ = components.train_step(state, resident_batch)
        jax.block_until_ready(state)
        return step_count / (time.perf_counter() - start)

    def time_round() -> dict[str, float]:
        with tempfile.TemporaryDirectory() as directory:
            run_training(config, dataset, directory, options=options)
            row = read_metric_rows(Path(directory))[-1]
        metrics = {key: row[key] for key in ("steps_per_second", "data_wait_share")}
        return metrics | {"resident_steps_per_second": time_resident_steps(case.step_count)}

    time_round()
    metadata = {
        "version": jax.__version__,
        "devices": devices.describe_devices(),
        "augment_on": augment_on,
    }
    profile = functools.partial(profile_kernels, time_resident_steps, case.step_count)
    serve_requests(metadata, time=time_round, profile=profile)


if __name__ == "__main__":
    name, size, augment_on, steps_per_dispatch = sys.argv[1:]
    main(get_case(name, size), augment_on, int(steps_per_dispatch))
