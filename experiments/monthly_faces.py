"""Corrects a noisy face set and then grows it, on LFW and through the command line.

The small face benchmark is written as a subdirectory per identity, with 30% label noise. Half of
each identity's images, and all images of a fifth of the identities, arrive in two later months.
LFW's labels simulate the user who checks 200 labels: the first of `audit`, or random ones.
Prints a JSON line per seed.
"""

import argparse
import json
import shutil
from pathlib import Path

import numpy as np

import semisup
from experiments.commands import capture_command, parse_csv, write_label_table
from semisup.data.dataset import Dataset
from semisup.data.partitioning import inject_label_noise, sample_per_class
from semisup.training.allocator import keep_freed_memory

NOISE_RATE, CHECKED_LABEL_COUNT, MONTHS = 0.3, 200, ("may", "june")


def write_images(dataset: Dataset, directory: Path, rng: np.random.Generator) -> None:
    """Writes `initial/` and a subdirectory per month. A file's name is its id in `dataset`."""
    train_ids = dataset.get_labelled_ids("train")
    labels = dataset.labels[train_ids]
    identities = np.unique(labels)
    known_identities = np.sort(rng.permutation(identities)[len(identities) // 5 :])
    quota = np.zeros(len(dataset.classes))
    quota[known_identities] = np.bincount(labels)[known_identities] // 2
    is_initial = sample_per_class(labels, quota, rng)
    known_indices = np.searchsorted(known_identities, labels[is_initial])
    noisy_indices = inject_label_noise(known_indices, len(known_identities), NOISE_RATE, rng)

    subdirectories = {
        id_: f"initial/train/{dataset.classes[label]}"
        for id_, label in zip(train_ids[is_initial], known_identities[noisy_indices], strict=True)
    }
    for id_ in dataset.get_labelled_ids("test"):
        subdirectories[id_] = f"initial/test/{dataset.classes[dataset.labels[id_]]}"
    for id_ in train_ids[~is_initial]:
        subdirectories[id_] = rng.choice(MONTHS)
    for id_, subdirectory in subdirectories.items():
        (directory / subdirectory).mkdir(parents=True, exist_ok=True)
        (directory / subdirectory / f"{id_}.jpg").write_bytes(dataset.read_image(int(id_)))


def run_trial(
    dataset: Dataset, directory: Path, seed: int, train_flags: list[str]
) -> dict[str, dict[str, float]]:
    """Returns the test AUC and the counts of correct labels after each phase."""
    rng = np.random.default_rng(seed)
    write_images(dataset, directory, rng)

    def get_true_label(row: dict[str, str]) -> str:
        return dataset.classes[dataset.labels[int(Path(row["path"]).stem)]]

    def is_correct(row: dict[str, str]) -> bool:
        return row["label"] == get_true_label(row)

    def read_test_auc(run: Path) -> float:
        return json.loads((run / "result.json").read_text("utf-8"))["test"]["auc"]

    def train_run(data: Path, run: Path) -> float:
        arguments = "--data", data, "--workdir", run, f"--config.seed={seed}"
        capture_command("train", "--config=faces", *arguments, *train_flags)
        return read_test_auc(run)

    capture_command("prepare", directory / "initial", directory / "data")
    initial_auc = train_run(directory / "data", directory / "first")
    all_rows = parse_csv(capture_command("audit", directory / "first"))
    audit_rows = [row for row in all_rows if row["split"] == "train"]
    error_count = sum(not is_correct(row) for row in audit_rows)
    results = {"first": {"auc": initial_auc, "labels": len(audit_rows), "wrong": error_count}}

    orders = {"random": rng.permutation(len(audit_rows)), "audit": np.arange(len(audit_rows))}
    for arm, order in orders.items():
        checked_rows = (audit_rows[index] for index in order[:CHECKED_LABEL_COUNT])
        corrections = [
            (row["path"], get_true_label(row)) for row in checked_rows if not is_correct(row)
        ]
        data = shutil.copytree(directory / "data", directory / f"data-{arm}")
        table = write_label_table(directory / f"{arm}.csv", ("path", "correction"), corrections)
        capture_command("relabel", data, table)
        results[arm] = {"corrected": len(corrections), "auc": train_run(data, directory / arm)}

    run, known_identities = directory / "audit", {row["label"] for row in audit_rows}
    for month in MONTHS:
        previous_run, run = run, directory / f"run-{month}"
        output = capture_command("label", previous_run, directory / month, "--workdir", run)
        rows = parse_csv(output)
        assigned_rows = [row for row in rows if row["label"] in known_identities]
        results[month] = {
            "images": len(rows),
            "named": len(assigned_rows),
            "right": sum(map(is_correct, assigned_rows)),
            "auc": read_test_auc(run),
        }
    capture_command("export", run, directory / "faces.onnx")
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to `train`.")
    parser.add_argument("data", type=Path, help="from `python -m data_prep.small_faces`")
    parser.add_argument("workdir", type=Path, help="gets a subdirectory per seed")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="default: 0 1 2")
    arguments, train_flags = parser.parse_known_args()
    dataset = semisup.open_dataset(arguments.data)
    for seed in arguments.seeds:
        results = run_trial(dataset, arguments.workdir / str(seed), seed, train_flags)
        print(json.dumps({"seed": seed, **results}), flush=True)


if __name__ == "__main__":
    keep_freed_memory()
    main()
