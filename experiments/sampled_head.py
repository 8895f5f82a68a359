"""Measures the time and memory of a MobileFaceNet step, by identity count and head.sample_rate."""

from semisup.training.allocator import keep_freed_memory

keep_freed_memory()  # Before NumPy or JAX starts a thread.

# ruff: noqa: E402
import dataclasses
import json

import semisup
from experiments.measurement import call_in_subprocess, get_peak_memory_gb
from experiments.speed import workload
from experiments.speed.semisup_steps import make_face_dataset, time_train_step
from semisup.data.stage import build_initial_stage
from semisup.training.builder import build_components

# Each case is an identity count and a sample rate.
CASES = ((1000, 1.0), (85_000, 1.0), (85_000, 0.1), (85_000, 0.02), (1_000_000, 0.002))


def measure_case(identity_count: int, sample_rate: float) -> dict[str, float]:
    batch_size = workload.FACE_BATCH_SIZE
    dataset = make_face_dataset(batch_size)
    stage = build_initial_stage(dataset)
    stage = dataclasses.replace(
        stage,
        classes=tuple(map(str, range(identity_count))),
        labels=stage.labels * (identity_count // batch_size),
    )
    overrides = {"batch_size": batch_size, "head.sample_rate": sample_rate}
    config = semisup.load_config("faces_gpu:supervised", overrides)
    return {
        "identities": identity_count,
        "rate": sample_rate,
        "seconds": time_train_step(build_components(config, dataset, stage)),
        "peak_gb": get_peak_memory_gb(),
    }


if __name__ == "__main__":
    for case in CASES:
        print(json.dumps(call_in_subprocess(measure_case, *case)), flush=True)
