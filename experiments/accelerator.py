"""Trains methods on an accelerator, from arrays, with no TensorFlow and no network.

    python -m experiments.accelerator pack PREPARED_FER2013 fer.npz     on any machine
    python -m experiments.accelerator run fer.npz WORKDIR --config.steps=300 --processes 8

`run` prints a JSON line per method with its speed and scores. It uses device augmentation.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import Any

import numpy as np

import semisup
from experiments.commands import run_script
from semisup.cli import overrides
from semisup.data.dataset import Dataset
from semisup.data.images import ImageShape
from semisup.methods import METHODS
from semisup.runs.metric_log import read_metric_rows
from semisup.training import devices

_SPLITS = "train", "test"


def pack_dataset(data_directory: Path, path: Path) -> None:
    """Saves the labelled train and test images, as row differences, which compress better."""
    dataset, arrays = semisup.open_dataset(data_directory), {}
    shape = ImageShape(dataset.side, dataset.side, dataset.channels)
    for split in _SPLITS:
        ids = dataset.get_labelled_ids(split)
        arrays[split] = np.diff(dataset.read_pixels(ids, shape), axis=2, prepend=np.uint8(0))
        arrays[f"{split}_labels"] = np.array(dataset.classes)[dataset.labels[ids]]
    np.savez_compressed(path, allow_pickle=False, **arrays)


def unpack_dataset(path: Path) -> Dataset:
    """Reads a file of `pack_dataset`."""
    with np.load(path) as arrays:
        train, test = (
            (arrays[split].cumsum(2, np.uint8), arrays[f"{split}_labels"]) for split in _SPLITS
        )
    return semisup.from_arrays(*train, test=test)


def train_method(
    dataset: Dataset, workdir: Path, preset: str | None, method: str, settings: dict[str, str]
) -> dict[str, Any]:
    """Trains on 250 labels per class, unless `settings` say otherwise, and returns the metrics.

    Without a `preset`, a method that needs a cosine head takes "faces" and any other "quick".
    """
    preset = preset or ("faces" if METHODS[method]().requirements.cosine_head else "quick")
    values = {"labels_per_class": 250, **settings, "augment.on": "device", "method": method}
    start = time.perf_counter()
    result = semisup.train(semisup.load_config(preset, values), dataset, workdir / method)
    seconds, rows = time.perf_counter() - start, read_metric_rows(workdir / method)
    speed = {
        key: statistics.median(row[key] for row in rows)
        for key in ("steps_per_second", "data_wait_share")
    }
    return {"devices": devices.describe_devices(), "seconds": seconds, **speed, **result}


def train_methods(arguments: argparse.Namespace, settings: dict[str, str]) -> None:
    """Prints each method's metrics or its exception. Exits with status 1 if any failed."""
    dataset, failed = unpack_dataset(arguments.source), []
    # By default each JAX process would reserve three quarters of the GPU's memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    with ProcessPoolExecutor(arguments.processes, multiprocessing.get_context("spawn")) as pool:
        methods = {
            pool.submit(
                train_method, dataset, arguments.out, arguments.config, name, settings
            ): name
            for name in arguments.methods
        }
        for future in as_completed(methods):
            if error := future.exception():
                failed.append(methods[future])
            row = {"method": methods[future], "error": repr(error)} if error else future.result()
            print(json.dumps(row), flush=True)
    if failed:
        sys.exit(f"Training failed for: {', '.join(failed)}.")


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog=overrides.HELP, allow_abbrev=False)
    parser.add_argument("action", choices=("pack", "run"))
    parser.add_argument("source", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--config", help="default: quick, or faces if the method needs it")
    parser.add_argument("--methods", nargs="+", default=list(METHODS))
    parser.add_argument("--processes", type=int, default=1, help="methods that train at once")
    arguments, override_flags = parser.parse_known_args(argv)
    if arguments.action == "pack":
        pack_dataset(arguments.source, arguments.out)
    else:
        train_methods(arguments, overrides.parse_overrides(override_flags))


if __name__ == "__main__":
    run_script(main)
