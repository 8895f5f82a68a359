"""The tutorials' commands as they are written, on generated images and with a smaller network."""

import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime

import semisup
from semisup.cli import main
from tests import generated
from tests.examples import manual


def run_tutorial(page, overrides, column, get_label, capsys):
    """Runs the commands of `page`, and fills in their output tables as a user would.

    Args:
        column: In an output table where this column is blank, each row gets `get_label(path)`.
    """
    for arguments, output_file in manual.read_commands(page, overrides):
        status = main(arguments)
        stdout, stderr = capsys.readouterr()
        assert status == 0, (arguments, stderr)
        if not output_file:
            continue
        rows = list(csv.DictReader(io.StringIO(stdout)))
        if all(row.get(column) == "" for row in rows):
            rows = [row | {column: get_label(row["path"])} for row in rows]
        with Path(output_file).open("w") as stream:
            writer = csv.DictWriter(stream, rows[0])
            writer.writeheader()
            writer.writerows(rows)


def read_rows(file):
    return list(csv.DictReader(Path(file).read_text().splitlines()))


def test_label_tutorial_deploys_an_accurate_classifier(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    true_labels = {f"{index}.png": generated.CLASSES[index % 3] for index in range(150)}
    for index, name in enumerate(true_labels):
        generated.write_image(tmp_path / "photos" / name, index, index)
    table = [("path", "label"), *true_labels.items()][:31]
    Path("labels.csv").write_text("\n".join(map(",".join, table)))
    overrides = generated.LEARNING_OVERRIDES | {"labels_per_class": None}
    run_tutorial("tutorial-labels.md", overrides, "label", true_labels.__getitem__, capsys)

    result = semisup.train(None, None, "run2")
    assert (result["training_labels"], result["validation_labels"]) == (24 + 80, 20)
    assert semisup.load_model("run2").calibration.temperature != 1
    accepted = [row for row in read_rows("predictions.csv") if row["label"] != "unsure"]
    assert len(accepted) > 100
    assert all(row["label"] == true_labels[Path(row["path"]).name] for row in accepted)
    shutil.copy(accepted[0]["path"], "photo.png")
    exec(manual.read_python_example("deploying.md"), namespace := {})
    assert namespace["answer"] == accepted[0]["label"]


def test_face_tutorial_corrects_labels_grows_and_deploys(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def get_noisy_label(identity, photo_index):
        """Splits identity 0 over two classes, and mislabels one photo of every identity."""
        if identity == 0 and photo_index >= 6:
            return 99
        return (identity + 1) % 24 if photo_index == 1 else identity

    def get_true_label(path):
        return Path(path).name.partition("_")[0]

    generated.write_faces(tmp_path / "people", range(24), range(12), get_noisy_label)
    generated.write_faces(tmp_path / "may", (*range(8), *range(50, 54)), range(20, 25))
    generated.write_faces(tmp_path / "staff", range(60, 64), range(2))
    generated.write_faces(tmp_path / "visitors", range(60, 68), (5,))
    overrides = generated.FACE_OVERRIDES | {"options.agents": 2}
    run_tutorial("tutorial-faces.md", overrides, "correction", get_true_label, capsys)

    assert semisup.lookalikes("run1")[0][:2] == ("P0", "P99")
    audit_rows = [row for row in read_rows("audit.csv") if row["label"] != "P99"]
    is_wrong = [row["label"] != row["correction"] for row in audit_rows]
    assert np.mean(is_wrong[: sum(is_wrong)]) > 0.7
    assert {row["status"] for row in read_rows("may.csv")} >= {"known", "new"}
    expected_names = ["P60", "P61", "P62", "P63"] + ["unknown"] * 4
    assert [row["label"] for row in read_rows("names.csv")] == expected_names

    images, _ = generated.make_faces((*range(4), *range(60, 64)), (5,))
    session = onnxruntime.InferenceSession("faces.onnx")
    labels, embeddings = session.run(["labels", "embeddings"], {"images": images[..., None]})
    metadata = json.loads(session.get_modelmeta().custom_metadata_map["semisup"])
    assert metadata["model"] == semisup.load_model("run3").id
    np.testing.assert_allclose(embeddings, semisup.embed("run3", images).embeddings, atol=1e-4)
    expected_labels = [prediction.label for prediction in semisup.predict("run3", images)]
    assert [metadata["classes"][label] for label in labels] == expected_labels
