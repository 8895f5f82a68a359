"""`Dataset`: images addressed by id, with a table of their labels and splits."""

import dataclasses
import functools
import hashlib
import itertools
import json
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from PIL import Image

from semisup.data import migrations
from semisup.data.duplicate_groups import DuplicateGroups, group_duplicates
from semisup.data.duplicates import THUMBNAIL_SIDE
from semisup.data.images import (
    DEFAULT_DECODING,
    PER_IMAGE_DECODING,
    Decoding,
    ImageShape,
    decode_image,
    load_image,
    parallel_map,
)
from semisup.data.names import TRAIN, map_class_indices
from semisup.errors import make_unknown_name_error

ImageReader = Callable[[np.ndarray], np.ndarray]
"""Maps example ids `[B]` to uint8 pixels `[B, H, W, C]`."""

ImageStore = np.ndarray | Callable[[int], bytes | np.ndarray]
"""All pixels as one uint8 array `[N, H, W, C]`, or a function from an id to the stored image."""


@dataclasses.dataclass(frozen=True)
class Dataset:
    """A table of N examples. An example's id is its index in every column.

    Attributes:
        classes: The class names.
        paths: The image names in the source, `[N]`.
        splits: The split names, `[N]`.
        labels: Indices into `classes`, or -1 for an unlabelled image, `[N]`.
        digests: uint64 hashes of the decoded pixels, `[N]`.
        side: The median image side, in pixels.
        channels: 1 if all images are greyscale, otherwise 3.
        images: The pixels, or a function that reads one image.
        source: The argument with which `open_dataset` reopens it. `None` for in-memory data.
        name: The name shown in reports.
        corrected: The ids whose labels `relabel` set.
        renamed: Maps the `get_class_key` of a merged class to its new name, and that of a removed
            class to "".
        subjects: The subject names `[N]`, with "" for unknown. `None` if no image has one.
        thumbnails: The stored thumbnails, or `None`. Search with `complete_thumbnails`.
        aligned: Whether `prepare` aligned and cropped the faces.
        decoding: How the stored images become 8-bit pixels.
        stored_duplicates: The groups that `prepare` found, or `None`. Read `duplicate_groups`.
    """

    classes: tuple[str, ...]
    paths: Sequence[str]
    splits: np.ndarray
    labels: np.ndarray
    digests: np.ndarray
    side: int
    channels: int
    images: ImageStore
    source: str | None = None
    name: str = "arrays"
    corrected: frozenset[int] = frozenset()
    renamed: Mapping[str, str] = dataclasses.field(default_factory=dict)
    subjects: np.ndarray | None = None
    thumbnails: np.ndarray | None = None
    aligned: bool = False
    decoding: Decoding = DEFAULT_DECODING
    stored_duplicates: DuplicateGroups | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def get_labelled_ids(self, split: str) -> np.ndarray:
        """Returns the ids of the labelled images in `split`, in ascending order."""
        return np.flatnonzero((self.splits == split) & (self.labels >= 0))

    def require_labelled_ids(self, split: str) -> np.ndarray:
        """Returns `get_labelled_ids(split)`; raises `UserError` if it is empty."""
        ids = self.get_labelled_ids(split)
        if not len(ids):
            labelled_splits = set(self.splits[self.labels >= 0])
            raise make_unknown_name_error("labelled split", split, labelled_splits)
        return ids

    def get_subject_groups(self) -> np.ndarray:
        """Returns group ids `[N]`: one per subject, and one per image that has no subject."""
        if self.subjects is None:
            return np.arange(len(self))
        subject_indices = np.unique(self.subjects, return_inverse=True)[1]
        return np.where(self.subjects == "", len(self) + np.arange(len(self)), subject_indices)

    @functools.cached_property
    def complete_thumbnails(self) -> np.ndarray:
        """uint8 `[N, 16, 16]`, including the thumbnails that an older version did not store."""
        if self.stored_duplicates is not None and self.thumbnails is not None:
            return self.thumbnails
        return migrations.restore_thumbnails(self.thumbnails, len(self), self.decode_for_comparison)

    @functools.cached_property
    def duplicate_groups(self) -> DuplicateGroups:
        """The groups of exact and near duplicates. Unless they are stored, this searches."""
        return self.stored_duplicates or group_duplicates(
            self.digests,
            self.complete_thumbnails,
            self.side,
            self.labels,
            self.splits != TRAIN,
            self.decode_for_comparison,
        )

    def find_duplicates(self, ids: np.ndarray, reference_ids: np.ndarray) -> np.ndarray:
        """Returns a mask over `ids` of those in the duplicate group of any of `reference_ids`."""
        groups = self.duplicate_groups.indices
        return np.isin(groups[ids], groups[reference_ids])

    def read_image(self, example_id: int) -> bytes | np.ndarray:
        """Returns one image as it is stored: encoded bytes or uint8 pixels."""
        if isinstance(self.images, np.ndarray):
            return self.images[example_id]
        return self.images(example_id)

    def decode_for_comparison(self, example_id: int, target_side: int | None = None) -> Image.Image:
        """Decodes as for digests and thumbnails, which must not depend on the other images."""
        return decode_image(self.read_image(example_id), target_side, PER_IMAGE_DECODING)

    def read_pixels(self, ids: np.ndarray, shape: ImageShape) -> np.ndarray:
        """Returns the images `ids`, decoded and resized, as uint8 `[len(ids), *shape]`."""
        if isinstance(self.images, np.ndarray) and self.images.shape[1:] == shape:
            return self.images[ids]
        images = parallel_map(
            lambda id_: load_image(self.read_image(id_), shape, self.decoding), ids.tolist()
        )
        return np.fromiter(images, np.dtype((np.uint8, tuple(shape))), len(ids))

    def make_image_reader(self, shape: ImageShape) -> ImageReader:
        """Returns `read_pixels` with `shape` bound."""
        return lambda ids: self.read_pixels(ids, shape)

    def compute_fingerprint(self) -> dict[str, str]:
        """Returns hashes of the images, splits, classes and labels, which training depends on."""
        contents = {
            "images": self.digests.astype("<u8").tobytes(),
            "splits": "\n".join(self.splits).encode(),
            "classes": json.dumps(self.classes).encode(),
            "labels": self.labels.astype("<i4").tobytes(),
        }
        return {name: hashlib.sha256(data).hexdigest()[:16] for name, data in contents.items()}


def concatenate_datasets(first: Dataset, second: Dataset) -> Dataset:
    """Returns `first` followed by the examples of `second`. Classes are matched by name."""
    is_new_class = map_class_indices(second.classes, first.classes)[:-1] < 0
    classes = (*first.classes, *itertools.compress(second.classes, is_new_class))
    second_labels = map_class_indices(second.classes, classes)[second.labels]

    def read_image(example_id: int) -> bytes | np.ndarray:
        if example_id < len(first):
            return first.read_image(example_id)
        return second.read_image(example_id - len(first))

    def concatenate_optional_column(name: str, blank: np.ndarray) -> np.ndarray | None:
        if getattr(first, name) is None and getattr(second, name) is None:
            return None
        columns = [
            blank.repeat(len(dataset), 0) if (column := getattr(dataset, name)) is None else column
            for dataset in (first, second)
        ]
        return np.concatenate(columns)

    blank_thumbnail = np.zeros((1, THUMBNAIL_SIDE, THUMBNAIL_SIDE), np.uint8)
    return dataclasses.replace(
        first,
        subjects=concatenate_optional_column("subjects", np.array([""], object)),
        thumbnails=concatenate_optional_column("thumbnails", blank_thumbnail),
        stored_duplicates=None,  # A group can span both data sets.
        classes=classes,
        paths=[*first.paths, *second.paths],
        splits=np.concatenate([first.splits, second.splits]),
        labels=np.concatenate([first.labels, second_labels]),
        digests=np.concatenate([first.digests, second.digests]),
        images=read_image,
        corrected=first.corrected | {len(first) + id_ for id_ in second.corrected},
    )
