"""Face alignment, landmark tables and face detection."""

import sys
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import semisup
from semisup.data.faces import detection
from semisup.data.faces.face_alignment import LANDMARK_TEMPLATE, align_face, build_face_aligner
from semisup.data.faces.landmark_table import LandmarkTable
from semisup.data.images import FaceDetectionError
from tests import generated

HEADER = "path,x1,y1,x2,y2,x3,y3,x4,y4,x5,y5"
LANDMARKS = "10,10,30,10,20,20,12.5,30,28,30"


@settings(max_examples=20)
@given(st.floats(-3, 3), st.floats(0.8, 5))
def test_align_face_maps_landmarks_to_template(angle, scale):
    points = (LANDMARK_TEMPLATE - 56) @ (1, 1j) * scale * np.exp(1j * angle) + (310 + 290j)
    grid = np.arange(640) + 1j * np.arange(600)[:, None]
    blobs = sum(np.exp(-((np.abs(grid - point) / (2.5 * scale)) ** 2)) for point in points)
    photo = Image.fromarray(np.uint8(255 * blobs))
    crop = align_face(photo, np.column_stack([points.real, points.imag]))[..., 0]
    rows, columns = np.mgrid[:112, :112]
    for x, y in LANDMARK_TEMPLATE:
        weights = crop * (np.hypot(columns - x, rows - y) < 8)
        centroid = [np.average(axis, weights=weights) for axis in (columns, rows)]
        np.testing.assert_allclose(centroid, (x, y), atol=0.2)


def test_align_face_rejects_swapped_left_and_right():
    with pytest.raises(FaceDetectionError, match="from the image's left"):
        align_face(Image.new("L", (112, 112)), LANDMARK_TEMPLATE[[1, 0, 2, 4, 3]])


@given(st.lists(st.integers(0, 40_000), min_size=10, max_size=10), st.sampled_from(",;\t"))
def test_landmark_table_round_trips(tmp_path_factory, tenths, delimiter):
    coordinates, table_path = np.array(tenths) / 10, tmp_path_factory.getbasetemp() / "points.csv"
    coordinates[0] = coordinates[2] + 40
    cells = [str(value).replace(".", "," if delimiter == ";" else ".") for value in coordinates]
    rows = HEADER.upper().split(","), ["a\\é.png", *cells]
    table_path.write_text("\r\n".join(map(delimiter.join, rows)), "utf-8-sig")
    landmarks = LandmarkTable(table_path).get_landmarks(table_path.parent / "a/é.png")
    np.testing.assert_array_equal(landmarks.ravel(), coordinates)


@pytest.mark.parametrize(
    ("path", "message"),
    [("bob/1.png", "could be"), ("two.png", "lists 2 faces"), ("x.png", "no landmarks")],
)
def test_landmark_table_rejects_ambiguous_and_missing_rows(tmp_path, path, message):
    rows = [HEADER, f"1.png,{LANDMARKS}", f"two.png,{LANDMARKS}", f"two.png,1{LANDMARKS}"]
    (tmp_path / "points.csv").write_text("\n".join(rows))
    table = LandmarkTable(tmp_path / "points.csv")
    table.get_landmarks(tmp_path / "ann/1.png")
    with pytest.raises(semisup.UserError, match=message):
        table.get_landmarks(tmp_path / path)


def test_landmark_table_rejects_non_numeric_cell(tmp_path):
    (tmp_path / "points.csv").write_text(f"{HEADER}\n1.png,{LANDMARKS[:-2]}many")
    with pytest.raises(semisup.UserError, match="row 2"):
        LandmarkTable(tmp_path / "points.csv")


def test_prepare_predict_and_embed_use_identical_crops(tmp_path, monkeypatch):
    photos, table_path = tmp_path / "photos", tmp_path / "points.csv"
    paths = [f"{label}/{index}.png" for label in "ab" for index in range(3)]
    for seed, path in enumerate(paths):
        generated.write_image(photos / path, seed, seed // 3, side=40)
    table_path.write_text("\n".join([HEADER, *(f"{path},{LANDMARKS}" for path in paths[1:])]))
    summary = semisup.prepare(photos, tmp_path / "data", landmarks=table_path, holdout=0)
    assert (summary["images"], summary["problems"]) == (5, {"no_single_face": 1})
    config = generated.make_learning_config("supervised", **{"steps": 8, "augment.on": "device"})
    semisup.train(config, tmp_path / "data", tmp_path / "run")

    model = semisup.load_model(tmp_path / "run")
    crops = semisup.open_dataset(tmp_path / "data").read_pixels(np.arange(5), model.shape)
    result = semisup.embed(model, photos, landmarks=table_path)
    np.testing.assert_array_equal(result.embeddings, model.compute_embeddings(crops))

    expected = [prediction.top for prediction in semisup.predict(model, crops, align=False)]
    landmarks = np.array(LANDMARKS.split(","), float).reshape(5, 2)
    with mock.patch.object(detection, "load_face_detector", lambda: lambda image: landmarks):
        assert [prediction.top for prediction in semisup.predict(model, photos)[1:]] == expected

    detection.load_face_detector.cache_clear()
    monkeypatch.setitem(sys.modules, "mtcnn", None)
    with pytest.raises(semisup.UserError, match="extra"):
        semisup.predict(model, crops)


def make_marker_detector(upright_confidence, turned_confidence):
    """Returns a detector of pixels 1 to 5, which is less confident unless 1 is left of 2."""

    def detect_faces(pixels):
        points = [np.argwhere(pixels == value)[0, ::-1] for value in range(1, 6)]
        confidence = upright_confidence if points[0][0] < points[1][0] else turned_confidence
        keypoints = dict(zip(detection._KEYPOINT_NAMES, points, strict=True))
        return [{"confidence": confidence, "keypoints": keypoints}]

    return detect_faces


@pytest.mark.parametrize("turn_count", range(4))
def test_turned_face_is_found_or_reported(turn_count):
    upright = np.zeros((30, 20), np.uint8)
    upright[[5, 5, 10, 15, 15], [4, 12, 8, 5, 11]] = range(1, 6)
    photo = np.rot90(upright, turn_count)
    x, y = detection.find_landmarks(make_marker_detector(0.993, 0.98), photo).T
    assert photo[y, x].tolist() == [1, 2, 3, 4, 5]
    if turn_count:
        with pytest.raises(FaceDetectionError, match="no upright face"):
            detection.find_landmarks(make_marker_detector(0.96, 0.95), photo)


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_detector_rejects_image_without_face():
    pattern = generated.make_image(0, np.random.default_rng(0), 64, 3)
    with pytest.raises(FaceDetectionError, match="no face"):
        build_face_aligner(True, None)(pattern)


def test_detector_aligns_one_real_face_and_rejects_two(real_data_directory):
    face = Image.open(next(real_data_directory.glob("lfw/images/Aaron_Eckhart/*")))
    photo = Image.new("RGB", (900, 500))
    photo.paste(face.resize((260, 260)).rotate(15, Image.Resampling.BILINEAR), (80, 150))
    aligner = build_face_aligner(True, None)
    photo_crop, face_crop = (aligner(np.asarray(image)).ravel() for image in (photo, face))
    assert np.corrcoef(photo_crop, face_crop)[0, 1] > 0.8
    turned_crop = aligner(np.asarray(photo.transpose(Image.Transpose.ROTATE_270))).ravel()
    assert np.corrcoef(photo_crop, turned_crop)[0, 1] > 0.95
    photo.paste(face.resize((200, 200)), (600, 100))
    with pytest.raises(FaceDetectionError, match="2 faces"):
        aligner(np.asarray(photo))
