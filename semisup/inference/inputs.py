"""Lists and loads the images for a model: files, directories, pixel tables or an array."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import numpy as np

from semisup.data.faces.face_alignment import FaceAligner
from semisup.data.image_files import is_image_file
from semisup.data.images import (
    ImageSource,
    UnreadableImageError,
    as_image_array,
    load_image,
    parallel_map,
)
from semisup.data.sources.directories import list_images
from semisup.data.sources.entry import Problem
from semisup.data.sources.pixel_table import is_pixel_table, read_unlabelled_pixel_table
from semisup.errors import UserError
from semisup.fileio.atomic import PathLike
from semisup.inference.model import Model

logger = logging.getLogger(__name__)

ImageInputs = PathLike | Iterable[PathLike] | np.ndarray
NamedImage = tuple[str, ImageSource]
IMAGES_PER_CHUNK = 512
NO_READABLE_IMAGES_MESSAGE = "None of the images could be read."


class ImageChunk(NamedTuple):
    """N loaded images.

    Attributes:
        names: Each image's path, or its index in an array.
        images: uint8 `[N, H, W, channels]`. An unreadable image is all zeros.
        readable_mask: Booleans `[N]`.
    """

    names: tuple[str, ...]
    images: np.ndarray
    readable_mask: np.ndarray


def list_named_images(images: ImageInputs) -> list[NamedImage]:
    """Returns each image with its name: its path, `TABLE/imageN`, or its index in the array."""
    if isinstance(images, np.ndarray):
        return [(str(index), image) for index, image in enumerate(as_image_array(images))]
    named_images: list[NamedImage] = []
    for path in map(Path, [images] if isinstance(images, str | os.PathLike) else images):
        if not path.exists():
            raise UserError(f"File or directory {path} does not exist.")
        named_images += [(str(path / name), source) for name, source in _list_sources(path).items()]
    return named_images


def _list_sources(path: Path) -> Mapping[str, ImageSource]:
    """Returns the images of a directory, a pixel table or one file, by name relative to `path`."""
    if path.is_dir():
        return list_images(path)
    if is_image_file(path) or not is_pixel_table(path):
        return {"": path}
    problems: list[Problem] = []
    sources = {entry.path: entry.image for entry in read_unlabelled_pixel_table(path, problems)}
    for problem in problems:
        logger.warning(f"{path}, {problem.detail}.")
        sources.setdefault(problem.path, b"")  # An invalid row keeps its index in the output.
    if not sources:
        raise UserError(f"The pixel table {path} has no rows.")
    return dict(sorted(sources.items()))


def load_image_chunks(
    named_images: Iterable[NamedImage],
    model: Model,
    aligner: FaceAligner | None = None,
    strict: bool = False,
) -> Iterator[ImageChunk]:
    """Yields the images in order, aligned by `aligner`, and decoded and resized for `model`.

    Args:
        strict: Raise `UserError` for an unreadable image, instead of logging a warning.
    """

    def load_named_image(named_image: NamedImage) -> tuple[str, np.ndarray, bool]:
        name, source = named_image
        try:
            source = aligner(source) if aligner else source
            return name, load_image(source, model.shape, model.decoding), True
        except UnreadableImageError as error:
            message = f"Could not read {name}: {error}."
            if strict:
                raise UserError(message) from error
            logger.warning(message)
            return name, np.zeros(model.shape, np.uint8), False

    for rows in batched(parallel_map(load_named_image, named_images), IMAGES_PER_CHUNK):
        names, images, readable_flags = zip(*rows, strict=True)
        yield ImageChunk(names, np.stack(images), np.array(readable_flags))
