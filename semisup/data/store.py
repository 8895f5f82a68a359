"""Reads and writes a prepared directory: a TFDS data set of images, and versioned label tables."""

import contextlib
import csv
import functools
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from semisup.data import migrations, tf_imports
from semisup.data.dataset import Dataset
from semisup.data.images import Decoding
from semisup.errors import UserError
from semisup.fileio.atomic import read_manifest, write_json
from semisup.fileio.tables import unescape_formula, write_table

MANIFEST_FILE = "semisup.json"
THUMBNAILS_FILE = "thumbnails.npy"
DUPLICATES_FILE = "duplicates.npz"
PROBLEMS_FILE = "problems.csv"
FIRST_LABEL_TABLE = "labels/0001.csv"
_LABELS_DIRECTORY = "labels"
_TFDS_SPLIT = "images"
_LABEL_COLUMNS = ("id", "path", "split", "label", "origin", "digest", "subject")


def write_images(directory: Path, images: Iterable[bytes]) -> None:
    """Writes the encoded `images` into `directory`, in order, as a TFDS data set with one split."""
    tfds = tf_imports.import_tfds()

    # TFDS derives the stored data set's name from this class name.
    class SemisupImages(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[name-defined,call-arg]
        VERSION = tfds.core.Version("1.0.0")

        def _info(self) -> object:
            features = tfds.features.FeaturesDict({"id": np.int64, "image": tfds.features.Image()})
            description = "Images prepared by semisup. Their labels and splits are in labels/."
            return self.dataset_info_from_configs(
                features=features, description=description, disable_shuffling=True
            )

        def _split_generators(self, download_manager: object) -> dict[str, Iterator[object]]:
            return {_TFDS_SPLIT: self._generate_examples()}

        def _generate_examples(self) -> Iterator[tuple[int, dict[str, int | bytes]]]:
            return ((id_, {"id": id_, "image": image}) for id_, image in enumerate(images))

    with tempfile.TemporaryDirectory(dir=directory) as temporary_directory:
        builder = SemisupImages(data_dir=temporary_directory, file_format="array_record")
        tf_imports.download_and_prepare(builder, verbose=False)
        for path in Path(builder.data_dir).iterdir():
            path.rename(directory / path.name)


def open_image_store(directory: Path) -> Callable[[int], bytes]:
    """Returns a thread-safe function from an id to its encoded image. Files open on first use."""
    lock = threading.Lock()

    @functools.cache
    def open_data_source() -> Sequence[dict[str, Any]]:
        tfds = tf_imports.import_tfds()
        decoders = {"image": tfds.decode.SkipDecoding()}
        return tfds.builder_from_directory(directory).as_data_source(_TFDS_SPLIT, decoders=decoders)

    def read_image(example_id: int) -> bytes:
        with lock, _report_damage(directory):
            return open_data_source()[example_id]["image"]

    return read_image


@contextlib.contextmanager
def _report_damage(directory: Path) -> Iterator[None]:
    """Converts an error from reading the image files of `directory` to `UserError`."""
    try:
        yield
    except Exception as error:  # TFDS, protobuf, ArrayRecord and NumPy share no exception type.
        reason = str(error).partition("\n")[0].rstrip(". ")
        raise UserError(
            f"The images in {directory} are damaged or missing ({reason}). Copy the directory "
            "again, or prepare the data again."
        ) from error


def _check_record_files(directory: Path, image_count: int) -> None:
    """Raises an error unless the record files are complete. It reads only their indices."""
    # Deferred: prediction and training from arrays import this module, and need no records.
    from array_record.python.array_record_module import ArrayRecordReader

    record_count = 0
    for path in directory.glob("*.array_record-*"):
        with contextlib.closing(ArrayRecordReader(str(path), "readahead_buffer_size:0")) as reader:
            record_count += reader.num_records()
    if record_count != image_count:
        raise ValueError(f"its record files hold {record_count} of {image_count} images")


def link_or_copy_file(source: str, destination: str) -> None:
    """Copies one file of a prepared directory, as a `copy_function` for `shutil.copytree`.

    Image shards are immutable, so they are hard-linked where the file system allows it.
    """
    if "array_record" in Path(source).name:
        with contextlib.suppress(OSError):
            return os.link(source, destination)
    shutil.copy2(source, destination)


def lock_labels(directory: Path) -> filelock.BaseFileLock:
    """Returns a blocking lock that serialises changes to the labels of `directory`."""
    return filelock.FileLock(directory / _LABELS_DIRECTORY / ".lock")


def write_labels(directory: Path, dataset: Dataset, name: str) -> None:
    """Writes the next version of the label table, then the manifest that refers to it.

    Args:
        name: The data set's name in reports.
    """
    labels_directory = directory / _LABELS_DIRECTORY
    labels_directory.mkdir(exist_ok=True)
    versions = [int(path.stem) for path in labels_directory.glob("[0-9]" * 4 + ".csv")]
    table_name = f"{_LABELS_DIRECTORY}/{max(versions, default=0) + 1:04d}.csv"
    with (directory / table_name).open("w", encoding="utf-8", newline="") as file:
        write_table(file, _LABEL_COLUMNS, _format_label_rows(dataset))
    manifest = {
        "format": migrations.FORMAT_VERSION,
        "name": name,
        "labels": table_name,
        "classes": dataset.classes,
        "images": len(dataset),
        "side": dataset.side,
        "channels": dataset.channels,
        "renamed": dataset.renamed,
        "aligned": dataset.aligned,
        "decoding": dataset.decoding._asdict(),
    }
    write_json(directory / MANIFEST_FILE, manifest)


def _format_label_rows(dataset: Dataset) -> Iterator[tuple[int | str, ...]]:
    label_names = (*dataset.classes, "")
    subjects = [""] * len(dataset) if dataset.subjects is None else dataset.subjects
    columns = dataset.paths, dataset.splits, dataset.labels, dataset.digests, subjects
    for id_, (path, split, label, digest, subject) in enumerate(zip(*columns, strict=True)):
        origin = "corrected" if id_ in dataset.corrected else "given" if label >= 0 else ""
        yield id_, path, split, label_names[label], origin, f"{digest:016x}", subject


def read_dataset(directory: Path) -> Dataset:
    """Returns the data set in a prepared directory. Images are read on demand."""
    manifest = read_manifest(
        directory / MANIFEST_FILE, "prepared data set", migrations.FORMAT_VERSION, "semisup prepare"
    )
    manifest = migrations.migrate_manifest(manifest)
    with _report_damage(directory):
        _check_record_files(directory, manifest["images"])
        thumbnails = migrations.load_thumbnails(directory / THUMBNAILS_FILE)
        stored_duplicates = migrations.load_duplicate_groups(directory / DUPLICATES_FILE)
    class_indices = {"": -1} | {name: index for index, name in enumerate(manifest["classes"])}
    table_path = directory / manifest["labels"]
    try:
        with table_path.open(encoding="utf-8-sig", newline="") as file:
            _, *rows = csv.reader(file)
        columns = migrations.migrate_label_columns(list(zip(*rows, strict=True)))
        ids, paths, splits, labels, origins, digests, subjects = columns[: len(_LABEL_COLUMNS)]
        if [int(id_) for id_ in ids] != list(range(manifest["images"])):
            raise ValueError("rows are missing or out of order")
        subjects = [unescape_formula(subject) for subject in subjects]
        return Dataset(
            classes=tuple(manifest["classes"]),
            paths=[unescape_formula(path) for path in paths],
            splits=np.array(splits, object),
            labels=np.array([class_indices[unescape_formula(name)] for name in labels], np.int32),
            digests=np.array([int(digest, 16) for digest in digests], np.uint64),
            side=manifest["side"],
            channels=manifest["channels"],
            images=open_image_store(directory),
            source=str(directory.resolve()),
            name=manifest["name"],
            corrected=frozenset(id_ for id_, origin in enumerate(origins) if origin == "corrected"),
            renamed=manifest["renamed"],
            subjects=np.array(subjects, object) if any(subjects) else None,
            thumbnails=thumbnails,
            stored_duplicates=stored_duplicates,
            aligned=manifest["aligned"],
            decoding=Decoding.from_dict(manifest["decoding"]),
        )
    except (ValueError, KeyError) as error:
        raise UserError(
            f"{table_path} was edited or damaged ({error}). Prepare the data again."
        ) from error
