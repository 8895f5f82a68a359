import json
import subprocess
import sys

import jax
import numpy as np
import pytest

import semisup
from semisup.cli import main
from semisup.exporting.formats import SERIALISERS, serialise_to_onnx

STANDALONE_SCRIPT = """
import json, sys
sys.modules["semisup"] = sys.modules["jax"] = None
import numpy as np, onnxruntime
from PIL import Image
session = onnxruntime.InferenceSession(sys.argv[1])
metadata = json.loads(session.get_modelmeta().custom_metadata_map["semisup"])
size = metadata["image_shape"][:2]
images = np.stack([Image.open(path).resize(size, Image.BILINEAR) for path in sys.argv[2:]])
rows = []
for batch in np.split(images, [1]):
    labels, probabilities = session.run(["labels", "probabilities"], {"images": batch})
    rows += [(metadata["classes"][k], float(p[k])) for k, p in zip(labels, probabilities)]
print(json.dumps(rows))
"""


def test_onnx_file_matches_predict_without_semisup(trained_run, image_directory, tmp_path, capsys):
    assert main(["export", str(trained_run), str(tmp_path / "model.onnx")]) == 0
    assert json.loads(capsys.readouterr().out)["largest_error"] < 1e-5
    paths = sorted((image_directory / "test").glob("*/*"))[::4][:8]
    command = [sys.executable, "-c", STANDALONE_SCRIPT, tmp_path / "model.onnx", *paths]
    rows = json.loads(subprocess.check_output(command, timeout=120))
    labels, confidences = zip(*rows, strict=True)
    expected = semisup.predict(trained_run, paths)
    assert list(labels) == [prediction.label for prediction in expected]
    assert len(set(labels)) == 3
    expected_confidences = [prediction.confidence for prediction in expected]
    np.testing.assert_allclose(confidences, expected_confidences, atol=1e-5)


def test_export_writes_jax_file(trained_run, tmp_path):
    metadata = semisup.export(trained_run, tmp_path / "model.jax")
    function = jax.export.deserialize(bytearray((tmp_path / "model.jax").read_bytes()))
    outputs = function.call(np.zeros((7, *metadata["image_shape"]), np.uint8))
    assert json.loads(bytes(np.asarray(outputs["semisup"])))["model"] == metadata["model"]
    assert outputs["labels"].min() >= 0


def test_export_rejects_unsupported_precision(trained_run, tmp_path):
    with pytest.raises(semisup.UserError, match="precision"):
        semisup.export(trained_run, tmp_path / "model.jax", precision=0.9999)


def test_export_writes_no_file_if_verification_fails(trained_run, tmp_path, monkeypatch):
    def serialise_incorrectly(function, input_spec, metadata_json):
        def negate_embeddings(images):
            outputs = function(images)
            return outputs | {"embeddings": -outputs["embeddings"]}

        return serialise_to_onnx(negate_embeddings, input_spec, metadata_json)

    monkeypatch.setitem(SERIALISERS, ".incorrect", serialise_incorrectly)
    with pytest.raises(semisup.UserError, match="differs from the run"):
        semisup.export(trained_run, tmp_path / "model.incorrect")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("filename", "message"), [("existing.onnx", "already exists"), ("model.pt", "must end in")]
)
def test_export_rejects_existing_file_and_unknown_suffix(filename, message, trained_run, tmp_path):
    (tmp_path / "existing.onnx").write_text("original")
    with pytest.raises(semisup.UserError, match=message):
        semisup.export(trained_run, tmp_path / filename)
    assert (tmp_path / "existing.onnx").read_text() == "original"
