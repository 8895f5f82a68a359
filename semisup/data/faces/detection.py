"""Detects the single face in a photo with MTCNN (Zhang et al., 2016), from the `detect` extra."""

import functools
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from semisup.data.images import FaceDetectionError
from semisup.data.tf_imports import import_tensorflow
from semisup.errors import UserError

# Photos are reduced to this side. MTCNN ignores faces under 20 pixels, which is 1/32 of it.
_MAX_SIDE = 640
_MIN_CONFIDENCE = 0.9
# MTCNN often detects a sideways or inverted face as upright, at a lower confidence than a face that
# is upright. Below this confidence, the photo's other orientations are compared.
_UPRIGHT_CONFIDENCE = 0.995
_MIN_TURNED_CONFIDENCE = 0.99
_KEYPOINT_NAMES = ("left_eye", "right_eye", "nose", "mouth_left", "mouth_right")


@functools.cache
def load_face_detector() -> Callable[[Image.Image], np.ndarray]:
    """Returns a thread-safe function from a photo to its face's landmarks `[5, 2]`.

    That function raises `FaceDetectionError` unless the photo has exactly one face. The face may be
    sideways or upside down.
    """
    import_tensorflow()  # Hides the GPUs before mtcnn imports TensorFlow.
    try:
        from mtcnn import MTCNN
    except ImportError as error:
        raise UserError(
            "Face detection requires the extra semisup[detect]. Install it, pass `landmarks`, or "
            "pass `align=False` for images that are already cropped."
        ) from error
    # lz4 reports an error from its finaliser for each weight file that MTCNN has read and closed.
    previous_hook, sys.unraisablehook = sys.unraisablehook, lambda _: None
    try:
        network, lock = MTCNN(), threading.Lock()
    finally:
        sys.unraisablehook = previous_hook

    def detect_landmarks(image: Image.Image) -> np.ndarray:
        resized = image.convert("RGB")
        if max(image.size) > _MAX_SIDE:
            resized = ImageOps.contain(resized, (_MAX_SIDE, _MAX_SIDE))
        with lock:
            points = find_landmarks(network.detect_faces, np.asarray(resized))
        return (points + 0.5) * image.width / resized.width - 0.5

    return detect_landmarks


def find_landmarks(
    detect_faces: Callable[[np.ndarray], list[dict[str, Any]]], pixels: np.ndarray
) -> np.ndarray:
    """Returns the landmarks `[5, 2]` from the orientation with the most confident detection.

    They are in the coordinates of `pixels`, so aligning by them turns the face upright.
    """
    best_confidence, turn_count, faces = 0.0, 0, []
    for candidate_count in range(4):
        detections = detect_faces(np.ascontiguousarray(np.rot90(pixels, candidate_count)))
        confidence = max((face["confidence"] for face in detections), default=0.0)
        if confidence > best_confidence:
            best_confidence, turn_count = confidence, candidate_count
            faces = [face for face in detections if face["confidence"] >= _MIN_CONFIDENCE]
        if confidence >= _UPRIGHT_CONFIDENCE:
            break
    if len(faces) != 1:
        reason = f"{len(faces)} faces were detected" if faces else "no face was detected"
        raise FaceDetectionError(reason)
    if turn_count and best_confidence < _MIN_TURNED_CONFIDENCE:
        raise FaceDetectionError("no upright face was detected; if the photo is rotated, turn it")
    x, y = np.array([faces[0]["keypoints"][name] for name in _KEYPOINT_NAMES]).T
    for count in reversed(range(turn_count)):
        x, y = np.rot90(pixels, count).shape[1] - 1 - y, x
    return np.stack([x, y], 1)
