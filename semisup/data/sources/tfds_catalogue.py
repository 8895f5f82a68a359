"""Reads image classification data sets from the TFDS catalogue, named as `tfds:NAME`."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from semisup.data import tf_imports
from semisup.data.names import TRAIN, UNLABELLED_NAMES, parse_split_name
from semisup.data.sources.entry import Entry
from semisup.errors import UserError
from semisup.fileio.atomic import PathLike

PREFIX = "tfds:"


def parse_tfds_name(source: PathLike) -> str | None:
    """Returns NAME if `source` is `tfds:NAME`, and otherwise `None`."""
    text = str(source)
    return text.removeprefix(PREFIX) if text.startswith(PREFIX) else None


def _get_builder(name: str) -> tf_imports.DatasetBuilder:
    tf_imports.import_tensorflow()  # Hides the GPUs before the builder imports TensorFlow.
    tfds = tf_imports.import_tfds()
    try:
        return tfds.builder(name)
    except (tfds.core.DatasetNotFoundError, ValueError) as error:
        raise UserError(
            f"TFDS has no data set '{name}'. Check the name in its catalogue."
        ) from error


def get_prepared_directory(name: str) -> Path:
    """Returns the path at which `name` is cached once prepared, inside the TFDS data directory."""
    builder = _get_builder(name)
    return Path(builder.data_dir_root) / "semisup" / builder.info.full_name


def read_tfds(name: str) -> Iterator[Entry]:
    """Yields the images of every split, after downloading the data set if necessary."""
    builder, tfds = _get_builder(name), tf_imports.import_tfds()
    features = builder.info.features
    expected_types = {"image": tfds.features.Image, "label": tfds.features.ClassLabel}
    if not all(
        key in features and isinstance(features[key], expected_type)
        for key, expected_type in expected_types.items()
    ):
        raise UserError(
            f"The TFDS data set '{name}' must have an 'image' feature and a class 'label' feature."
        )
    try:
        tf_imports.download_and_prepare(builder)
    except (OSError, AssertionError, tfds.download.DownloadError) as error:
        raise UserError(f"TFDS could not download '{name}': {error}") from error
    classes = builder.info.features["label"].names
    for tfds_split in sorted(builder.info.splits):
        split = parse_split_name(tfds_split) or tfds_split
        if tfds_split in UNLABELLED_NAMES:
            split = TRAIN
        for index, example in enumerate(_read_examples(builder, tfds_split)):
            label = classes[example["label"]] if example["label"] >= 0 else None
            yield Entry(f"{tfds_split}/{index}", example["image"], label, split)


def _read_examples(builder: tf_imports.DatasetBuilder, split: str) -> Iterable[dict[str, Any]]:
    tfds = tf_imports.import_tfds()
    decoders = {"image": tfds.decode.SkipDecoding()}
    if builder.info.file_format == tfds.core.FileFormat.ARRAY_RECORD:
        return builder.as_data_source(split, decoders=decoders)
    return tfds.as_numpy(builder.as_dataset(split, decoders=decoders))
