"""Rotates, scales and crops a photo so that its five face landmarks match a template."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from semisup.data.faces import detection
from semisup.data.faces.landmark_table import LandmarkTable
from semisup.data.images import (
    PER_IMAGE_DECODING,
    Decoding,
    FaceDetectionError,
    ImageSource,
    decode_image,
)
from semisup.errors import UserError
from semisup.fileio.atomic import PathLike

CROP_SIDE = 112
LANDMARK_TEMPLATE = np.array(
    [
        (38.2946, 51.6963),
        (73.5318, 51.5014),
        (56.0252, 71.7366),
        (41.5493, 92.3655),
        (70.7299, 92.2041),
    ]
)
"""ArcFace's (x, y) coordinates of the eyes, the nose and the mouth corners, from left to right."""
# A face in profile correlates about 0.75 with the template, and swapped sides about 0.2.
_MIN_TEMPLATE_CORRELATION = 0.6

FaceAligner = Callable[[ImageSource], np.ndarray]
"""Maps a photo to its face crop, uint8 `[112, 112, C]`, or raises `UnreadableImageError`."""


def align_face(image: Image.Image, landmarks: np.ndarray) -> np.ndarray:
    """Returns the uint8 crop `[112, 112, C]` under the least-squares similarity transform.

    Pixels outside the photo are black.

    Args:
        landmarks: (x, y) pixel coordinates `[5, 2]`, in the order of `LANDMARK_TEMPLATE`.
    """
    # With points as complex numbers, rotation and scaling are one multiplication. Pillow's pixel
    # centres are at half-integer coordinates.
    source, target = (points @ (1, 1j) + 0.5 + 0.5j for points in (landmarks, LANDMARK_TEMPLATE))
    centred_source = source - source.mean()
    covariance = np.vdot(centred_source, target - target.mean())
    if abs(covariance) <= _MIN_TEMPLATE_CORRELATION * len(source) * source.std() * target.std():
        raise FaceDetectionError(
            "its landmarks are not the eyes, nose and mouth corners, ordered from the image's left"
        )
    factor = np.vdot(centred_source, centred_source) / covariance
    shift = source.mean() - factor * target.mean()
    reduction = max(round(abs(factor)), 1)  # Sampling a large face directly would alias.
    factor, shift = factor / reduction, shift / reduction
    matrix = factor.real, -factor.imag, shift.real, factor.imag, factor.real, shift.imag
    crop = image.reduce(reduction).transform(
        (CROP_SIDE, CROP_SIDE), Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR
    )
    return np.atleast_3d(np.asarray(crop))


def build_face_aligner(
    align: bool | None,
    landmarks: PathLike | None,
    default_align: bool = False,
    decoding: Decoding = PER_IMAGE_DECODING,
) -> FaceAligner | None:
    """Returns the aligner that the options select, or `None` for no alignment.

    Args:
        align: Whether to align faces.
        landmarks: A landmark table, which replaces detection and implies `align`.
        default_align: The value of `align` if it is `None`.
        decoding: How the photos are decoded. The default is that of aligned data.
    """
    if landmarks is not None:
        if align is False:
            raise UserError("`landmarks` aligns the images, so it conflicts with `align=False`.")
        table = LandmarkTable(Path(landmarks))
        return lambda source: align_face(
            decode_image(source, decoding=decoding), table.get_landmarks(source)
        )
    if not (default_align if align is None else align):
        return None
    detect_landmarks = detection.load_face_detector()

    def detect_and_align(source: ImageSource) -> np.ndarray:
        image = decode_image(source, decoding=decoding)
        return align_face(image, detect_landmarks(image))

    return detect_and_align
