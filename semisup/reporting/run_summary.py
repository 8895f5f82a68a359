"""Finds completed runs, and reads what a report needs from each."""

import functools
import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from semisup.errors import UserError
from semisup.runs.directory import Run
from semisup.runs.metric_log import read_metric_rows


class RunSummary:
    """The stored results of a completed run.

    Attributes:
        result: What `train` returned.
        test_labels: Class indices `[N]`; empty if the run has no test accuracy.
        test_predictions: Class indices `[N]`.
        metric_rows: The rows of the metric log.
        stage_summaries: One per stage, for runs that write them.
        verifications: The stored results of `verify`, by benchmark.
    """

    def __init__(self, run: Run, result: dict[str, Any]) -> None:
        self.run = run
        self.result = result
        self.test_labels, self.test_predictions = run.read_test_predictions()
        self.metric_rows = read_metric_rows(run.directory)
        self.stage_summaries = run.read_stage_summaries()
        self.verifications = run.read_verifications()

    @property
    def has_test_accuracy(self) -> bool:
        """False for a run that is evaluated by face verification only."""
        return bool(len(self.test_labels))

    @property
    def test_accuracy(self) -> float:
        return self.result["test"]["accuracy"]

    @functools.cached_property
    def label_set_digest(self) -> str:
        """Equal for two runs on one data set with the same training labels and test labels."""
        stage = self.run.read_stage(0)
        values = np.concatenate([stage.labelled_ids, stage.labels, self.test_labels])
        return hashlib.sha256(values.tobytes()).hexdigest()


def load_run_summaries(directories: Iterable[Path]) -> tuple[list[RunSummary], list[str]]:
    """Returns the completed runs in or below `directories`, and a note per excluded run.

    Raises:
        UserError: A directory contains no run, or every run is excluded.
    """
    run_directories: list[Path] = []
    for directory in directories:
        if not (matches := list(_find_run_directories(directory))):
            raise UserError(
                f"There is no run in {directory}. Pass directories that `train` or `sweep` created."
            )
        run_directories += matches
    summaries, notes = [], []
    for run in map(Run.open, dict.fromkeys(run_directories)):
        if (result := run.read_result()) is None:
            notes.append(f"{run.directory.name} is excluded: it is incomplete.")
        elif "test" in result or run.config.head.name != "softmax" or run.read_verifications():
            summaries.append(RunSummary(run, result))
        else:
            notes.append(f"{run.directory.name} is excluded: its data has no test labels.")
    if not summaries:
        raise UserError(f"No run has test metrics yet. {notes[0]}")
    return summaries, notes


def _find_run_directories(directory: Path) -> Iterator[Path]:
    if Run.exists(directory):
        yield directory.resolve()
    elif directory.is_dir():
        for child in sorted(directory.iterdir()):
            yield from _find_run_directories(child)
