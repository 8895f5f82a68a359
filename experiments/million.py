"""Measures the time and peak memory of `prepare` and `train` on a million generated images."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from experiments.commands import time_command
from experiments.measurement import call_in_subprocess, get_peak_memory_gb, measure_seconds
from semisup.data.preparation import prepare_entries
from semisup.data.sources.entry import Entry

IMAGE_SIDE, CLASS_COUNT = 48, 10


def generate_entries(image_count: int) -> Iterator[Entry]:
    """Yields greyscale images of random 4×4 blocks. One in ten has a label."""
    rng = np.random.default_rng(0)
    for index in range(image_count):
        pixels = rng.integers(0, 256, (IMAGE_SIDE // 4,) * 2, np.uint8).repeat(4, 0).repeat(4, 1)
        label = None if index % 10 else str(rng.integers(CLASS_COUNT))
        yield Entry(f"photos/{index:07d}.png", pixels, label, "train")


def measure_preparation(image_count: int, data: Path) -> dict[str, float]:
    seconds = measure_seconds(
        lambda: prepare_entries(generate_entries(image_count), data, "generated")
    )
    return {"seconds": round(seconds, 2), "peak_gb": round(get_peak_memory_gb(), 2)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workdir", type=Path, help="a new directory")
    parser.add_argument("--images", type=int, default=1_000_000, help="default: 1000000")
    parser.add_argument("--steps", type=int, default=200, help="training steps (default: 200)")
    arguments = parser.parse_args()
    data, run = arguments.workdir / "data", arguments.workdir / "run"
    # Not in this process, because a child's peak memory is never below its parent's.
    print(json.dumps({"prepare": call_in_subprocess(measure_preparation, arguments.images, data)}))
    command = time_command(
        "train", f"--data={data}", f"--workdir={run}", f"--config.steps={arguments.steps}"
    )
    print(json.dumps({"train": {"seconds": command.seconds, "peak_gb": command.peak_gb}}))


if __name__ == "__main__":
    main()
