"""What both sides of the benchmark run, and how it is timed. Needs only NumPy."""

import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from experiments.measurement import measure_seconds

IMAGE_SIDE, CLASS_COUNT, IMAGE_COUNT = 48, 7, 28_709
LOADER_BATCH_SIZE = 448
LOADER_SECONDS = 4.0
WARM_UP_STEPS, TIMED_STEPS = 2, 3
_PREFETCH_DRAIN_BATCHES = 12


class MethodCase(NamedTuple):
    """One timed step.

    Attributes:
        algorithm: semilearn's name for the method.
        accepted_fraction: The fraction of strong views that semisup's step keeps. The peer's
            time does not depend on it.
        joint_pass: Send every view through one pass, as the peer does by default.
    """

    method: str
    algorithm: str
    labelled_count: int = 8
    unlabelled_count: int = 56
    accepted_fraction: float | None = None
    joint_pass: bool = False


_FIXMATCH_CASES = {
    "joint pass": MethodCase("fixmatch", "fixmatch", joint_pass=True),
    "half accepted": MethodCase("fixmatch", "fixmatch", accepted_fraction=0.5),
    "three quarters accepted": MethodCase("fixmatch", "fixmatch", accepted_fraction=0.75),
    "all accepted": MethodCase("fixmatch", "fixmatch", accepted_fraction=1.0),
}
# semilearn runs these with as many unlabelled images as labelled ones.
_RATIO_ONE_METHODS = ("pi_model", "mean_teacher", "vat", "pseudo_label", "mixmatch", "remixmatch")
_THRESHOLDING_METHODS = ("uda", "fixmatch", "flexmatch", "freematch", "adamatch")
METHOD_SUITES = {
    "fixmatch": _FIXMATCH_CASES,
    "methods": {
        "supervised": MethodCase("supervised", "supervised", 64, 64),
        **{name: MethodCase(name, name.replace("_", ""), 24, 24) for name in _RATIO_ONE_METHODS},
        **{name: MethodCase(name, name, accepted_fraction=0.5) for name in _THRESHOLDING_METHODS},
        "softmatch": MethodCase("softmatch", "softmatch"),
    },
}


class FaceCase(NamedTuple):
    """One timed step of MobileFaceNet: supervised with one agent, GroupNet with several."""

    agent_count: int
    noise_rate: float = 0.0


FACE_SIDE, FACE_BATCH_SIZE, IDENTITY_COUNT = 112, 32, 1000
FACE_CASES = {
    "MobileFaceNet": FaceCase(1),
    "GroupNet, 30% noise": FaceCase(4, 0.3),
    "GroupNet, 50% noise": FaceCase(4, 0.5),
}
SUITE_NAMES = (*METHOD_SUITES, "faces")


def generate_images_and_labels() -> tuple[np.ndarray, np.ndarray]:
    """Returns as many random RGB images as FER2013 has. Neither side's speed depends on them."""
    rng = np.random.default_rng(0)
    return rng.integers(0, 256, (IMAGE_COUNT, IMAGE_SIDE, IMAGE_SIDE, 3), np.uint8), np.arange(
        IMAGE_COUNT
    ) % CLASS_COUNT


def measure_step_seconds(step: Callable[[], object]) -> float:
    """Returns the median seconds of `step`, which must block until its work is done."""
    seconds = [measure_seconds(step) for _ in range(WARM_UP_STEPS + TIMED_STEPS)]
    return statistics.median(seconds[WARM_UP_STEPS:])


def measure_loader_rate(next_batch: Callable[[], object]) -> float:
    """Returns a loader's steady rate in weak and strong view pairs per second."""
    for _ in range(_PREFETCH_DRAIN_BATCHES):
        next_batch()
    start_time, batch_count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start_time) < LOADER_SECONDS:
        next_batch()
        batch_count += 1
    return batch_count * LOADER_BATCH_SIZE / elapsed
