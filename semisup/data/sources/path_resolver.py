"""Resolves the image names in a user's table to the paths of a data set."""

import functools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from semisup.data.names import strip_leading_zeros

# Label Studio's URLs for uploads and for local storage, and then any other URL.
_UPLOAD_PATTERN = re.compile(r".*/(?:data|media)/upload/(?:\d+/)?([0-9a-f]{8}-(.+))")
_URL_PATTERN = re.compile(r"(?:.*/data/local-files/\?d=|[a-z][a-z0-9]+://)([^?&#]+).*")


def normalise_path(text: str) -> str:
    """Returns the path `text` in Unicode NFC, with forward slashes."""
    return str(PurePosixPath(unicodedata.normalize("NFC", text).replace("\\", "/")))


class ImagePathResolver:
    """Matches a table cell to image paths: by path, then by file name, with or without a suffix."""

    def __init__(self, directory: Path, paths: Iterable[str]) -> None:
        """Indexes `paths`, which are relative to `directory`."""
        self._roots = {
            f"/{normalise_path(path.name)}/" for path in (directory, directory.resolve())
        }
        self._exact_index: dict[str, list[str]] = defaultdict(list)
        for path in paths:
            self._exact_index[normalise_path(path)].append(path)

    @functools.cached_property
    def _casefolded_indexes(self) -> list[dict[str, list[str]]]:
        """One index per case-insensitive form of a path, in descending priority."""
        indexes: dict[int, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for normalised, paths in self._exact_index.items():
            for priority, key in enumerate(_get_casefolded_keys(normalised)):
                indexes[priority][key] += paths
        return list(indexes.values())

    def resolve(self, cell: str) -> list[str]:
        """Returns the paths that match `cell` best: none, one, or several if it is ambiguous."""
        if matches := self._resolve_path(cell):
            return matches
        if upload := _UPLOAD_PATTERN.fullmatch(unquote(cell)):
            stored_name, original_name = upload.groups()
            return (
                self._resolve_path(stored_name)
                or self._resolve_path(original_name)
                or self._upload_index.get(original_name, [])
            )
        url = _URL_PATTERN.fullmatch(cell)
        return self._resolve_path(unquote(url[1])) if url else []

    @functools.cached_property
    def _upload_index(self) -> dict[str, list[str]]:
        """The paths by uploaded file name: "IMG 1 (2).jpg" is stored as "IMG_1_2.jpg"."""
        index: dict[str, list[str]] = defaultdict(list)
        for normalised, paths in self._exact_index.items():
            index[re.sub(r"[^-\w.]", "", PurePosixPath(normalised).name.replace(" ", "_"))] += paths
        return index

    def _resolve_path(self, cell: str) -> list[str]:
        path = normalise_path(cell)
        # A path may start at any ancestor of the directory, even on another machine.
        rooted_path = f"/{path}"
        relative_paths = [
            rooted_path.rpartition(root)[2] for root in self._roots if root in rooted_path
        ]
        for candidate in (path, *relative_paths):
            if matches := self._exact_index.get(candidate):
                return matches
            for index in self._casefolded_indexes:
                if matches := index.get(candidate.casefold()):
                    return matches
        return []


def _get_casefolded_keys(normalised_path: str) -> tuple[str, ...]:
    path = PurePosixPath(normalised_path.casefold())
    without_suffix = str(path.with_suffix(""))
    return str(path), path.name, without_suffix, path.stem, strip_leading_zeros(path.stem)
