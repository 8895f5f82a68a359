"""Embedding image files and arrays."""

from collections.abc import Iterable, Sequence
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from semisup.data.images import ImageSource
from semisup.errors import UserError
from semisup.inference.inputs import NO_READABLE_IMAGES_MESSAGE, ImageChunk, load_image_chunks
from semisup.inference.model import Model


class Embeddings(NamedTuple):
    """The embeddings of N images. The field names are the array names in the .npz file.

    Attributes:
        paths: Each image's path, or its index in the input array, `[N]`.
        embeddings: Unit vectors `[N, D]`, so the dot product of two rows is their cosine.
    """

    paths: np.ndarray
    embeddings: np.ndarray


def embed_chunks(model: Model, chunks: Iterable[ImageChunk]) -> Embeddings:
    """Returns the embeddings of the readable images; raises `UserError` if there is none."""
    paths: list[str] = []
    embeddings = []
    for names, images, readable_mask in chunks:
        paths += compress(names, readable_mask)
        embeddings.append(model.compute_embeddings(images)[readable_mask])
    if not paths:
        raise UserError(NO_READABLE_IMAGES_MESSAGE)
    return Embeddings(np.array(paths), np.concatenate(embeddings))


def embed_sources(model: Model, sources: Sequence[ImageSource]) -> np.ndarray:
    """Returns the unit embeddings `[N, D]`; raises `UserError` if any source is unreadable."""
    named_images = (
        (str(source) if isinstance(source, Path) else f"image {index}", source)
        for index, source in enumerate(sources)
    )
    chunks = load_image_chunks(named_images, model, strict=True)
    return np.concatenate([model.compute_embeddings(chunk.images) for chunk in chunks])
