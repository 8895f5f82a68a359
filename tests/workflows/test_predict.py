import dataclasses
import shutil

import numpy as np
import pytest

import semisup
from semisup.cli import main
from semisup.data.images import decode_image
from semisup.metrics.calibration import Calibration
from tests import generated


@pytest.fixture(scope="module")
def model(trained_run):
    return semisup.load_model(trained_run)


@pytest.mark.parametrize("count", [1, 33, 513])
def test_prediction_is_batch_invariant(model, count):
    images, _ = generated.make_arrays(count, side=20)
    predictions = semisup.predict(model, images)
    assert [prediction.path for prediction in predictions] == list(map(str, range(count)))
    assert predictions[-1].top == semisup.predict(model, images[-1:])[0].top


def test_predict_on_files_matches_the_prepared_data(
    model, trained_run, image_directory, prepared_data
):
    dataset = semisup.open_dataset(prepared_data)
    ids = dataset.get_labelled_ids("test")
    expected = model.predict_probabilities(dataset.read_pixels(ids, model.shape))
    files = [image_directory / dataset.paths[example_id] for example_id in ids]
    predictions = semisup.predict(trained_run, files, top=9)
    probabilities = [[dict(row.top)[name] for name in model.classes] for row in predictions]
    np.testing.assert_array_equal(probabilities, expected)


def test_predict_on_an_array_matches_its_file(model, image_directory):
    file = image_directory / "test/rows/01.png"
    images = np.asarray(decode_image(file))[None]
    assert semisup.predict(model, images, 3)[0].top == semisup.predict(model, file, 3)[0].top


def test_predict_keeps_a_row_for_an_unreadable_file(model, image_directory, tmp_path, caplog):
    (tmp_path / "a.png").touch()
    with pytest.raises(semisup.UserError, match="None of the images"):
        semisup.predict(model, tmp_path)
    shutil.copy(image_directory / "test/rows/01.png", tmp_path / "b.png")
    assert [prediction.label for prediction in semisup.predict(model, tmp_path)] == [None, "rows"]
    assert "Could not read" in caplog.text


def test_precision_requires_validation_labels_and_keeps_the_ranking(model):
    images, _ = generated.make_arrays(9, channels=3)
    with pytest.raises(semisup.UserError, match="validation labels"):
        semisup.predict(model, images, precision=0.9)
    baseline = semisup.predict(model, images)
    threshold = float(np.median([prediction.confidence for prediction in baseline]))
    calibrated = dataclasses.replace(model, calibration=Calibration(30, 1.0, (threshold,) * 101))
    predictions = semisup.predict(calibrated, images, precision=0.9)
    expected_labels = [row.label if row.confidence >= threshold else "unsure" for row in baseline]
    assert [row.label for row in predictions] == expected_labels
    assert [row.top for row in predictions] == [row.top for row in baseline]


def test_gallery_requires_a_cosine_head(model, image_directory):
    with pytest.raises(semisup.UserError, match="cosine head"):
        semisup.predict(model, generated.make_arrays(1)[0], gallery=image_directory / "test")


@pytest.mark.xdist_group("faces")
def test_gallery_identifies_identities_outside_the_training_set(face_workspace, tmp_path, capsys):
    run, gallery = face_workspace / "run", tmp_path / "gallery"
    generated.write_faces(gallery, range(200, 206), range(2))
    (gallery / "P205/P205_0000.png").rename(gallery / "=Ada.png")
    (gallery / "P205/P205_0001.png").unlink()
    images, names = generated.make_faces(range(200, 236), range(5, 8))
    labels = [prediction.label for prediction in semisup.predict(run, images, gallery=gallery)]
    assert np.mean(np.array(labels[:18]) == [*names[:15], *["=Ada"] * 3]) > 0.9
    assert labels[18:].count("unknown") > 0.85 * 90

    command = ["predict", str(run), str(gallery / "=Ada.png"), f"--gallery={gallery}"]
    assert main(command) == main([*command, "--threshold=1.1"]) == 0
    output = capsys.readouterr().out
    assert ",'=Ada,1.0" in output and ",unknown,1.0" in output
    assert main([*command, "--precision=0.9"]) == 2
    assert "With --gallery, pass either --far or --threshold" in capsys.readouterr().err


def test_predict_reads_pixel_table_without_labels(trained_run, tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (3, 8, 8), np.uint8)
    rows = [" ".join(map(str, image.flat)) for image in images]
    table_path = tmp_path / "test.csv"
    table_path.write_text("\n".join(["pixels", rows[0], "1 2 x", *rows[1:]]))
    predictions = semisup.predict(trained_run, table_path)
    assert [p.path for p in predictions] == [f"{table_path}/image{i:07d}" for i in range(4)]
    assert predictions.pop(1).label is None
    assert [p.top for p in predictions] == [p.top for p in semisup.predict(trained_run, images)]
