"""Tracks the images and classes that a run's weights were trained on, so that no score has them.

`learnt.npz` holds the fields of `TrainedImages` for the run and its ancestors, `afresh` (whether it
started from scratch), and the digests of the labelled images alone: `inherited` for the ancestors
and `own` for the run. Version 0.4.0 wrote only the last three, and earlier versions no file.
"""

import contextlib
import dataclasses
import logging
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np

from semisup.config.builders import build_method
from semisup.data import duplicates
from semisup.data.dataset import Dataset
from semisup.data.duplicate_groups import DecodeFn, read_sketches
from semisup.data.names import TEST, VALIDATION
from semisup.data.stage import Stage
from semisup.data.store import read_dataset
from semisup.errors import UserError
from semisup.runs.directory import Run

logger = logging.getLogger(__name__)

_LINEAGE_FILE = "learnt.npz"
_NO_DIGESTS = np.zeros(0, np.uint64)


class TrainedImages(NamedTuple):
    """The N images that some weights were trained on, and their classes.

    Attributes:
        digests: uint64 `[N]`.
        thumbnails: uint8 `[N, 16, 16]`, with zeros for an image that only its digest identifies.
        radii: As in `DuplicateGroups`, `[N]`.
        sketch_indices: As in `DuplicateGroups`, `[N]`.
        is_labelled: `[N]`, false for an image that was trained on without its label.
        sketches: The sketches that `sketch_indices` refers to.
        class_names: The names of the classes that had training labels, `[C]`.
    """

    digests: np.ndarray
    thumbnails: np.ndarray
    radii: np.ndarray
    sketch_indices: np.ndarray
    is_labelled: np.ndarray
    sketches: np.ndarray
    class_names: np.ndarray

    def select_images(self, selection: np.ndarray) -> "TrainedImages":
        """Returns the images that the mask or indices `selection` select, with every class."""
        sketch_indices = self.sketch_indices[selection]
        has_sketch = sketch_indices >= 0
        return TrainedImages(
            self.digests[selection],
            self.thumbnails[selection],
            self.radii[selection],
            np.where(has_sketch, has_sketch.cumsum() - 1, -1),
            self.is_labelled[selection],
            self.sketches[sketch_indices[has_sketch]],
            self.class_names,
        )

    def match_images(
        self, digests: np.ndarray, thumbnails: np.ndarray, decode_image: DecodeFn
    ) -> np.ndarray:
        """Returns a mask `[M]` of the M images that are exact or near duplicates of these.

        Args:
            decode_image: Called with an index below M, for the images that resemble a template.
        """
        has_sketch = self.sketch_indices >= 0
        is_match = np.isin(digests, self.digests) | duplicates.find_matches(
            thumbnails, self.thumbnails[~has_sketch], self.radii[~has_sketch]
        )
        templates = self.select_images(has_sketch)
        default_radii = np.full(len(templates.radii), duplicates.DEFAULT_RADIUS)
        is_similar = duplicates.find_matches(thumbnails, templates.thumbnails, default_radii)
        rows = np.flatnonzero(is_similar & ~is_match)
        sketches = read_sketches(decode_image, rows)
        is_match[rows] = duplicates.find_matches(sketches, templates.sketches, templates.radii)
        return is_match

    def match_examples(self, dataset: Dataset, ids: np.ndarray) -> np.ndarray:
        """Returns a mask over `ids` of those whose duplicate group has one of these images.

        Only the images that `dataset` lacks are searched for: its groups cover the others.
        """
        present_ids = np.flatnonzero(np.isin(dataset.digests, self.digests))
        is_match = self.select_images(~np.isin(self.digests, dataset.digests)).match_images(
            dataset.digests[ids],
            dataset.complete_thumbnails[ids],
            lambda row, side: dataset.decode_for_comparison(int(ids[row]), side),
        )
        return dataset.find_duplicates(ids, np.append(present_ids, ids[is_match]))


def _read_lineage(run: Run) -> dict[str, np.ndarray]:
    """Returns the arrays of `learnt.npz`, or an empty dict if the run has no such file."""
    if not (path := run.directory / _LINEAGE_FILE).exists():
        return {}
    with np.load(path) as stored:
        return dict(stored)


def _get_labelled_ids(stage: Stage) -> np.ndarray:
    """Returns the stage's labelled ids, except the pseudo-labelled ones."""
    return np.setdiff1d(stage.labelled_ids, stage.pseudo_label_records.ids)


def _get_trained_class_names(stage: Stage) -> np.ndarray:
    return np.array(stage.classes, str)[stage.label_counts > 0]


def _describe_examples(dataset: Dataset, ids: np.ndarray, stage: Stage) -> TrainedImages:
    groups = dataset.duplicate_groups
    return TrainedImages(
        dataset.digests,
        dataset.complete_thumbnails,
        groups.radii,
        groups.sketch_indices,
        np.isin(np.arange(len(dataset)), _get_labelled_ids(stage)),
        groups.sketches,
        _get_trained_class_names(stage),
    ).select_images(ids)


def _merge_trained_images(first: TrainedImages, second: TrainedImages) -> TrainedImages:
    """Returns the union. Of two rows with one digest, it keeps a labelled one with a thumbnail."""
    offsets = len(first.sketches) * (second.sketch_indices >= 0)
    second = second._replace(sketch_indices=second.sketch_indices + offsets)
    merged = TrainedImages(*map(np.concatenate, zip(first, second, strict=True)))
    order = np.lexsort((~merged.thumbnails.any((1, 2)), ~merged.is_labelled))
    merged = merged.select_images(order[np.unique(merged.digests[order], return_index=True)[1]])
    return merged._replace(class_names=np.unique(merged.class_names))


def read_trained_images(run: Run, dataset: Dataset | None = None) -> TrainedImages:
    """Returns what the weights of `run` were trained on, in it or in its ancestors.

    Args:
        dataset: Any data set. If it is the run's own, it completes the record of an older version.
    """
    stored = _read_lineage(run)
    if "thumbnails" in stored:
        return TrainedImages(*(stored[name] for name in TrainedImages._fields))
    digests = np.union1d(stored.get("inherited", _NO_DIGESTS), stored.get("own", _NO_DIGESTS))
    stage = run.read_stage(0)
    trained = TrainedImages(
        digests,
        np.zeros((len(digests), duplicates.THUMBNAIL_SIDE, duplicates.THUMBNAIL_SIDE), np.uint8),
        np.full(len(digests), duplicates.DEFAULT_RADIUS),
        np.full(len(digests), -1),
        np.ones(len(digests), bool),
        duplicates.make_sketches([]),
        _get_trained_class_names(stage),
    )
    if (own_data := _find_own_data(run, dataset)) is None:
        status = "are recognised only by identical pixels" if stored else "are unknown"
        logger.warning(
            f"{run.directory} is from an older version and its data is missing, so its "
            f"training images {status}. Scores on data that has them are optimistic."
        )
        return trained
    ids = np.union1d(stage.labelled_ids, np.flatnonzero(np.isin(own_data.digests, digests)))
    return _merge_trained_images(trained, _describe_examples(own_data, ids, stage))


def _find_own_data(run: Run, dataset: Dataset | None) -> Dataset | None:
    """Returns the images that `run` was trained on, from `dataset` or from its data directory."""
    if dataset is not None:
        with contextlib.suppress(UserError):
            return dataset if run.has_same_images(dataset) else run.resolve_dataset(dataset)
    with contextlib.suppress(UserError):
        return run.resolve_dataset(read_dataset(Path(run.require_data_source())))
    return None


def get_inherited_digests(parent: Run, dataset: Dataset) -> np.ndarray:
    """Returns the digests of the images whose labels `parent` or its ancestors trained on.

    They include the near-duplicates of those images in `dataset`.
    """
    trained = read_trained_images(parent, dataset)
    labelled = trained.select_images(trained.is_labelled)
    is_inherited = labelled.match_examples(dataset, np.arange(len(dataset)))
    return np.union1d(labelled.digests, dataset.digests[is_inherited])


def write_lineage(
    run: Run,
    inherited_digests: np.ndarray,
    stage: Stage,
    dataset: Dataset,
    *,
    from_scratch: bool,
    parent: Run | None = None,
) -> None:
    """Writes `learnt.npz`. Call it with the first `stage`, before the first checkpoint.

    Args:
        parent: The run whose weights `run` starts from.
    """
    method, ids = build_method(run.config), stage.labelled_ids
    if method.unlabelled_views or method.rounds:
        ids = np.union1d(ids, stage.pool_ids)
    trained = _describe_examples(dataset, ids, stage)
    if parent is not None:
        trained = _merge_trained_images(trained, read_trained_images(parent, dataset))
    np.savez(
        run.directory / _LINEAGE_FILE,
        inherited=inherited_digests,
        own=dataset.digests[_get_labelled_ids(stage)],
        afresh=from_scratch,
        **trained._asdict(),
    )


def is_from_scratch(run: Run) -> bool:
    """Returns whether `run` started from random weights."""
    if stored := _read_lineage(run):
        return bool(stored["afresh"])
    return not (run.config.model.pretrained or run.read_stage(0).is_warm_start)


def find_leaked_examples(run: Run, dataset: Dataset, ids: np.ndarray, split: str) -> np.ndarray:
    """Returns a mask over the `ids` of `split`: those that the weights of `run` were trained on.

    A validation image counts only if its label was trained on, since `suggest` draws validation
    images from the pool. A run with `keep_held_out_copies` is scored on its own splits in full.
    """
    fingerprint = dataset.compute_fingerprint()
    if run.config.keep_held_out_copies and all(
        fingerprint[name] == run.fingerprint[name] for name in ("images", "splits")
    ):
        return np.isin(dataset.digests[ids], _read_lineage(run).get("inherited", _NO_DIGESTS))
    trained = read_trained_images(run, dataset)
    if split == VALIDATION:
        trained = trained.select_images(trained.is_labelled)
    return trained.match_examples(dataset, ids)


def exclude_leaked_examples(run: Run, dataset: Dataset, ids: np.ndarray, split: str) -> np.ndarray:
    """Returns `ids` without `find_leaked_examples`, and warns if there are any."""
    is_leaked = find_leaked_examples(run, dataset, ids, split)
    if is_leaked.any():
        logger.warning(
            f"{is_leaked.sum()} of {len(ids)} {split} images are not scored, because the weights "
            f"of {run.directory} were trained on them or on their duplicates."
        )
    return ids[~is_leaked]


def mask_leaked_labels(run: Run, dataset: Dataset, splits: Collection[str] = (TEST,)) -> Dataset:
    """Returns `dataset` without the labels in `splits` of the images that `run` was trained on."""
    labels = dataset.labels.copy()
    for split in splits:
        if len(ids := dataset.get_labelled_ids(split)):
            labels[np.setdiff1d(ids, exclude_leaked_examples(run, dataset, ids, split))] = -1
    return dataclasses.replace(dataset, labels=labels)
