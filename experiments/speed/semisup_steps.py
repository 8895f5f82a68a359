"""Times semisup's side with the components of `semisup train`, and prints one JSON object."""

from semisup.training.allocator import keep_freed_memory

keep_freed_memory()  # Before NumPy or JAX starts a thread.

# ruff: noqa: E402
import json
import platform
import sys

import jax
import jax.numpy as jnp
import numpy as np

import semisup
from experiments.speed import workload
from semisup.config.builders import build_method
from semisup.data.dataset import Dataset
from semisup.data.stage import build_initial_stage
from semisup.methods.interface import Batch, Context, Networks, Targets
from semisup.pipeline.batches import AugmentedBatch
from semisup.presets import base
from semisup.training.builder import TrainingComponents, build_components
from semisup.training.devices import clear_jax_caches_on_exit, replicate_tree


def time_train_step(components: TrainingComponents, keep_count: int = 0) -> float:
    """Returns the seconds per step on one batch, whose labelled ids are set to `keep_count`."""
    with components.open_batches(range(1)) as batches:
        batch = next(batches)
    assert isinstance(batch, AugmentedBatch)
    ids = np.full_like(batch.labelled.ids, keep_count)
    batch = batch._replace(labelled=batch.labelled._replace(ids=ids))
    state = replicate_tree(components.init_state())

    def run_step() -> None:
        nonlocal state
        state, _ = jax.block_until_ready(components.train_step(state, batch))

    with clear_jax_caches_on_exit():
        return workload.measure_step_seconds(run_step)


def time_method_case(case: workload.MethodCase, dataset: Dataset) -> float:
    overrides: dict[str, object] = {
        "batch_size": case.labelled_count,
        "unlabelled_ratio": case.unlabelled_count // case.labelled_count,
    }
    if case.joint_pass:
        overrides["options.teacher"] = "joint"
    if case.method == "adamatch":  # semilearn's AdaMatch has no logit interpolation.
        overrides["options.interpolate"] = False
    config = semisup.load_config(base.get_config(case.method), overrides)
    method = build_method(config)

    def compute_forced_targets(networks: Networks, batch: Batch, context: Context) -> Targets:
        """Reads the row count to keep from the batch, so that it is not a compile-time constant."""
        keep = jnp.arange(case.unlabelled_count) < batch.labelled.ids[0]
        return method.targets(networks, batch, context)._replace(keep=keep)

    timed_method = (
        method._replace(targets=compute_forced_targets) if case.accepted_fraction else method
    )
    components = build_components(config, dataset, build_initial_stage(dataset), timed_method)
    return time_train_step(components, round((case.accepted_fraction or 0) * case.unlabelled_count))


def make_face_dataset(identity_count: int) -> Dataset:
    """Returns two random images for each identity."""
    shape = 2 * identity_count, workload.FACE_SIDE, workload.FACE_SIDE, 3
    images = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    return semisup.from_arrays(images, np.arange(len(images)) // 2, holdout=0)


def time_face_case(case: workload.FaceCase) -> float:
    dataset = make_face_dataset(workload.IDENTITY_COUNT)
    overrides: dict[str, object] = {
        "batch_size": workload.FACE_BATCH_SIZE,
        "head.name": "arc",
        "model.name": "mobilefacenet",
    }
    if case.agent_count > 1:
        overrides["options.agents"] = case.agent_count
        overrides["options.noise_rate"] = case.noise_rate
        overrides["options.ramp"] = 0.0
    method = "groupnet" if case.agent_count > 1 else "supervised"
    config = semisup.load_config(base.get_config(method), overrides)
    return time_train_step(build_components(config, dataset, build_initial_stage(dataset)))


def measure_suite(suite: str) -> dict[str, float]:
    """Returns the seconds per step of each case, and the loader's pairs per second."""
    if suite == "faces":
        return {name: time_face_case(case) for name, case in workload.FACE_CASES.items()}
    dataset = semisup.from_arrays(*workload.generate_images_and_labels(), holdout=0)
    metrics = {}
    if suite == "fixmatch":
        # These batches of 448 pairs also hold 64 labelled images, which are not counted.
        config = semisup.load_config(base.get_config())
        components = build_components(config, dataset, build_initial_stage(dataset))
        with components.open_batches(range(10**6)) as batches:
            metrics["loader"] = workload.measure_loader_rate(batches.__next__)
    for name, case in workload.METHOD_SUITES[suite].items():
        metrics[name] = time_method_case(case, dataset)
    return metrics


if __name__ == "__main__":
    versions = f"Python {platform.python_version()}, jax {jax.__version__}"
    print(json.dumps({"versions": versions, "metrics": measure_suite(sys.argv[1])}))
