"""Matching the image names in a benchmark's lists to files."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from semisup.data.sources.directories import list_images
from semisup.data.sources.path_resolver import ImagePathResolver
from semisup.errors import UserError


def locate_images(
    names: Sequence[str], image_directory: Path | None, list_path: Path
) -> list[Path]:
    """Returns the file in `image_directory` for each of `names`, which `list_path` lists."""
    if image_directory is None:
        raise UserError(f"{list_path} contains no images. Pass their directory as `images`.")
    files = list_images(image_directory)
    resolver, files_by_name = ImagePathResolver(image_directory, files), {}
    for name in dict.fromkeys(names):
        # Aligned versions of a benchmark often have another suffix, or no subdirectories.
        variants = name, re.sub(r"\.\w{3,4}$", "", name), name.rpartition("/")[2]
        matches = next(filter(None, map(resolver.resolve, variants)), [])
        if not matches:
            raise UserError(
                f"{list_path} lists the image {name}, which is not in {image_directory}."
            )
        if len(matches) > 1:
            raise UserError(
                f"{list_path} lists the image {name}, which could be {matches[0]} or {matches[1]}."
            )
        files_by_name[name] = files[matches[0]]
    return [files_by_name[name] for name in names]


def infer_identity_names(files: Iterable[Path]) -> set[str]:
    """Returns each file's directory name, and its stem without the index in `Ada_Byron_0001`."""
    return {name for file in files for name in (file.parent.name, re.sub(r"_\d+$", "", file.stem))}
