"""The values that source readers produce."""

from typing import NamedTuple

from semisup.data.images import ImageSource
from semisup.data.names import TRAIN


class Entry(NamedTuple):
    """One image to prepare.

    Attributes:
        path: The image's name in the data set.
        image: A file, encoded bytes or uint8 pixels.
        label: The class name, or `None` for an unlabelled image.
        split: The canonical split name.
        subject: The subject's name, or "" for unknown.
    """

    path: str
    image: ImageSource
    label: str | None = None
    split: str = TRAIN
    subject: str = ""


class Problem(NamedTuple):
    """A non-fatal defect in the source. The field names are the columns of `problems.csv`.

    Attributes:
        kind: A key of `PROBLEM_DESCRIPTIONS`.
        path: The image's name.
        detail: The reason, with the row number if it comes from a table.
    """

    kind: str
    path: str
    detail: str


PROBLEM_DESCRIPTIONS = {
    "unreadable": "Unreadable images, skipped",
    "no_single_face": "Photos without exactly one face, skipped",
    "unmatched_row": "Table rows that do not match exactly one image, skipped",
    "conflicting_rows": "Images with conflicting labels in the table, left unlabelled",
    "placeholder": "Placeholder labels such as N/A, read as blank",
    "conflicting_copies": "Groups of identical images with different labels, unchanged",
    "copy_across_splits": "Held-out images with a duplicate in another split, which training skips",
    "near_copy": "Near-duplicates of held-out images, which training skips",
    "subject_across_splits": "Subjects in more than one split, unchanged",
}
