"""`tfds:NAME` sources."""

import pytest

import semisup
from semisup.data.tf_imports import download_and_prepare, import_tfds
from tests import generated


@pytest.fixture(scope="module")
def builder_class():
    """Registers a TFDS data set that is generated locally."""
    tfds = import_tfds()

    class GeneratedStripes(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            label = tfds.features.ClassLabel(names=["z", "y", "x"])
            features = {"image": tfds.features.Image(shape=(16, 16, 1)), "label": label}
            return self.dataset_info_from_configs(features=tfds.features.FeaturesDict(features))

        def _split_generators(self, download_manager):
            sizes = {"train": 31, "test": 9, "unlabelled": 5}
            return {split: self._generate_examples(size) for split, size in sizes.items()}

        def _generate_examples(self, size):
            images, labels = generated.make_arrays(size, seed=size)
            for index, (image, label) in enumerate(zip(images, labels, strict=True)):
                yield index, {"image": image, "label": label if size > 5 else -1}

    return GeneratedStripes


@pytest.mark.parametrize("file_format", [None, "array_record"])
def test_train_prepares_and_uses_tfds_source(
    builder_class, file_format, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(import_tfds().core.constants, "DATA_DIR", str(tmp_path / "tfds"))
    if file_format:
        download_and_prepare(builder_class(file_format=file_format))
        capsys.readouterr()
    config = generated.make_learning_config("supervised", **{"augment.on": "device"})
    result = semisup.train(config, "tfds:generated_stripes", tmp_path / "run")
    assert (result["pool_images"], result["test"]["count"]) == (36, 9)
    assert result["test"]["accuracy"] > 0.9
    assert capsys.readouterr().out == ""
    assert semisup.evaluate(tmp_path / "run")["count"] == 9
    assert semisup.predict(tmp_path / "run", generated.make_arrays(1)[0])[0].label == "z"
    assert (tmp_path / "tfds/semisup/generated_stripes/1.0.0/semisup.json").exists()


def test_open_dataset_rejects_unknown_tfds_name(tmp_path, monkeypatch):
    monkeypatch.setattr(import_tfds().core.constants, "DATA_DIR", str(tmp_path))
    with pytest.raises(semisup.UserError, match="TFDS has no data set 'not_there'"):
        semisup.open_dataset("tfds:not_there")
