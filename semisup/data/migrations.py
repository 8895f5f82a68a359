"""Reads older formats of prepared data as the current format. Files are never rewritten.

Format 2 added the `subject` column, `thumbnails.npy`, and the manifest keys `renamed` and
`aligned`. Format 3 added the key `decoding`, and `duplicates.npz`, without which
`Dataset.duplicate_groups` searches on first use. The functions here test for the missing item and
not for the version, because `relabel` gives an older directory a current manifest, but no new file.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from semisup.data.duplicate_groups import DuplicateGroups
from semisup.data.duplicates import THUMBNAIL_SIDE, make_thumbnail, stack_thumbnails
from semisup.data.images import parallel_map

FORMAT_VERSION = 3
LEGACY_DECODING = {"sample_range": (0, 65535), "icc": False}
"""Up to 0.4.0, 16-bit samples kept their high byte and ICC profiles were ignored."""
_FORMAT_1_COLUMN_COUNT = 6


def migrate_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    """Returns `manifest` with defaults for the keys that older versions did not write."""
    return {"renamed": {}, "aligned": False, "decoding": LEGACY_DECODING} | manifest


def migrate_label_columns(columns: list[Sequence[str]]) -> list[Sequence[str]]:
    """Returns the columns of a label table, with a blank `subject` column added for format 1."""
    if len(columns) == _FORMAT_1_COLUMN_COUNT:
        return [*columns, [""] * len(columns[0])]
    return columns


def load_thumbnails(path: Path) -> np.ndarray | None:
    """Returns the memory-mapped thumbnails, or `None` for data prepared in format 1."""
    return np.load(path, mmap_mode="r") if path.exists() else None


def load_duplicate_groups(path: Path) -> DuplicateGroups | None:
    """Returns the stored groups, or `None` for data prepared before they were stored."""
    if not path.exists():
        return None
    with np.load(path) as arrays:
        return DuplicateGroups(**arrays)


def restore_thumbnails(
    stored: np.ndarray | None, image_count: int, decode_image: Callable[[int], Image.Image]
) -> np.ndarray:
    """Returns `stored` with missing thumbnails recomputed from the images.

    Format 1 has none. Version 0.4.0 stored zeros for images under 32 pixels, and for all images of
    a data set with many near-duplicates.
    """
    shape = image_count, THUMBNAIL_SIDE, THUMBNAIL_SIDE
    thumbnails = np.zeros(shape, np.uint8) if stored is None else np.array(stored)
    ids = np.flatnonzero(~thumbnails.any((1, 2))).tolist()
    thumbnails[ids] = stack_thumbnails(
        parallel_map(lambda id_: make_thumbnail(decode_image(id_)), ids)
    )
    return thumbnails
