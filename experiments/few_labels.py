"""Accuracy against wall time: `semisup train` on a preset, as a new process with nothing cached.

    python -m experiments.few_labels run DATA WORKDIR TABLE.csv standard --labels 250 --seeds 0 1 2
    python -m experiments.few_labels plot TABLE.csv PLOT.png

`run` appends a row to the table for each run, and passes other options to `train`.
"""

import argparse
import csv
import itertools
import json
import os
from collections import defaultdict
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import semisup
from experiments.commands import parse_csv, time_command
from semisup.runs.directory import Run

_PLOTTED_ROW_VALUES = {"data": "fer2013", "labels": "250", "cores": "1"}


def measure_run(
    data: Path, run: Path, config: str, labels_per_class: int, seed: int, train_flags: list[str]
) -> dict[str, object]:
    """Trains one run, and returns its row of the table.

    `without_copies` is the accuracy on the test images with no duplicate in the training split.
    """
    if run.exists():
        raise SystemExit(f"{run} exists, and a resumed run cannot be timed. Use a new WORKDIR.")
    overrides = {"labels_per_class": labels_per_class, "seed": seed, "split_seed": seed}
    command = time_command(
        *("train", f"--config={config}", f"--data={data}", f"--workdir={run}"),
        *(f"--config.{key}={value}" for key, value in overrides.items()),
        *train_flags,
        use_compilation_cache=False,
    )
    result, dataset = json.loads(command.output), semisup.open_dataset(data)
    correct = np.equal(*Run.open(run).read_test_predictions())
    test_digests = dataset.digests[dataset.get_labelled_ids("test")]
    is_duplicate = np.isin(test_digests, dataset.digests[dataset.splits == "train"])
    return {
        "data": dataset.name,
        "preset": config.partition(":")[0],
        "method": result["method"],
        "steps": result["step"],
        "labels": labels_per_class,
        "seed": seed,
        "cores": len(os.sched_getaffinity(0)),
        "seconds": command.seconds,
        "accuracy": round(correct.mean(), 4),
        "without_copies": round(correct[~is_duplicate].mean(), 4),
        "balanced_accuracy": round(result["test"]["balanced_accuracy"], 4),
    }


def append_row(table: Path, row: dict[str, object]) -> None:
    with table.open("a", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(row), lineterminator="\n")
        if not file.tell():
            writer.writeheader()
        writer.writerow(row)


def plot_accuracy_against_time(table: Path, output_file: Path) -> None:
    """Draws a dot per run on one core, and a cross at the mean of each config's seeds."""
    points = defaultdict(list)
    for row in parse_csv(table.read_text("utf-8")):
        if _PLOTTED_ROW_VALUES.items() <= row.items():
            point = float(row["seconds"]) / 60, 100 * float(row["accuracy"])
            points[row["method"], row["preset"], row["steps"]].append(point)
    figure = Figure((6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    for index, method in enumerate(sorted({method for method, *_ in points})):
        method_points = {key: np.array(runs) for key, runs in points.items() if key[0] == method}
        colour = "black" if method == "supervised" else f"C{index}"
        minutes, accuracies = np.concatenate(list(method_points.values())).T
        axes.scatter(minutes, accuracies, s=12, c=colour, alpha=0.5, label=method)
        for (_, preset, _), runs in method_points.items():
            x, y = runs.mean(0)
            axes.scatter(x, y, s=90, c=colour, marker="+")
            axes.annotate(preset, (x, y), (7, 2), textcoords="offset points", color=colour)
    axes.set(xlabel="minutes on one core", ylabel="PublicTest accuracy (%)")
    axes.set_xlim(0, 1.15 * axes.get_xlim()[1])
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(output_file, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    subparsers = parser.add_subparsers(dest="action", required=True)
    run_parser = subparsers.add_parser("run", allow_abbrev=False)
    for name in ("data", "workdir", "table"):
        run_parser.add_argument(name, type=Path)
    run_parser.add_argument("configs", nargs="+", metavar="PRESET[:METHOD]")
    run_parser.add_argument(
        "--labels", type=int, nargs="+", default=[250], help="labels per class (default: 250)"
    )
    run_parser.add_argument(
        "--seeds", type=int, nargs="+", default=[0, 1, 2], help="default: 0 1 2"
    )
    plot_parser = subparsers.add_parser("plot", allow_abbrev=False)
    for name in ("table", "out"):
        plot_parser.add_argument(name, type=Path)
    arguments, train_flags = parser.parse_known_args()
    if arguments.action == "plot":
        return plot_accuracy_against_time(arguments.table, arguments.out)
    cases = itertools.product(arguments.configs, arguments.labels, arguments.seeds)
    for config, labels_per_class, seed in cases:
        run = arguments.workdir / f"{config.replace(':', '-')}-{labels_per_class}-{seed}"
        row = measure_run(arguments.data, run, config, labels_per_class, seed, train_flags)
        append_row(arguments.table, row)


if __name__ == "__main__":
    main()
