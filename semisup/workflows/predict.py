"""`predict`: labels image files and arrays with a trained run."""

from pathlib import Path

from semisup.data.faces.face_alignment import build_face_aligner
from semisup.errors import UserError
from semisup.fileio.atomic import PathLike
from semisup.inference.gallery import build_gallery
from semisup.inference.inputs import ImageInputs, list_named_images, load_image_chunks
from semisup.inference.model import Model, load_model
from semisup.inference.prediction import (
    Prediction,
    build_class_predictor,
    build_gallery_predictor,
    predict_chunks,
)


def predict(
    run: PathLike | Model,
    images: ImageInputs,
    top: int = 1,
    *,
    precision: float | None = None,
    gallery: PathLike | None = None,
    far: float | None = None,
    threshold: float | None = None,
    align: bool | None = None,
    landmarks: PathLike | None = None,
) -> list[Prediction]:
    """Predicts a label for every image, with the weights and preprocessing that were evaluated.

    Args:
        run: A run directory, or the result of `load_model`.
        images: Files, directories and pixel tables, or a uint8 array of images of any size.
        top: The number of classes to list for each image.
        precision: The target accuracy of the accepted predictions, in (0, 1). The label of the
            others is "unsure".
        gallery: A directory with a subdirectory or an image per identity. Labels are then these
            identities or "unknown", and confidences are cosines to an identity's centroid.
        far: The fraction of unknown identities that may be matched to the gallery. By default 0.05.
        threshold: The lowest confidence that is accepted, instead of `precision` or `far`.
        align: Whether to detect and align each image's face. By default, as the run's data was.
        landmarks: A table of five landmarks per image to align by, instead of detecting them.

    Returns:
        One `Prediction` per image, in order.
    """
    if top < 1:
        raise UserError(f"`top` must be at least 1; got {top}.")
    target_rate, inapplicable_rate = (precision, far) if gallery is None else (far, precision)
    if inapplicable_rate is not None or None not in (target_rate, threshold):
        raise UserError(
            "Pass either `precision` or `threshold`. With `gallery`, pass either `far` or "
            "`threshold`."
        )
    named_images = list_named_images(images)
    model = run if isinstance(run, Model) else load_model(run)
    aligner = build_face_aligner(align, landmarks, model.aligned, model.decoding)
    if gallery is None:
        predictor = build_class_predictor(model, precision, threshold)
    else:
        enrolled = build_gallery(model, Path(gallery), aligner)
        predictor = build_gallery_predictor(model, enrolled, far, threshold)
    return predict_chunks(predictor, load_image_chunks(named_images, model, aligner), top)
