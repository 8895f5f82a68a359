"""`from_arrays`: a data set of in-memory images."""

from collections.abc import Sequence

import numpy as np

from semisup.data.assembly import assemble_dataset, inspect_image
from semisup.data.dataset import Dataset
from semisup.data.images import as_image_array, decode_image
from semisup.data.names import TEST, TRAIN, VALIDATION
from semisup.data.partitioning import DEFAULT_HOLDOUT, check_holdout
from semisup.errors import UserError

Labels = Sequence[object] | np.ndarray
"""One class name or integer per image."""


def from_arrays(
    images: np.ndarray,
    labels: Labels,
    *,
    unlabelled: np.ndarray | None = None,
    validation: tuple[np.ndarray, Labels] | None = None,
    test: tuple[np.ndarray, Labels] | None = None,
    holdout: float = DEFAULT_HOLDOUT,
    holdout_people: bool = False,
) -> Dataset:
    """Returns a data set of in-memory images.

    Args:
        images: uint8 pixels, `[N, H, W]` or `[N, H, W, C]` with C = 1 or 3.
        labels: One class name or integer per image. `None`, NaN, "" and -1 mean unlabelled.
        unlabelled: Additional unlabelled images of the same shape.
        validation: The images and labels to evaluate during training.
        test: The images and labels to evaluate after training.
        holdout: The fraction of the labelled images that becomes the test split, if `test` is
            not given.
        holdout_people: Hold out whole classes, as face verification requires.
    """
    check_holdout(holdout)
    pool = None if unlabelled is None else (unlabelled, [None] * len(unlabelled))
    subsets = [(TRAIN, (images, labels)), (TRAIN, pool), (VALIDATION, validation), (TEST, test)]
    arrays, label_names, splits = [], [], []
    for split, subset in subsets:
        if subset is None:
            continue
        subset_images, subset_labels = as_image_array(subset[0]), np.asarray(subset[1], object)
        if subset_labels.shape != (len(subset_images),):
            raise UserError(
                f"Got {len(subset_images)} {split} images but labels of shape "
                f"{subset_labels.shape}. Pass one label per image."
            )
        arrays.append(subset_images)
        label_names += [_format_label(label) for label in subset_labels.tolist()]
        splits += [split] * len(subset_images)
    shapes = {array.shape[1:] for array in arrays}
    if len(shapes) > 1 or not label_names:
        raise UserError(
            f"Expected at least one image, and one shape for all; got {len(label_names)} images "
            f"with the shapes {sorted(shapes)}."
        )
    pixels = np.concatenate(arrays)
    return assemble_dataset(
        paths=[str(index) for index in range(len(pixels))],
        labels=label_names,
        splits=splits,
        metadata=[inspect_image(decode_image(image)) for image in pixels],
        images=pixels,
        holdout=holdout,
        holdout_people=holdout_people,
    )


def _format_label(label: object) -> str | None:
    is_missing = label is None or label != label or label == -1  # Only NaN differs from itself.
    return None if is_missing else str(label)
