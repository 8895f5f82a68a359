"""The prepared directory's format."""

import json
import os
import shutil

import numpy as np
import pytest

import semisup
from semisup.data.images import ImageShape, load_image
from semisup.data.tf_imports import import_tfds
from tests import generated


@pytest.fixture
def data_copy(prepared_data, tmp_path):
    return shutil.copytree(prepared_data, tmp_path / "copy")


def test_moved_directory_has_source_pixels(image_directory, data_copy):
    dataset, shape = semisup.open_dataset(data_copy), ImageShape(16, 16, 3)
    assert (dataset.classes, dataset.side, dataset.channels) == (generated.CLASSES, 22, 3)
    expected = [load_image(image_directory / path, shape) for path in dataset.paths]
    np.testing.assert_array_equal(dataset.read_pixels(np.arange(95), shape), expected)


def test_moved_directory_opens_in_tfds(data_copy):
    source = import_tfds().builder_from_directory(data_copy).as_data_source("images")
    assert (len(source), source[1]["id"], source[1]["image"].shape) == (95, 1, (21, 21, 3))


def test_open_dataset_rejects_truncated_label_table(data_copy):
    table_path = data_copy / "labels/0001.csv"
    table_path.write_text("".join(table_path.read_text().splitlines(keepends=True)[:-1]))
    with pytest.raises(semisup.UserError, match="edited or damaged"):
        semisup.open_dataset(data_copy)


@pytest.mark.parametrize("kept_fraction", [0, 0.5, 0.99])
@pytest.mark.parametrize("pattern", ["*.array_record-*", "thumbnails.npy", "duplicates.npz"])
def test_open_dataset_rejects_truncated_file(data_copy, pattern, kept_fraction):
    (path,) = data_copy.glob(pattern)
    os.truncate(path, int(path.stat().st_size * kept_fraction))
    with pytest.raises(semisup.UserError, match="damaged or missing"):
        semisup.open_dataset(data_copy)


def test_open_dataset_rejects_missing_record_file(data_copy):
    next(data_copy.glob("*.array_record-*")).unlink()
    with pytest.raises(semisup.UserError, match="0 of 95 images"):
        semisup.open_dataset(data_copy)


def test_corrupt_record_raises_user_error(data_copy):
    with next(data_copy.glob("*.array_record-*")).open("r+b") as file:
        file.seek(2000)
        file.write(bytes(2000))
    with pytest.raises(semisup.UserError, match="damaged or missing"):
        semisup.open_dataset(data_copy).read_pixels(np.arange(95), ImageShape(16, 16, 3))


def test_open_dataset_rejects_newer_format(data_copy):
    (data_copy / "semisup.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(semisup.UserError, match="Upgrade semisup"):
        semisup.open_dataset(data_copy)
