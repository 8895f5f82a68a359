import json
import shutil

import pytest

import semisup


def test_evaluate_matches_the_stored_result_and_counts_every_image(trained_run):
    metrics = semisup.evaluate(trained_run)
    stored_result = json.loads((trained_run / "result.json").read_text())
    assert metrics["count"] == 35
    assert stored_result["test"].items() <= metrics.items()


def test_evaluate_rejects_an_unknown_split(trained_run):
    with pytest.raises(semisup.UserError, match="Unknown labelled split 'tset'"):
        semisup.evaluate(trained_run, split="tset")


def test_evaluate_matches_classes_by_name(trained_run, image_directory, tmp_path):
    shutil.copytree(image_directory / "test/rows", tmp_path / "source/test/ROWS")
    semisup.prepare(tmp_path / "source", tmp_path / "rows")
    metrics = semisup.evaluate(trained_run, tmp_path / "rows")
    assert metrics["per_class"]["rows"] == semisup.evaluate(trained_run)["per_class"]["rows"]
    assert metrics["balanced_accuracy"] == metrics["accuracy"] > 0.9

    shutil.copytree(image_directory / "test/checks", tmp_path / "source/test/dots")
    semisup.prepare(tmp_path / "source", tmp_path / "dots")
    with pytest.raises(semisup.UserError, match=r"the run lacks: \['dots'\]"):
        semisup.evaluate(trained_run, tmp_path / "dots")
