"""The run directory: its config, manifest, stages and results."""

import contextlib
import csv
import dataclasses
import functools
import importlib.metadata
import io
import json
import platform
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from semisup.config.builders import resolve_image_shape
from semisup.config.validation import describe_config_changes
from semisup.data.dataset import Dataset, concatenate_datasets
from semisup.data.images import DEFAULT_DECODING, Decoding, ImageShape
from semisup.data.stage import Stage
from semisup.data.store import read_dataset
from semisup.errors import UserError
from semisup.fileio.atomic import (
    PathLike,
    acquire_lock,
    read_manifest,
    write_json,
    write_text_atomically,
)
from semisup.fileio.tables import unescape_formula, write_table
from semisup.metrics.calibration import Calibration
from semisup.runs import stage_files
from semisup.runs.data_location import find_data_directories
from semisup.runs.migrations import FORMAT_VERSION, migrate_config, migrate_manifest

MANIFEST_FILE = "run.json"
LOCK_FILE = ".semisup-lock"
_CONFIG_FILE = "config.json"
_CALIBRATION_FILE = "calibration.json"
_RESULT_FILE = "result.json"
_TEST_PREDICTIONS_FILE = "test_predictions.csv"
_LIBRARIES = ("flax", "jax", "jaxlib", "numpy", "optax", "orbax-checkpoint", "pillow", "semisup")


@dataclasses.dataclass(frozen=True)
class Run:
    """A run directory. It can be moved or copied, alone or together with its data.

    Attributes:
        config: Locked, with every declared key. Reading it does not load the method.
        classes: The data's class names. A stage has its own: see `read_stage_classes`.
        data_source: The argument of `open_dataset` when the run last trained; `None` for arrays.
        fingerprint: The data's `compute_fingerprint()`.
        aligned: The data holds faces that `prepare` detected and aligned.
        decoding: The data's conversion of image files to 8-bit pixels.
        recorded_directory: The run's absolute path when it last trained, if that was recorded.
    """

    directory: Path
    config: ConfigDict
    classes: tuple[str, ...]
    image_shape: ImageShape
    data_name: str
    data_source: str | None
    fingerprint: dict[str, str]
    aligned: bool = False
    decoding: Decoding = DEFAULT_DECODING
    recorded_directory: Path | None = None

    @property
    def checkpoint_directory(self) -> Path:
        return self.directory / "checkpoints"

    @staticmethod
    def exists(directory: PathLike) -> bool:
        """Returns whether `directory` has a run manifest."""
        return (Path(directory) / MANIFEST_FILE).exists()

    @classmethod
    def open(cls, directory: PathLike) -> "Run":
        """Returns the run stored in `directory`; raises `UserError` if there is none."""
        directory = Path(directory)
        manifest = migrate_manifest(
            read_manifest(directory / MANIFEST_FILE, "run", FORMAT_VERSION, "semisup train")
        )
        recorded_directory = manifest["directory"]
        return cls(
            directory,
            migrate_config(_read_json(directory / _CONFIG_FILE)),
            tuple(manifest["classes"]),
            ImageShape(*manifest["image_shape"]),
            manifest["data"]["name"],
            manifest["data"]["source"],
            manifest["data"]["fingerprint"],
            manifest["aligned"],
            decoding=Decoding.from_dict(manifest["decoding"]),
            recorded_directory=recorded_directory and Path(recorded_directory),
        )

    @classmethod
    def plan(cls, directory: Path, config: ConfigDict, dataset: Dataset) -> "Run":
        """Returns the run that trains `config` on `dataset`, without writing anything."""
        return cls(
            directory,
            config,
            dataset.classes,
            resolve_image_shape(config, dataset),
            dataset.name,
            dataset.source,
            dataset.compute_fingerprint(),
            dataset.aligned,
            decoding=dataset.decoding,
        )

    def check_resumable(self) -> None:
        """Raises `UserError` if the stored run differs from this planned run in config or data."""
        stored = Run.open(self.directory)
        fix = f"Use a new `workdir`, with `init={self.directory}` to start from this run's weights."
        if changes := describe_config_changes(stored.config, self.config):
            raise UserError(f"{self.directory} was started with another config: {changes}. {fix}")
        changed = [
            name for name, value in stored.fingerprint.items() if self.fingerprint[name] != value
        ]
        if changed:
            raise UserError(
                f"The data has changed since {self.directory} was started: its "
                f"{' and '.join(changed)} differ. {fix}"
            )

    def write_manifest(self) -> None:
        """Writes `config.json`, then `run.json` with the data's identity and library versions."""
        versions = {"python": platform.python_version()}
        for name in _LIBRARIES:
            with contextlib.suppress(importlib.metadata.PackageNotFoundError):
                versions[name] = importlib.metadata.version(name)
        write_json(self.directory / _CONFIG_FILE, self.config.to_dict())
        data = {"name": self.data_name, "source": self.data_source, "fingerprint": self.fingerprint}
        manifest = {
            "format": FORMAT_VERSION,
            "classes": self.classes,
            "image_shape": self.image_shape,
            "aligned": self.aligned,
            "decoding": self.decoding._asdict(),
            "directory": str(self.directory.resolve()),
            "data": data,
            "versions": versions,
        }
        write_json(self.directory / MANIFEST_FILE, manifest)

    def require_data_source(self) -> str:
        """Returns the argument of `open_dataset` for the run's data, at its current location."""
        return self.find_data_sources()[0]

    def find_data_sources(self) -> list[str]:
        """Returns the current location of `data_source`, or two locations if it is ambiguous.

        Raises:
            UserError: The run was trained on arrays, or its data is not found.
        """
        if self.data_source is None:
            raise UserError(f"{self.directory} was trained on arrays. Pass them again as `data`.")
        if not Path(self.data_source).is_absolute():
            return [self.data_source]
        directories = find_data_directories(
            self.directory.resolve() / MANIFEST_FILE,
            Path(self.data_source),
            self.recorded_directory,
            lambda directory: self.has_same_images(self.append_added_data(read_dataset(directory))),
        )
        if not directories:
            raise UserError(
                f"The data of {self.directory} is no longer at {self.data_source}. "
                "Pass its new location as `data`."
            )
        return list(map(str, directories))

    def has_same_images(self, dataset: Dataset) -> bool:
        """Returns whether `dataset` has exactly the images that the run was trained on."""
        return dataset.compute_fingerprint()["images"] == self.fingerprint["images"]

    def list_added_directories(self) -> list[Path]:
        """Returns the prepared directories of the images that `label` added, oldest first."""
        return sorted((self.directory / "added").glob("[0-9]*"))

    def append_added_data(self, dataset: Dataset) -> Dataset:
        """Returns `dataset` followed by the images that `label` added to this run."""
        added = map(read_dataset, self.list_added_directories())
        return functools.reduce(concatenate_datasets, added, dataset)

    def resolve_dataset(self, dataset: Dataset) -> Dataset:
        """Returns `append_added_data(dataset)`, checking its images. Its labels may differ."""
        result = self.append_added_data(dataset)
        if not self.has_same_images(result):
            raise UserError(
                f"{dataset.source or 'The data'} does not hold the images that {self.directory} "
                "was trained on. Pass those as `data`."
            )
        return result

    def _get_stage_stem(self, index: int) -> Path:
        return self.directory / "stages" / f"{index:03d}"

    def write_stage(self, stage: Stage, dataset: Dataset) -> None:
        """Stores `stage`, with the paths and label origins from `dataset`."""
        stage_files.write_stage(self._get_stage_stem(stage.index), stage, dataset)

    def read_stage(self, index: int) -> Stage:
        """Returns the stage `index`, counted from 0."""
        return stage_files.read_stage(self._get_stage_stem(index))

    def read_final_stage(self) -> Stage:
        """Returns the final `Stage`; raises `UserError` if the run is incomplete."""
        if (result := self.read_result()) is None:
            raise UserError(
                f"{self.directory} is not finished. Resume it with "
                f"`semisup train --workdir={self.directory}`."
            )
        # A run without stage summaries has one stage.
        return self.read_stage(len(result["stages"]) - 1 if "stages" in result else 0)

    def read_stage_classes(self, index: int) -> tuple[str, ...]:
        """Returns the names of the head's rows in the stage `index`."""
        return stage_files.read_stage_classes(self._get_stage_stem(index))

    def write_stage_summary(self, index: int, summary: dict[str, Any]) -> None:
        """Stores the metrics at the end of the stage `index`."""
        write_json(self._get_stage_stem(index).with_suffix(".summary.json"), summary)

    def read_stage_summaries(self) -> list[dict[str, Any]]:
        """Returns the stored stage summaries, in stage order."""
        paths = sorted((self.directory / "stages").glob("[0-9]*.summary.json"))
        return [_read_json(path) for path in paths]

    def write_calibration(self, calibration: Calibration) -> None:
        """Stores the final model's calibration."""
        write_json(self.directory / _CALIBRATION_FILE, calibration.to_dict())

    def read_calibration(self) -> Calibration:
        """Returns the stored calibration, or an unfitted one if there is none."""
        path = self.directory / _CALIBRATION_FILE
        return Calibration.from_dict(_read_json(path)) if path.exists() else Calibration()

    def write_verification(self, name: str, result: dict[str, Any]) -> None:
        """Stores the result of the benchmark `name`, for reports."""
        (self.directory / "verification").mkdir(exist_ok=True)
        write_json(self.directory / "verification" / f"{name}.json", result)

    def read_verifications(self) -> dict[str, dict[str, Any]]:
        """Returns the stored benchmark results by name."""
        paths = sorted((self.directory / "verification").glob("*.json"))
        return {path.stem: _read_json(path) for path in paths}

    def write_result(self, result: dict[str, Any], test_predictions: np.ndarray) -> None:
        """Stores the result of `train`, which marks the run as complete.

        Args:
            test_predictions: `[N, 3]`: each test image's id, label and predicted class index.
        """
        rows = (
            (id_, self.classes[label], self.classes[prediction])
            for id_, label, prediction in test_predictions
        )
        table = io.StringIO()
        write_table(table, ("id", "label", "prediction"), rows)
        write_text_atomically(self.directory / _TEST_PREDICTIONS_FILE, table.getvalue())
        write_json(self.directory / _RESULT_FILE, result)

    def mark_incomplete(self) -> None:
        """Renames the result, if there is one, because the run will train its last steps again."""
        if (path := self.directory / _RESULT_FILE).exists():
            path.replace(path.with_suffix(".previous.json"))

    def read_result(self) -> dict[str, Any] | None:
        """Returns the result of `train`, or `None` if the run is incomplete."""
        path = self.directory / _RESULT_FILE
        return _read_json(path) if path.exists() else None

    def read_test_predictions(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns a complete run's test labels `[N]` and predictions `[N]`, as class indices."""
        class_indices = {name: index for index, name in enumerate(self.classes)}
        with (self.directory / _TEST_PREDICTIONS_FILE).open(encoding="utf-8", newline="") as file:
            rows = list(csv.DictReader(file))
        labels, predictions = (
            np.array([class_indices[unescape_formula(row[column])] for row in rows], int)
            for column in ("label", "prediction")
        )
        return labels, predictions


def _read_json(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text("utf-8"))


@contextlib.contextmanager
def lock_run_directory(directory: Path) -> Iterator[None]:
    """Locks `directory` for one training process. It must be a run, empty or absent."""
    is_run = Run.exists(directory) or (directory / LOCK_FILE).exists()
    if not is_run and directory.exists() and (directory.is_file() or any(directory.iterdir())):
        raise UserError(
            f"`workdir` {directory} is not empty and has no {MANIFEST_FILE}. "
            "Name a new or empty directory."
        )
    directory.mkdir(parents=True, exist_ok=True)
    with acquire_lock(directory / LOCK_FILE, f"Another process is training in {directory}."):
        yield
