"""Builds a `Dataset` from per-image metadata and label strings."""

import dataclasses
import hashlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from semisup.data import partitioning
from semisup.data.dataset import Dataset, ImageStore
from semisup.data.duplicates import make_thumbnail, stack_thumbnails
from semisup.data.images import DEFAULT_DECODING, Decoding
from semisup.data.names import TEST, TRAIN, encode_labels
from semisup.errors import UserError


class ImageMetadata(NamedTuple):
    """The properties of one image that a data set records.

    Attributes:
        digest: A 64-bit hash of the shape and the pixels.
        side: The geometric mean of the width and the height, in pixels.
        channels: 1 or 3.
        thumbnail: The result of `make_thumbnail`.
    """

    digest: int
    side: float
    channels: int
    thumbnail: bytes


def inspect_image(image: Image.Image) -> ImageMetadata:
    """Returns the metadata of a decoded image. RGB with equal channels counts as greyscale."""
    pixels = np.asarray(image)
    if pixels.ndim == 3 and all(np.array_equal(pixels[..., 0], pixels[..., i]) for i in (1, 2)):
        pixels = pixels[..., 0]
    digest = hashlib.sha256(str(pixels.shape).encode() + pixels.tobytes()).digest()[:8]
    return ImageMetadata(
        digest=int.from_bytes(digest),
        side=(image.width * image.height) ** 0.5,
        channels=1 if pixels.ndim == 2 else 3,
        thumbnail=make_thumbnail(image),
    )


def assemble_dataset(
    *,
    paths: Sequence[str],
    labels: Iterable[str | None],
    splits: Sequence[str],
    metadata: Sequence[ImageMetadata],
    images: ImageStore,
    holdout: float,
    holdout_people: bool = False,
    subjects: Sequence[str] = (),
    decoding: Decoding = DEFAULT_DECODING,
) -> Dataset:
    """Returns the data set with these columns, which have one item per image.

    The classes are derived from `labels`.

    Args:
        holdout: The fraction of the labelled training images that becomes the test split, if that
            split has no labelled image.
        holdout_people: Hold out whole classes. An existing test split must consist of such classes.
    """
    classes, class_indices = encode_labels(labels)
    digests, sides, channel_counts, thumbnails = zip(*metadata, strict=True)
    dataset = Dataset(
        classes=classes,
        paths=paths,
        splits=np.array(splits, object),
        labels=np.array(class_indices, np.int32),
        digests=np.array(digests, np.uint64),
        side=round(float(np.median(sides))),
        channels=max(channel_counts),
        images=images,
        decoding=decoding,
        subjects=np.array(subjects, object) if any(subjects) else None,
        thumbnails=stack_thumbnails(thumbnails),
    )
    dataset = dataclasses.replace(dataset, stored_duplicates=dataset.duplicate_groups)
    if not len(dataset.get_labelled_ids(TEST)):
        dataset.splits[partitioning.select_test_ids(dataset, holdout, holdout_people)] = TEST
    elif holdout_people:
        _check_test_classes_are_held_out(dataset)
    return dataset


def _check_test_classes_are_held_out(dataset: Dataset) -> None:
    shared_labels = np.intersect1d(
        *(dataset.labels[dataset.get_labelled_ids(split)] for split in (TRAIN, TEST))
    )
    if len(shared_labels):
        raise UserError(
            f"`holdout_people` cannot apply: the source has its own test split, and "
            f"{len(shared_labels)} of its identities, such as {dataset.classes[shared_labels[0]]}, "
            "are also in the training split. Omit it, or use a source without a test split."
        )
