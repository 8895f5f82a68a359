"""Times each command and its Python function on 1, 3,600 and 36,000 images.

The images are FER2013's, written as PNG files and shifted where more are needed. A command is timed
as a new process with a warm compilation cache, and a function as the call alone.
"""

import argparse
import json
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np

import semisup
from experiments.commands import time_command
from experiments.measurement import measure_seconds
from semisup.data.dataset import Dataset
from semisup.data.images import decode_image, encode_png

IMAGE_COUNTS = (1, 3600, 36_000)
_FEW_LABELS = 60


def write_images(dataset: Dataset, directory: Path, indices: range) -> Path:
    """Writes class directories. Each pass over `dataset` shifts its images by one more pixel."""
    for index in indices:
        shift, id_ = divmod(index, len(dataset))
        pixels = np.roll(np.asarray(decode_image(dataset.read_image(id_))), shift, 1)
        file = directory / dataset.classes[dataset.labels[id_]] / f"{index}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(encode_png(decode_image(pixels)))
    return directory


def time_commands(
    dataset: Dataset, directory: Path, image_count: int
) -> dict[str, tuple[float, float]]:
    """Returns the seconds of each command and of its function, by command name."""

    def time_both(
        arguments: tuple[object, ...], function: Callable[[], object]
    ) -> tuple[float, float]:
        return time_command(*arguments).seconds, round(measure_seconds(function), 2)

    def train_one_step(name: str, preset: str, labelled: Path, pool: Path | None = None) -> Path:
        semisup.prepare(labelled, directory / f"{name}-data", unlabelled=pool, holdout=0)
        config = semisup.load_config(preset, {"steps": 1})
        semisup.train(config, directory / f"{name}-data", directory / name)
        return directory / name

    data, output = directory / "data", directory / "output"
    images = write_images(dataset, directory / "images", range(image_count))
    few_indices = range(len(dataset) - _FEW_LABELS, len(dataset))
    few_images = write_images(dataset, directory / "few", few_indices)
    seconds = {
        "prepare": time_both(
            ("prepare", images, data, "--holdout=0"),
            lambda: semisup.prepare(images, directory / "data-from-python", holdout=0),
        )
    }

    # A run needs two classes, so the smallest input of `audit` is a few labels.
    run = train_one_step("run", "quick:supervised", images if image_count > 1 else few_images)
    pool_run = train_one_step("pool", "quick:supervised", few_images, images)
    face_run = train_one_step("faces", "faces", few_images)
    cases: dict[str, tuple[tuple[object, ...], Callable[[], object]]] = {
        "evaluate": ((run, data, "--split=train"), lambda: semisup.evaluate(run, data, "train")),
        "predict": ((run, images), lambda: semisup.predict(run, images)),
        "embed": ((run, images, "--out", output / "a.npz"), lambda: semisup.embed(run, images)),
        "audit": ((run,), lambda: semisup.audit(run)),
        "suggest": ((pool_run,), lambda: semisup.suggest(pool_run)),
        "label": (
            (face_run, images, "--workdir", output / "a"),
            lambda: semisup.label(face_run, images, output / "b"),
        ),
    }
    if image_count == 1:
        cases["export"] = (run, output / "a.onnx"), lambda: semisup.export(run, output / "b.onnx")
    for name, (arguments, function) in cases.items():
        for _ in range(2 if image_count == 1 else 1):  # The very first call fills the caches.
            shutil.rmtree(output, ignore_errors=True)
            seconds[name] = time_both((name, *arguments), function)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="fer2013.csv")
    parser.add_argument("workdir", type=Path, help="a new directory")
    arguments = parser.parse_args()
    data = arguments.workdir / "fer2013"
    prepare_seconds = time_command("prepare", arguments.table, data).seconds
    help_seconds = time_command("--help").seconds
    print(json.dumps({"--help": help_seconds, "prepare fer2013.csv": prepare_seconds}))
    dataset = semisup.open_dataset(data)
    for image_count in IMAGE_COUNTS:
        seconds = time_commands(dataset, arguments.workdir / str(image_count), image_count)
        print(json.dumps({"images": image_count} | seconds), flush=True)


if __name__ == "__main__":
    main()
