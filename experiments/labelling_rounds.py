"""Active learning on FER2013, through the command line: `suggest` against random selection.

The images are written to a flat directory, with 200 labels in a table. FER2013's labels simulate
the user who fills in each round's table. Prints a JSON line per seed.
"""

import argparse
import json
import shutil
from pathlib import Path

import numpy as np

import semisup
from experiments.commands import capture_command, parse_csv, write_label_table
from semisup.training.allocator import keep_freed_memory

INITIAL_LABEL_COUNT, LABELS_PER_ROUND, ROUND_COUNT = 200, 100, 3
_COLUMNS = ("path", "label", "split")
# The value of `suggest --random` in each arm of the experiment.
_RANDOM_FRACTIONS = {"suggest": 0.2, "random": 1}


def write_images(data: Path, image_directory: Path) -> dict[str, dict[str, str]]:
    """Writes the labelled train and test images, and returns `labels[split][file_name]`."""
    dataset, labels = semisup.open_dataset(data), {}
    image_directory.mkdir(parents=True, exist_ok=True)
    for split in ("train", "test"):
        ids = dataset.get_labelled_ids(split).tolist()
        labels[split] = {f"{id_}.png": dataset.classes[dataset.labels[id_]] for id_ in ids}
        for id_ in ids:
            if not (file := image_directory / f"{id_}.png").exists():
                file.write_bytes(dataset.read_image(id_))
    return labels


def run_trial(
    image_directory: Path,
    labels: dict[str, dict[str, str]],
    directory: Path,
    seed: int,
    train_flags: list[str],
) -> dict[str, list[float]]:
    """Returns each arm's test accuracy at the start and after each round.

    A fifth of each round's labels go to the validation split.
    """

    def train_run(data: Path, run: Path, *flags: object) -> float:
        arguments = "--data", data, "--workdir", run, f"--config.seed={seed}"
        output = capture_command("train", *arguments, *flags, *train_flags)
        return json.loads(output)["test"]["accuracy"]

    true_labels, rng = labels["train"], np.random.default_rng(seed)
    initial_paths = rng.choice(list(true_labels), INITIAL_LABEL_COUNT, replace=False).tolist()
    rows = [(path, true_labels[path], "") for path in initial_paths]
    rows += [(path, label, "test") for path, label in labels["test"].items()]
    directory.mkdir()
    table = write_label_table(directory / "initial.csv", _COLUMNS, rows)
    capture_command("prepare", image_directory, directory / "data", "--labels", table)
    initial_accuracy = train_run(directory / "data", directory / "initial")

    splits = ["train"] * (LABELS_PER_ROUND * 4 // 5) + ["validation"] * (LABELS_PER_ROUND // 5)
    accuracies = {}
    for arm, random_fraction in _RANDOM_FRACTIONS.items():
        data = shutil.copytree(directory / "data", directory / f"data-{arm}")
        run, accuracies[arm] = directory / "initial", [initial_accuracy]
        for round_index in range(1, ROUND_COUNT + 1):
            output = capture_command(
                "suggest", run, "-n", LABELS_PER_ROUND, "--seed", seed, "--random", random_fraction
            )
            rows = [
                (row["path"], true_labels[row["path"]], split)
                for row, split in zip(parse_csv(output), splits, strict=True)
            ]
            previous_run, run = run, directory / f"{arm}-{round_index}"
            table = write_label_table(run.with_suffix(".csv"), _COLUMNS, rows)
            capture_command("relabel", data, table)
            accuracies[arm].append(train_run(data, run, "--init", previous_run))
        capture_command("export", run, directory / f"{arm}.onnx")
    return accuracies


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to `train`.")
    parser.add_argument("data", type=Path, help="FER2013, prepared")
    parser.add_argument("workdir", type=Path, help="gets a subdirectory per seed")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="default: 0 1 2")
    arguments, train_flags = parser.parse_known_args()
    image_directory = arguments.workdir / "images"
    labels = write_images(arguments.data, image_directory)
    for seed in arguments.seeds:
        directory = arguments.workdir / str(seed)
        accuracies = run_trial(image_directory, labels, directory, seed, train_flags)
        print(json.dumps({"seed": seed, **accuracies}), flush=True)


if __name__ == "__main__":
    keep_freed_memory()
    main()
