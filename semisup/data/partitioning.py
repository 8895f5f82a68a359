"""Selects examples: test and validation holdouts, per-class samples, and injected label noise."""

import numpy as np

from semisup.data.dataset import Dataset
from semisup.data.names import TRAIN
from semisup.errors import UserError

DEFAULT_HOLDOUT = 0.2
# More test images than this barely narrow a score's confidence interval.
_MAX_HOLDOUT_SIZE = 10_000


def check_holdout(holdout: float) -> None:
    """Raises `UserError` unless `holdout` is a fraction in [0, 1)."""
    if not 0 <= holdout < 1:
        raise UserError(f"`holdout` must be in [0, 1); got {holdout}. Use a fraction, such as 0.2.")


def compute_ranks_in_class(labels: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Returns the 0-based rank `[N]` of every example within its class, by ascending `keys`."""
    order = np.lexsort((keys, labels))
    ranks = np.empty(len(labels), np.int64)
    ranks[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return ranks


def sample_per_class(labels: np.ndarray, quota: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Returns a mask `[N]` of `quota[k]` random examples of every class k.

    With the same `rng` state, a smaller quota selects a subset of a larger one.
    """
    return compute_ranks_in_class(labels, rng.random(len(labels))) < quota[labels]


def inject_label_noise(
    labels: np.ndarray, class_count: int, fraction: float, rng: np.random.Generator
) -> np.ndarray:
    """Returns `labels` with exactly `fraction` changed to another class, chosen uniformly."""
    indices = rng.permutation(len(labels))[: round(fraction * len(labels))]
    offsets = rng.integers(1, class_count, len(indices))
    noisy_labels = labels.copy()
    noisy_labels[indices] = (labels[indices] + offsets) % class_count
    return noisy_labels


def _sum_keys(indices: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Returns the sum modulo 2^64 of the uint64 `keys` at each value of `indices`."""
    sums = np.zeros(indices.max(initial=-1) + 1, np.uint64)
    np.add.at(sums, indices, keys)
    return sums


def _compute_group_keys(dataset: Dataset) -> np.ndarray:
    """Returns uint64 `[N]`: the sum of the distinct digests in each image's duplicate group."""
    groups = dataset.duplicate_groups.indices
    digests, ids = np.unique(dataset.digests, return_index=True)
    return _sum_keys(groups[ids], digests)[groups]


def _get_group_representatives(labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Returns the index of one example per group, in ascending order: one with its lowest label."""
    order = np.lexsort((labels, groups))
    return np.sort(order[np.unique(groups[order], return_index=True)[1]])


def _keep_training_classes(labels: np.ndarray, groups: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Returns `mask` without the groups that would leave a class no training example.

    That can happen only to a class whose duplicates also have other labels.
    """
    return mask & ~np.isin(groups, groups[~np.isin(labels, labels[~mask])])


def select_stratified_holdout(labels: np.ndarray, keys: np.ndarray, fraction: float) -> np.ndarray:
    """Returns a mask `[N]` of `fraction` of the groups of every class.

    Every class keeps at least one group for training.

    Args:
        keys: uint64 `[N]`, equal within a group. They determine the selection, so that it depends
            on neither file names nor order.
    """
    if not len(labels):
        return np.zeros(0, bool)
    indices = _get_group_representatives(labels, keys)
    group_labels, group_keys = labels[indices], keys[indices]
    image_counts = np.bincount(labels)
    group_counts = np.bincount(group_labels, minlength=len(image_counts))
    fraction = min(fraction, _MAX_HOLDOUT_SIZE / len(indices))
    # A class with many images in few groups is still scored.
    quota = np.maximum(np.round(group_counts * fraction), image_counts * fraction >= 1)
    quota = np.minimum(quota, group_counts - 1)
    is_selected = compute_ranks_in_class(group_labels, group_keys) < quota[group_labels]
    return _keep_training_classes(labels, keys, np.isin(keys, group_keys[is_selected]))


def select_class_holdout(
    labels: np.ndarray,
    keys: np.ndarray,
    fraction: float,
    excluded_classes: np.ndarray | tuple[()] = (),
) -> np.ndarray:
    """Returns a mask `[N]` of whole classes that cover `fraction` of the examples.

    At least two classes remain for training.

    Args:
        labels: The class, or any other group id, of every example, `[N]`.
        keys: uint64 `[N]`. Classes are taken in ascending order of the sum of their keys.
        excluded_classes: Classes that are never selected.
    """
    classes, class_indices, counts = np.unique(labels, return_inverse=True, return_counts=True)
    class_keys = _sum_keys(class_indices, keys)
    is_excluded = np.isin(classes, excluded_classes)
    candidates = np.lexsort((class_keys, is_excluded))[: -max(2, int(is_excluded.sum()))]
    preceding_counts = counts[candidates].cumsum() - counts[candidates]
    target_count = min(fraction * len(labels), _MAX_HOLDOUT_SIZE)
    return np.isin(class_indices, candidates[preceding_counts < target_count])


def _get_subject_and_duplicate_groups(dataset: Dataset) -> np.ndarray:
    """Returns group ids `[N]`: the subject or, for an image without one, its duplicates' subject.

    Duplicates do not merge two subjects, since one blank frame could merge them all.
    """
    assert dataset.subjects is not None
    subject_groups, duplicate_groups = (
        dataset.get_subject_groups(),
        dataset.duplicate_groups.indices,
    )
    lowest_groups = np.full(len(dataset), subject_groups.max())
    np.minimum.at(lowest_groups, duplicate_groups, subject_groups)
    return np.where(dataset.subjects == "", lowest_groups[duplicate_groups], subject_groups)


def _select_holdout_ids(
    dataset: Dataset,
    stratified_ids: np.ndarray,
    keys: np.ndarray,
    fraction: float,
    excluded_mask: np.ndarray | None = None,
) -> np.ndarray:
    """Returns the training ids to hold out, so that no subject is on both sides of the split.

    Args:
        stratified_ids: The result if `dataset` has no subjects.
        keys: One uint64 per labelled training image. They determine which subjects are selected.
        fraction: The fraction of the training labels that the selected subjects cover. Their
            unlabelled images are held out as well.
        excluded_mask: `[N]`, the images whose subjects are never selected.
    """
    if dataset.subjects is None:
        return stratified_ids
    groups = _get_subject_and_duplicate_groups(dataset)
    labelled_groups = groups[dataset.get_labelled_ids(TRAIN)]
    excluded_groups = () if excluded_mask is None else groups[excluded_mask]
    is_selected = select_class_holdout(labelled_groups, keys, fraction, excluded_groups)
    return np.flatnonzero(np.isin(groups, labelled_groups[is_selected]) & (dataset.splits == TRAIN))


def select_test_ids(dataset: Dataset, fraction: float, whole_classes: bool) -> np.ndarray:
    """Returns the training ids that become the test split, selected by pixel content."""
    ids = dataset.get_labelled_ids(TRAIN)
    labels, digests = dataset.labels[ids], dataset.digests[ids]
    if whole_classes:
        return ids[select_class_holdout(labels, digests, fraction)]
    group_keys = _compute_group_keys(dataset)[ids]
    stratified_ids = ids[select_stratified_holdout(labels, group_keys, fraction)]
    return _select_holdout_ids(dataset, stratified_ids, digests, fraction)


def select_validation_ids(
    dataset: Dataset, fraction: float, excluded_mask: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Returns the training ids that a run holds out for validation, selected at random.

    Args:
        excluded_mask: `[N]`, the images that are never selected, nor are their subjects and
            duplicates.
    """
    ids = dataset.get_labelled_ids(TRAIN)
    labels, groups = dataset.labels[ids], dataset.duplicate_groups.indices[ids]
    indices = _get_group_representatives(labels, groups)
    indices = indices[~dataset.find_duplicates(ids[indices], np.flatnonzero(excluded_mask))]
    quota = compute_validation_quota(dataset, fraction)
    selected_groups = groups[indices[sample_per_class(labels[indices], quota, rng)]]
    stratified_ids = ids[_keep_training_classes(labels, groups, np.isin(groups, selected_groups))]
    keys = rng.integers(2**63, size=len(ids), dtype=np.uint64)
    return _select_holdout_ids(dataset, stratified_ids, keys, fraction, excluded_mask)


def compute_validation_quota(dataset: Dataset, fraction: float) -> np.ndarray:
    """Returns `fraction` of the number of duplicate groups in every class, rounded down, `[C]`."""
    ids = dataset.get_labelled_ids(TRAIN)
    labels, groups = dataset.labels[ids], dataset.duplicate_groups.indices[ids]
    group_labels = labels[_get_group_representatives(labels, groups)]
    return np.floor(np.bincount(group_labels, minlength=len(dataset.classes)) * fraction)
