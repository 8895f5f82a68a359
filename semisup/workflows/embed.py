"""`embed`: computes the embeddings of image files and arrays with a trained run."""

from semisup.data.faces.face_alignment import build_face_aligner
from semisup.fileio.atomic import PathLike
from semisup.inference.embedding import Embeddings, embed_chunks
from semisup.inference.inputs import ImageInputs, list_named_images, load_image_chunks
from semisup.inference.model import Model, load_model


def embed(
    run: PathLike | Model,
    images: ImageInputs,
    *,
    align: bool | None = None,
    landmarks: PathLike | None = None,
) -> Embeddings:
    """Embeds images. Embeddings from different runs are not comparable.

    Args:
        run: A run directory, or the result of `load_model`.
        images: Files, directories and pixel tables, or a uint8 array of images of any size.
        align: Whether to detect and align each image's face. By default, as the run's data was.
        landmarks: A table of five landmarks per image to align by, instead of detecting them.

    Returns:
        The `paths` and unit `embeddings`, in order. An unreadable file gets a warning and no row.
    """
    named_images = list_named_images(images)
    model = run if isinstance(run, Model) else load_model(run)
    aligner = build_face_aligner(align, landmarks, model.aligned, model.decoding)
    return embed_chunks(model, load_image_chunks(named_images, model, aligner))
