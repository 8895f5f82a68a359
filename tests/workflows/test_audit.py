"""`audit` and `lookalikes`."""

import csv
import io
import json
import shutil
from collections import Counter

import numpy as np
import pytest

import semisup
from semisup.cli import main
from tests.workflows.label_tables import read_labels, write_table

pytestmark = pytest.mark.xdist_group("faces")


@pytest.fixture
def data(face_workspace, tmp_path):
    return shutil.copytree(face_workspace / "data", tmp_path / "data")


def test_audit_suggestions_correct_every_wrong_label(face_workspace, data, tmp_path, capsys):
    assert main(["audit", str(face_workspace / "run")]) == 0
    header, *rows = csv.reader(io.StringIO(capsys.readouterr().out))
    assert ",".join(header) == "path,label,suggestion,score,correction,split"
    assert Counter(row[5] for row in rows) == {"train": 288, "test": 48}
    assert not any(row[1] == row[2] for row in rows)
    corrected_rows = [
        [*row[:4], row[2] if rank < 72 else "", row[5]] for rank, row in enumerate(rows)
    ]
    table = write_table(tmp_path, "\n".join(";".join(row) for row in (header, *corrected_rows)))
    assert main(["relabel", str(data), str(table)]) == 0
    assert json.loads(capsys.readouterr().out)["changed"] == 72
    assert all(f"/{label}_" in path for path, label in read_labels(data).items())

    assert semisup.relabel(data, table)["changed"] == 0
    assert sorted(file.name for file in data.glob("labels/*.csv")) == ["0001.csv", "0002.csv"]
    with pytest.raises(semisup.UserError, match="its labels differ"):
        semisup.train(None, data, face_workspace / "run")


def test_audit_finds_misfiled_held_out_images_without_using_them(face_workspace, data, tmp_path):
    before = semisup.audit(face_workspace / "run")
    rows = [f"P{identity}_0001.png,P{identity + 1}" for identity in (100, 102, 104)]
    semisup.relabel(data, write_table(tmp_path, "\n".join(["path,label", *rows])))
    after = semisup.audit(face_workspace / "run", data)
    test_issues = [issue for issue in after if issue.split == "test"]
    assert {(issue.label, issue.suggestion) for issue in test_issues[:3]} == {
        ("P101", "P100"),
        ("P103", "P102"),
        ("P105", "P104"),
    }
    assert test_issues[2].score > 0.5
    assert [issue for issue in after if issue.split == "train"] == [
        issue for issue in before if issue.split == "train"
    ]


def test_audit_lists_current_labels_after_an_edit(face_workspace, data, tmp_path):
    table = write_table(tmp_path, "path,label\nP0_0001.png,P0\nP0_0000.png,(none)")
    semisup.relabel(data, table, merge=[("P5", "Ada")], remove="P6")
    labels = {issue.path: issue.label for issue in semisup.audit(face_workspace / "run", data)}
    assert labels == {path: label for path, label in read_labels(data).items() if label}


def test_lookalikes_pairs_each_class_with_its_nearest_centroid(face_workspace):
    model = semisup.load_model(face_workspace / "run")
    directories = [face_workspace / "photos/train" / name for name in model.classes]
    sums = np.stack([semisup.embed(model, path).embeddings.sum(0) for path in directories])
    centroids = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    cosines = centroids @ centroids.T - 2 * np.eye(len(centroids))
    expected = {
        frozenset((name, model.classes[row.argmax()])): row.max()
        for name, row in zip(model.classes, cosines, strict=True)
    }
    pairs = semisup.lookalikes(face_workspace / "run")
    scores = {frozenset((pair.first, pair.second)): pair.score for pair in pairs}
    assert scores == pytest.approx(expected, abs=1e-5)
    assert [pair.score for pair in pairs] == sorted(scores.values(), reverse=True)
