"""Finds duplicates and leaks between splits, and reports the problems of a prepared data set."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from semisup.data.dataset import Dataset
from semisup.data.names import TEST, TRAIN
from semisup.data.sources.entry import PROBLEM_DESCRIPTIONS, Problem
from semisup.metrics.classification import compute_wilson_interval

logger = logging.getLogger(__name__)

_MAX_PROBLEMS_LOGGED = 3
_MAX_DETAIL_LENGTH = 150
# A test split is reported as too small if an accuracy has a larger margin of error than this.
_MAX_ACCURACY_MARGIN = 0.05


def find_problems(dataset: Dataset) -> list[Problem]:
    """Returns the conflicting duplicates, and the images and subjects that leak between splits."""
    return [
        *_find_exact_duplicates(dataset),
        *_find_near_duplicate_leaks(dataset),
        *_find_subject_leaks(dataset),
    ]


def _find_exact_duplicates(dataset: Dataset) -> Iterator[Problem]:
    """Yields the identical images that differ in label or in split."""
    ids_by_digest = defaultdict(list)
    for id_, digest in enumerate(dataset.digests.tolist()):
        ids_by_digest[digest].append(id_)
    paths, labels, splits = dataset.paths, dataset.labels, dataset.splits
    for ids in ids_by_digest.values():
        if len(ids) == 1:
            continue
        labelled_ids = [id_ for id_ in ids if labels[id_] >= 0]
        if len(set(labels[labelled_ids])) > 1:
            details = (f"{paths[id_]}: {dataset.classes[labels[id_]]}" for id_ in labelled_ids)
            yield Problem("conflicting_copies", paths[labelled_ids[0]], ", ".join(details))
        first_id_by_split = {splits[id_]: id_ for id_ in reversed(ids)}
        if len(first_id_by_split) == 1:
            continue
        # The detail names the duplicate in the training split, if there is one.
        ordered_splits = sorted(first_id_by_split, key=lambda split: split != TRAIN)
        for id_ in ids:
            if splits[id_] != TRAIN:
                other_split = next(split for split in ordered_splits if split != splits[id_])
                other_path = paths[first_id_by_split[other_split]]
                detail = f"in {splits[id_]}, the same as {other_path} in {other_split}"
                yield Problem("copy_across_splits", paths[id_], detail)


def _find_near_duplicate_leaks(dataset: Dataset) -> Iterator[Problem]:
    """Yields the training images that are near, but not exact, duplicates of held-out images."""
    training_mask = dataset.splits == TRAIN
    held_out_ids = np.flatnonzero(~training_mask)
    ids = np.flatnonzero(training_mask & ~np.isin(dataset.digests, dataset.digests[held_out_ids]))
    groups = dataset.duplicate_groups.indices
    held_out_ids_by_group = np.full(len(dataset), -1)
    held_out_ids_by_group[groups[held_out_ids]] = held_out_ids
    matches = held_out_ids_by_group[groups[ids]]
    for id_, match_id in zip(ids[matches >= 0], matches[matches >= 0], strict=True):
        detail = f"like {dataset.paths[match_id]} in {dataset.splits[match_id]}"
        yield Problem("near_copy", dataset.paths[id_], detail)


def _find_subject_leaks(dataset: Dataset) -> Iterator[Problem]:
    """Yields the subjects that occur in more than one split."""
    if dataset.subjects is None:
        return
    first_ids: dict[str, dict[str, int]] = defaultdict(dict)
    for id_, subject in enumerate(dataset.subjects):
        first_ids[subject].setdefault(dataset.splits[id_], id_)
    for subject, first_id_by_split in first_ids.items():
        if subject and len(first_id_by_split) > 1:
            path = dataset.paths[max(first_id_by_split.values())]
            detail = f"{subject} is in {' and '.join(first_id_by_split)}"
            yield Problem("subject_across_splits", path, detail)


def summarise_dataset(dataset: Dataset, problems: list[Problem]) -> dict[str, Any]:
    """Returns the result of `prepare`: image, label and problem counts, and the class names."""

    def count_labels(split: str) -> dict[str, Any]:
        labels = dataset.labels[dataset.splits == split]
        counts = np.bincount(labels[labels >= 0], minlength=len(dataset.classes))
        return {
            "labelled": int(counts.sum()),
            "unlabelled": int((labels < 0).sum()),
            "per_class": dict(zip(dataset.classes, counts.tolist(), strict=True)),
        }

    return {
        "images": len(dataset),
        "classes": list(dataset.classes),
        "splits": {split: count_labels(split) for split in sorted(set(dataset.splits))},
        "problems": dict(Counter(problem.kind for problem in problems)),
    }


def log_problems(problems: list[Problem], problems_path: Path) -> None:
    """Logs one warning per kind of problem, with its count and first examples."""
    for kind, description in PROBLEM_DESCRIPTIONS.items():
        if matching := [problem for problem in problems if problem.kind == kind]:
            examples = "".join(
                f"\n  {problem.path} ({problem.detail[:_MAX_DETAIL_LENGTH]})"
                for problem in matching[:_MAX_PROBLEMS_LOGGED]
            )
            logger.warning(f"{description}: {len(matching)}. See {problems_path}.{examples}")


def warn_about_insufficient_labels(dataset: Dataset) -> None:
    """Logs a warning if `dataset` has too few classes to train, or too few test labels."""
    test_count = len(dataset.get_labelled_ids(TEST))
    if len(dataset.classes) < 2:
        logger.warning(
            f"The only classes are {list(dataset.classes)}. Training needs at least two. Prepare a "
            "directory with one subdirectory per class, or use `semisup prepare --labels TABLE`."
        )
    elif not test_count:
        logger.warning("The test split has no labelled images, so `evaluate` cannot score it.")
    elif (margin := compute_wilson_interval(0.5, test_count)[1] - 0.5) > _MAX_ACCURACY_MARGIN:
        logger.warning(
            f"The test split has only {test_count} labelled images, too few to compare similar "
            f"models: the confidence interval of an accuracy is up to ±{margin * 100:.0f} points. "
            "About 400 images reduce it to ±5."
        )
