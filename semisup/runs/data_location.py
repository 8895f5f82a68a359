"""Finds a run's prepared directory after the run, or its whole project, was moved or copied."""

import filecmp
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from semisup.data import store


class _Candidate(NamedTuple):
    """A prepared directory at `root / suffix`, where the data was recorded at `old_root / suffix`.

    `root` is an ancestor of the run directory.
    """

    directory: Path
    root: Path
    old_root: Path


def find_data_directories(
    manifest_path: Path,
    recorded_data: Path,
    recorded_run: Path | None,
    has_run_images: Callable[[Path], bool],
) -> list[Path]:
    """Returns the run's data directory: a copy that moved with the run, else `recorded_data`.

    Args:
        manifest_path: The run's manifest, as a resolved path.
        recorded_data: The absolute path of the data when the manifest was written.
        recorded_run: That of the run, or `None` if an earlier version wrote the manifest.
        has_run_images: Whether a prepared directory holds the images that the run trained on.

    Returns:
        One directory, or none if the data is missing. If `recorded_run` is `None` and it cannot
        be determined whether a copy belongs to the run, `recorded_data` and then that copy.
    """
    run_directory = manifest_path.parent
    recorded = [recorded_data] if (recorded_data / store.MANIFEST_FILE).exists() else []
    if recorded and run_directory == recorded_run:
        return recorded
    copies = [
        candidate
        for candidate in _generate_candidates(run_directory, recorded_data)
        if has_run_images(candidate.directory)
    ]
    for copy in copies:
        # The whole project was copied if the run has the same position relative to both roots.
        original = copy.old_root / manifest_path.relative_to(copy.root)
        if original.parent == recorded_run or (
            recorded_run is None
            and original.exists()
            and filecmp.cmp(original, manifest_path, shallow=False)
        ):
            return [copy.directory]
    if not copies:
        return recorded
    nearest = copies[0]
    if not (recorded and has_run_images(recorded_data)):
        return [nearest.directory]
    if (recorded_run or recorded_data).is_relative_to(nearest.root):
        return recorded  # The run did not leave `root`, so it did not move with this copy.
    return [nearest.directory] if recorded_run else [recorded_data, nearest.directory]


def _generate_candidates(run_directory: Path, recorded_data: Path) -> Iterator[_Candidate]:
    """Yields the candidates other than `recorded_data`, nearest to `run_directory` first."""
    for root in run_directory.parents:
        for old_root in reversed(recorded_data.parents):
            directory = root / recorded_data.relative_to(old_root)
            # Unlike `Path.exists` on Python 3.12, it is false for a directory that is not readable.
            is_prepared = os.path.exists(directory / store.MANIFEST_FILE)  # noqa: PTH110
            if is_prepared and directory.resolve() != recorded_data:
                yield _Candidate(directory, root, old_root)
