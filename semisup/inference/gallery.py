"""A gallery of enrolled identities, which need not be among the training classes."""

from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from semisup.data.faces.face_alignment import FaceAligner
from semisup.data.names import encode_labels
from semisup.data.sources.directories import list_images
from semisup.errors import UserError
from semisup.inference.inputs import load_image_chunks
from semisup.inference.model import Model
from semisup.metrics.centroids import compute_centroids


class Gallery(NamedTuple):
    """The names of G identities, and their unit mean embeddings `[G, D]`."""

    names: tuple[str, ...]
    centroids: np.ndarray


def _get_identity_name(relative_path: str) -> str:
    directory_name, separator, _ = relative_path.partition("/")
    return directory_name if separator else PurePosixPath(relative_path).stem


def build_gallery(model: Model, directory: Path, aligner: FaceAligner | None) -> Gallery:
    """Enrols each subdirectory and each top-level image of `directory`, under its name."""
    if not model.has_cosine_head:
        raise UserError(
            "`gallery` requires a cosine head, such as the faces preset's; head.name is "
            f"'{model.network.head_config.name}'."
        )
    files = list_images(directory)
    names, file_identities = encode_labels(map(_get_identity_name, files))
    named_images = [(str(file), file) for file in files.values()]
    embeddings, readable_masks = [], []
    for _, images, readable_mask in load_image_chunks(named_images, model, aligner):
        embeddings.append(model.compute_embeddings(images)[readable_mask])
        readable_masks.append(readable_mask)
    identities = np.array(file_identities)[np.concatenate(readable_masks)]
    image_counts = np.bincount(identities, minlength=len(names))
    if not image_counts.all():
        raise UserError(
            f"Identity '{names[image_counts.argmin()]}' in {directory} has no usable image."
        )
    return Gallery(names, compute_centroids(np.concatenate(embeddings), identities))
