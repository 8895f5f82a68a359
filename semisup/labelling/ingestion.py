"""Reading new images for a completed run, and matching them to the examples that it has."""

import logging
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from semisup.data.dataset import Dataset
from semisup.data.faces.face_alignment import FaceAligner
from semisup.data.images import parallel_map
from semisup.data.names import REMOVED, TRAIN, get_class_key, restore_leading_zeros
from semisup.data.preparation import load_entry
from semisup.data.sources.entry import Entry, Problem
from semisup.data.sources.label_table import read_labelled_directory
from semisup.errors import UserError
from semisup.fileio.atomic import PathLike
from semisup.inference.inputs import NO_READABLE_IMAGES_MESSAGE, list_named_images

logger = logging.getLogger(__name__)


class IngestedImages(NamedTuple):
    """The input images, relative to a data set.

    Attributes:
        paths: Each input image's name.
        ids: Each input image's example id once `new_entries` are appended to the data set, or -1
            if it is unreadable.
        new_entries: The distinct images that the data set lacks.
        provided_labels: The class names from the label table, by example id.
        digests: The pixel digest of each of `new_entries`.
    """

    paths: list[str]
    ids: list[int]
    new_entries: list[Entry]
    provided_labels: dict[int, str]
    digests: list[int]


def _list_entries(images: PathLike | np.ndarray, label_table: PathLike | None) -> list[Entry]:
    if label_table is None:
        return [Entry(*named_image) for named_image in list_named_images(images)]
    if not isinstance(images, str | os.PathLike):
        raise UserError("`labels` names files, so `images` must be a directory; got an array.")
    problems: list[Problem] = []
    entries = list(read_labelled_directory(Path(images), Path(label_table), problems))
    for problem in problems:
        logger.warning(f"{label_table}: skipping {problem.path} ({problem.detail}).")
    return [Entry(str(Path(images) / entry.path), entry.image, entry.label) for entry in entries]


def _resolve_class_names(entries: list[Entry], dataset: Dataset) -> list[str | None]:
    """Returns each entry's label after the data set's merges: "" for a removed class."""
    labels = [entry.label for entry in entries]
    padded_labels = restore_leading_zeros(
        filter(None, labels), (*dataset.classes, *dataset.renamed)
    )
    names = (label and padded_labels.get(label, label) for label in labels)
    return [name and dataset.renamed.get(get_class_key(name), name) for name in names]


def ingest_images(
    images: PathLike | np.ndarray,
    label_table: PathLike | None,
    dataset: Dataset,
    aligner: FaceAligner | None,
) -> IngestedImages:
    """Reads `images`, and identifies by pixel digest those that `dataset` already contains."""
    # Among duplicates, a held-out or removed example takes precedence, and then a labelled one.
    order = np.lexsort((dataset.labels >= 0, dataset.splits != TRAIN))
    ids_by_digest = dict(zip(dataset.digests[order].tolist(), order.tolist(), strict=True))
    ingested, existing_paths = IngestedImages([], [], [], {}, []), set(dataset.paths)
    entries = _list_entries(images, label_table)
    class_names = _resolve_class_names(entries, dataset)
    load_results = parallel_map(lambda entry: load_entry(entry, aligner), entries)
    for entry, class_name, load_result in zip(entries, class_names, load_results, strict=True):
        path, example_id = entry.path, -1
        if isinstance(load_result, Problem):
            logger.warning(f"Could not read {path}: {load_result.detail}.")
        else:
            encoded_image, metadata, _ = load_result
            next_id = len(dataset) + len(ingested.new_entries)
            example_id = ids_by_digest.setdefault(metadata.digest, next_id)
            if example_id == next_id:
                path = f"{path}#{example_id}" if path in existing_paths else path
                image = entry.image if aligner is None else encoded_image
                split = REMOVED if class_name == "" else TRAIN
                ingested.new_entries.append(Entry(path, image, class_name, split))
                ingested.digests.append(metadata.digest)
            if class_name:
                ingested.provided_labels[example_id] = class_name
        ingested.paths.append(path)
        ingested.ids.append(example_id)
    if max(ingested.ids, default=-1) < 0:
        raise UserError(NO_READABLE_IMAGES_MESSAGE)
    return ingested
