"""The manual's program for running an exported model, as it is written."""

import dataclasses
import shutil
from pathlib import Path

import numpy as np

import semisup
from semisup.data.images import Decoding, ImageShape, load_image
from semisup.runs.directory import Run
from tests.data import encodings
from tests.examples import manual


def test_example_matches_predict_in_every_mode(trained_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = Run.open(shutil.copytree(trained_run, tmp_path / "run"))
    dataclasses.replace(run, decoding=Decoding((0, 1023))).write_manifest()
    semisup.export("run", "model.onnx")
    contents = encodings.encode_every_mode()
    del contents["corrupt EXIF"]  # The example raises an error for it.
    paths = [Path(name) for name in contents]
    for path, content in zip(paths, contents.values(), strict=True):
        path.write_bytes(content)
    predictions = semisup.predict("run", paths)

    shutil.copy("RGBA", "photo.png")
    exec(manual.read_python_example("deploying.md"), example := {})
    assert example["answer"] == predictions[paths.index(Path("RGBA"))].label
    load_pixels, metadata = example["load_pixels"], example["metadata"]
    images = np.concatenate([load_pixels(path, metadata) for path in paths])
    (probabilities,) = example["session"].run(["probabilities"], {"images": images})
    expected = [prediction.confidence for prediction in predictions]
    np.testing.assert_allclose(probabilities.max(1), expected, atol=1e-5)

    for channels, decoding in [
        (1, Decoding((-50, 900))),
        (3, Decoding()),
        (3, Decoding(icc=False)),
    ]:
        shape = ImageShape(16, 16, channels)
        metadata = {"image_shape": shape, "decoding": decoding._asdict()}
        for path in paths:
            expected = load_image(path, shape, decoding)
            np.testing.assert_array_equal(load_pixels(path, metadata)[0], expected, path.name)
