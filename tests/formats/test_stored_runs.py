"""Every version must open the directories that earlier ones wrote. Never regenerate the fixtures.

Each has `data`, prepared from generated images, and the outputs expected from its runs:

- format1: `run`, stopped at step 4 of 8.
- format2: the complete run `first`, and `run`, created from it by `label` and stopped at step 4.
- format3: `run`, stopped at step 4 of 8, on 10-bit images with duplicates and one label edit.
- release_0_4_0: the complete NRoLL run `first`, with `learnt.npz` and a fitted calibration, and
  `open` and `closed`: two `label` calls on the images in `new`, interrupted before training.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import semisup
from semisup.runs import lineage
from semisup.runs.directory import Run
from tests import generated


@pytest.fixture
def enter_fixture(tmp_path, monkeypatch):
    """Returns a function that makes a copy of a fixture the working directory."""
    return lambda name: monkeypatch.chdir(
        shutil.copytree(Path(__file__).with_name(name), tmp_path / name)
    )


def read_json(name):
    return json.loads(Path(name).read_text("utf-8"))


def predict_test_split(run):
    dataset, model = semisup.open_dataset("data"), semisup.load_model(run)
    images = dataset.read_pixels(dataset.get_labelled_ids("test"), model.shape)
    return model.predict_probabilities(images)


def test_format_1_predicts_resumes_and_relabels(enter_fixture):
    enter_fixture("format1")
    dataset, model = semisup.open_dataset("data"), semisup.load_model("run")
    assert (len(dataset), dataset.classes, model.step) == (18, generated.CLASSES, 4)
    expected = read_json("probabilities.json")
    np.testing.assert_allclose(predict_test_split("run"), expected, atol=1e-4)

    assert semisup.train(None, None, "run")["training_labels"] == 6
    assert [row["step"] for row in generated.read_metric_rows(Path("run"))] == list(range(1, 9))

    semisup.relabel("data", merge=[("rows", "lines")])
    relabelled = semisup.open_dataset("data")
    assert relabelled.classes == ("checks", "columns", "lines")
    assert relabelled.paths == dataset.paths


def test_format_2_predicts_and_resumes(enter_fixture):
    enter_fixture("format2")
    dataset, expected = semisup.open_dataset("data"), read_json("expected.json")
    assert (len(dataset), dataset.corrected, dataset.renamed) == (48, {0}, {"p2": "Ada"})
    assert len(set(dataset.subjects)) == 12 and dataset.thumbnails.any()
    for name in ("first", "run"):
        np.testing.assert_allclose(predict_test_split(name), expected[name], atol=1e-4)
    calibration = semisup.load_model("first").calibration
    assert calibration.get_cosine_threshold(0.01) == pytest.approx(expected["cosine"])

    (stage,) = semisup.train(None, None, "run")["stages"]
    assert (stage["step"], stage["labels"]) == (8, expected["labels"])
    assert sum(issue.path.startswith("new/") for issue in semisup.audit("run")) == 4


def test_format_3_predicts_resumes_and_undoes_edit(enter_fixture):
    enter_fixture("format3")
    dataset, expected = semisup.open_dataset("data"), read_json("expected.json")
    assert dataset.decoding == semisup.load_model("run").decoding == ((0, 1023), True)
    assert (len(dataset), len(set(dataset.duplicate_groups.indices))) == (21, 18)
    np.testing.assert_allclose(predict_test_split("run"), expected["probabilities"], atol=1e-4)

    result = semisup.train(None, None, "run")
    assert (result["step"], result["test"]["count"]) == (8, 7)

    assert dataset.classes == ("checks", "columns", "lines")
    semisup.relabel("data", undo=True)
    assert semisup.open_dataset("data").classes == generated.CLASSES


def test_release_0_4_0_loads_weights_and_calibration(enter_fixture):
    enter_fixture("release_0_4_0")
    expected, model = read_json("expected.json")["first"], semisup.load_model("first")
    assert (model.id, model.step) == (expected["model_id"], 16)
    assert model.calibration.temperature == expected["temperature"] != 1
    assert model.calibration.get_cosine_threshold(0.01) == pytest.approx(expected["cosine"])
    probabilities = predict_test_split("first")[:4]
    np.testing.assert_allclose(probabilities, expected["probabilities"], atol=1e-4)

    stored = read_json("first/calibration.json")
    Run.open("first").write_calibration(model.calibration)
    assert read_json("first/calibration.json") == stored


def test_release_0_4_0_reads_lineage(enter_fixture):
    enter_fixture("release_0_4_0")
    dataset, first = semisup.open_dataset("data"), Run.open("first")
    from_scratch = [lineage.is_from_scratch(Run.open(name)) for name in ("first", "open", "closed")]
    assert from_scratch == [True, False, True]
    expected = np.sort(dataset.digests[first.read_stage(0).labelled_ids])
    assert len(expected) == 18
    np.testing.assert_array_equal(lineage.get_inherited_digests(first, dataset), expected)


def test_release_0_4_0_stages_round_trip(enter_fixture):
    enter_fixture("release_0_4_0")
    run = Run.open("closed")
    paths = [Path("closed/stages/000.csv"), Path("closed/stages/000.json")]
    expected = [path.read_bytes() for path in paths]
    run.write_stage(run.read_stage(0), run.resolve_dataset(semisup.open_dataset("data")))
    assert [path.read_bytes() for path in paths] == expected


@pytest.mark.parametrize("workdir", ["open", "closed"])
def test_release_0_4_0_resumes_interrupted_label(workdir, enter_fixture):
    enter_fixture("release_0_4_0")
    expected, record = read_json("expected.json")[workdir], read_json(f"{workdir}/label.json")
    assert Run.open(workdir).read_result() is None

    result = semisup.label("first", "new", workdir, **expected["arguments"])
    assert read_json(f"{workdir}/label.json") == record
    assert [list(image) for image in result.images] == expected["images"]
    assert result.before == pytest.approx(expected["before"], abs=1e-3)
    assert result.after == pytest.approx(expected["after"], abs=1e-3)
    probabilities = predict_test_split(workdir)[:4]
    np.testing.assert_allclose(probabilities, expected["probabilities"], atol=1e-3)
