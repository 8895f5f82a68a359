"""`Stage`: the labels and images that one stage of a run trains on."""

import dataclasses
import functools
import logging
from typing import NamedTuple

import numpy as np

from semisup.data import partitioning
from semisup.data.dataset import Dataset
from semisup.data.names import TRAIN, VALIDATION
from semisup.errors import UserError

logger = logging.getLogger(__name__)

_MIN_CLASS_COUNT = 2
_MAX_CLASSES_LOGGED = 5


class PseudoLabelRecords(NamedTuple):
    """The images that pseudo-labelling rounds have scored, whether accepted or rejected.

    Attributes:
        ids: The example ids, `[M]`.
        rounds: The round that scored the image, `[M]`.
        scores: The score from that round, `[M]`.
    """

    ids: np.ndarray = np.zeros(0, np.int64)
    rounds: np.ndarray = np.zeros(0, np.int64)
    scores: np.ndarray = np.zeros(0)


@dataclasses.dataclass(frozen=True)
class Stage:
    """The training inputs of one stage.

    Training reads labels only from here, so labels that the config hides cannot leak into it.

    Attributes:
        index: The 0-based index of the stage in its run.
        classes: The class names, one per row of the head.
        labelled_ids: The ids that have a training label, `[L]`.
        labels: Their labels, as indices into `classes`, `[L]`.
        pool_ids: The ids that unlabelled batches are sampled from.
        validation_ids: The ids that are evaluated during training.
        pseudo_label_records: The images that earlier rounds scored.
        discovered_class_count: How many classes, at the end of `classes`, rounds have created.
        is_warm_start: Whether the run's initial weights were trained on most of these labels.
    """

    index: int
    classes: tuple[str, ...]
    labelled_ids: np.ndarray
    labels: np.ndarray
    pool_ids: np.ndarray
    validation_ids: np.ndarray
    pseudo_label_records: PseudoLabelRecords = dataclasses.field(default_factory=PseudoLabelRecords)
    discovered_class_count: int = 0
    is_warm_start: bool = False

    @property
    def label_counts(self) -> np.ndarray:
        """The training label count of every class, `[C]`."""
        return np.bincount(self.labels, minlength=len(self.classes))

    @functools.cached_property
    def indices_by_class(self) -> list[np.ndarray]:
        """One array of indices into `labelled_ids` per non-empty class."""
        counts = self.label_counts
        return np.split(np.argsort(self.labels, kind="stable"), counts[counts > 0].cumsum()[:-1])


def build_initial_stage(
    dataset: Dataset,
    *,
    split_seed: int = 0,
    labels_per_class: int | None = None,
    labelled_fraction: float | None = None,
    known_fraction: float = 1.0,
    label_noise: float = 0.0,
    validation_fraction: float = 0.0,
    keep_held_out_copies: bool = False,
    pool_includes_labelled: bool = True,
    include_empty_classes: bool = True,
    inherited_digests: np.ndarray | tuple[()] = (),
) -> Stage:
    """Returns stage 0 of a run.

    In order, it holds out validation images, excludes duplicates of held-out images, subsamples
    the labels and injects label noise. The arguments not listed here are config keys.

    Args:
        include_empty_classes: Keep classes with no training label in `Stage.classes`.
        inherited_digests: The digests of the images that the initial weights were trained on.
            They are never used for validation.
    """
    validation_rng, label_rng, noise_rng, class_rng = np.random.default_rng(split_seed).spawn(4)
    inherited_mask = np.isin(dataset.digests, inherited_digests)

    training_mask = dataset.splits == TRAIN
    held_out_ids = _hold_out_validation(
        dataset, validation_fraction, inherited_mask, validation_rng
    )
    training_mask[held_out_ids] = False
    validation_ids = np.union1d(
        dataset.get_labelled_ids(VALIDATION), held_out_ids[dataset.labels[held_out_ids] >= 0]
    )
    if not keep_held_out_copies:
        training_mask[_find_held_out_duplicates(dataset, training_mask)] = False

    ids = np.flatnonzero(training_mask & (dataset.labels >= 0))
    available_counts = np.bincount(dataset.labels[ids], minlength=len(dataset.classes))
    quota = _compute_label_quota(
        available_counts, labels_per_class, labelled_fraction, known_fraction, class_rng
    )
    ids = ids[partitioning.sample_per_class(dataset.labels[ids], quota, label_rng)]
    training_mask[ids] = pool_includes_labelled

    class_indices = (
        np.arange(len(dataset.classes)) if include_empty_classes else np.unique(dataset.labels[ids])
    )
    classes = tuple(dataset.classes[index] for index in class_indices)
    clean_labels = np.searchsorted(class_indices, dataset.labels[ids]).astype(np.int32)
    _warn_about_small_classes(classes, clean_labels, min_count=labels_per_class or 2)
    return Stage(
        index=0,
        classes=classes,
        labelled_ids=ids,
        labels=partitioning.inject_label_noise(clean_labels, len(classes), label_noise, noise_rng),
        pool_ids=np.flatnonzero(training_mask),
        validation_ids=validation_ids[~inherited_mask[validation_ids]],
        is_warm_start=bool(inherited_mask[ids].mean() > 0.5),
    )


def _hold_out_validation(
    dataset: Dataset, fraction: float, inherited_mask: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Returns the training ids to hold out, and warns if `inherited_mask` leaves none."""
    ids = partitioning.select_validation_ids(dataset, fraction, inherited_mask, rng)
    if (
        not len(ids)
        and inherited_mask.any()
        and partitioning.compute_validation_quota(dataset, fraction).any()
    ):
        logger.warning(
            "No validation images were held out: the initial weights were trained on all of "
            "these labels."
        )
    return ids


def _find_held_out_duplicates(dataset: Dataset, training_mask: np.ndarray) -> np.ndarray:
    """Returns the ids in `training_mask` that duplicate an image outside it."""
    ids = np.flatnonzero(training_mask)
    duplicate_ids = ids[dataset.find_duplicates(ids, np.flatnonzero(~training_mask))]
    if len(duplicate_ids):
        logger.info(
            f"Excluding {len(duplicate_ids)} training images that duplicate held-out images."
        )
    return duplicate_ids


def _compute_label_quota(
    available_counts: np.ndarray,
    labels_per_class: int | None,
    labelled_fraction: float | None,
    known_fraction: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Returns how many labels `[C]` the stage may use, given `available_counts` `[C]`."""
    non_empty_classes = np.flatnonzero(available_counts)
    if len(non_empty_classes) < _MIN_CLASS_COUNT:
        raise UserError(
            "Training needs labelled images of at least two classes; the training split has "
            f"{len(non_empty_classes)}, not counting duplicates of held-out images. Use one "
            "directory per class, or `semisup prepare --labels TABLE`."
        )
    if labels_per_class is not None:
        quota = np.full(len(available_counts), labels_per_class)
    elif labelled_fraction is not None:
        quota = np.maximum(1, np.round(available_counts * labelled_fraction))
    else:
        quota = available_counts.copy()
    known_class_count = max(round(known_fraction * len(non_empty_classes)), _MIN_CLASS_COUNT)
    quota[rng.permutation(non_empty_classes)[known_class_count:]] = 0
    return quota


def _warn_about_small_classes(classes: tuple[str, ...], labels: np.ndarray, min_count: int) -> None:
    counts = np.bincount(labels, minlength=len(classes))
    descriptions = [f"{classes[i]} ({counts[i]})" for i in np.flatnonzero(counts < min_count)]
    if descriptions:
        omitted_count = len(descriptions) - _MAX_CLASSES_LOGGED
        suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
        logger.warning(
            f"Some classes have fewer than {min_count} training labels: "
            f"{', '.join(descriptions[:_MAX_CLASSES_LOGGED])}{suffix}."
        )
