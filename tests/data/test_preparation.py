"""The pixels that `prepare` stores, and that a run later derives from the same files."""

import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import semisup
from semisup.data.images import Decoding, ImageShape
from semisup.inference.completed_run import open_run_data
from semisup.runs.directory import Run
from tests.data import encodings
from tests.data.encodings import encode_image

SHAPE = ImageShape(16, 16, 3)


def write_files(directory, contents):
    for name, content in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)


def read_all_pixels(dataset):
    return dataset.read_pixels(np.arange(len(dataset)), SHAPE)


def remove_decoding(manifest_path):
    manifest = json.loads(manifest_path.read_text("utf-8"))
    del manifest["decoding"]
    manifest_path.write_text(json.dumps(manifest))


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    """A directory with 10-bit `files` and their prepared `data`, and the samples `[6, 16, 16]`."""
    directory = tmp_path_factory.mktemp("scans")
    samples = np.random.default_rng(0).integers(0, 256, (6, 16, 16), np.uint16)
    samples[:3] = samples[3:] * 4  # The same patterns, four times as bright.
    names = [f"{label}/{name}" for label in ("bright", "dark") for name in ("0", "1", "2.tiff")]
    contents = map(encode_image, samples, ["PNG", "PNG", "TIFF"] * 2)
    write_files(directory / "files", dict(zip(names, contents, strict=True)))
    semisup.prepare(directory / "files", directory / "data", holdout=0)
    return directory, samples


def test_16_bit_images_share_one_range(scans):
    directory, samples = scans
    dataset = semisup.open_dataset(directory / "data")
    assert dataset.decoding == Decoding((0, 1023))
    assert len(set(dataset.digests)) == 6
    np.testing.assert_array_equal(read_all_pixels(dataset)[..., 0], samples >> 2)


def test_run_applies_its_range_to_files_and_other_data(scans, trained_run, tmp_path):
    directory, samples = scans
    dataset = semisup.open_dataset(directory / "data")
    run = Run.open(shutil.copytree(trained_run, tmp_path / "run"))
    planned = Run.plan(run.directory, run.config, dataset)
    dataclasses.replace(run, decoding=planned.decoding).write_manifest()
    model, dark_pixels = semisup.load_model(run.directory), (samples[3:] >> 2).astype(np.uint8)
    np.testing.assert_array_equal(
        semisup.embed(model, directory / "files/dark").embeddings,
        semisup.embed(model, dark_pixels).embeddings,
    )
    other_data = dataclasses.replace(dataset, decoding=Decoding((0, 255)))
    assert open_run_data(Run.open(run.directory), other_data).decoding == dataset.decoding

    remove_decoding(run.directory / "run.json")
    assert semisup.load_model(run.directory).decoding == Decoding((0, 65535), icc=False)


def test_data_without_decoding_keeps_its_pixels(tmp_path):
    rng = np.random.default_rng(0)
    pixels = rng.integers(0, 256, SHAPE, np.uint8)
    samples = rng.integers(0, 4096, SHAPE[:2], np.uint16)
    profile = encodings.make_bgr_profile()
    contents = {"a/0.png": encode_image(pixels, icc_profile=profile), "b/0": encode_image(samples)}
    write_files(tmp_path / "files", contents)
    semisup.prepare(tmp_path / "files", tmp_path / "data", holdout=0)
    colour, grey = read_all_pixels(semisup.open_dataset(tmp_path / "data"))
    np.testing.assert_allclose(colour, pixels[..., ::-1].astype(int), atol=1)
    np.testing.assert_array_equal(grey[..., 0], samples >> 4)

    remove_decoding(tmp_path / "data/semisup.json")
    colour, grey = read_all_pixels(semisup.open_dataset(tmp_path / "data"))
    np.testing.assert_array_equal(colour, pixels)
    np.testing.assert_array_equal(grey[..., 0], samples >> 8)


def test_prepare_reads_every_mode_and_reports_corrupt_files(tmp_path):
    contents = encodings.encode_every_mode()
    header, marker, payload = contents["AVIF"].partition(b"mdat")
    corrupt_avif = header + marker + bytes(len(payload))
    write_files(tmp_path / "files/a", contents | {"corrupt": corrupt_avif, "README": b"Photos"})
    summary = semisup.prepare(tmp_path / "files", tmp_path / "data", holdout=0)
    assert (summary["images"], summary["problems"]["unreadable"]) == (len(contents), 1)


def test_repeating_prepare_on_format_1_changes_nothing(tmp_path):
    data = shutil.copytree(Path(__file__).parents[1] / "formats/format1/data", tmp_path / "data")
    dataset = semisup.open_dataset(data)
    write_files(
        tmp_path / "files",
        {path: dataset.read_image(id_) for id_, path in enumerate(dataset.paths)},
    )
    contents = {path: path.read_bytes() for path in data.rglob("*.*")}
    assert semisup.prepare(tmp_path / "files", data)["images"] == 18
    assert {path: path.read_bytes() for path in data.rglob("*.*")} == contents

    (tmp_path / "files" / dataset.paths[0]).unlink()
    with pytest.raises(semisup.UserError, match="already exists"):
        semisup.prepare(tmp_path / "files", data)
