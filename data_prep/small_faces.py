"""The small face benchmark, a subset of LFW (Huang et al., 2007).

The identities of `pairsDevTest.txt` are the test split, with up to 10 images per identity. Other
identities with at least 10 images are the training split, with up to 50 per identity. Those with
2 to 9 images are the validation split.
"""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

from data_prep.command import run_recipe
from semisup.data.names import TEST, TRAIN, VALIDATION
from semisup.data.preparation import prepare_entries
from semisup.data.sources.directories import list_images
from semisup.data.sources.entry import Entry
from semisup.evaluation.protocols.pair_lists import read_lfw_pairs


def _get_identity(path: str) -> str:
    return path.partition("/")[0]


def _read_entries(image_directory: Path, pairs_path: Path) -> Iterator[Entry]:
    pairs = read_lfw_pairs(pairs_path)
    test_identities = {_get_identity(str(path)) for pair in pairs for path in pair[:2]}
    for identity, group in groupby(list_images(image_directory), _get_identity):
        paths = list(group)
        if identity in test_identities:
            split, paths = TEST, paths[:10]
        elif len(paths) >= 10:
            split, paths = TRAIN, paths[:50]
        elif len(paths) >= 2:
            split = VALIDATION
        else:
            continue
        yield from (Entry(path, image_directory / path, identity, split) for path in paths)


def prepare_small_faces(images: Path, pairs: Path, out: Path) -> dict[str, Any]:
    """Prepares the small face benchmark."""
    return prepare_entries(_read_entries(images, pairs), out, "small_faces")


if __name__ == "__main__":
    run_recipe(
        prepare_small_faces,
        {"images": "aligned LFW, with one directory per identity", "pairs": "pairsDevTest.txt"},
    )
