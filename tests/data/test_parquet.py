"""Parquet data sets in the layouts of the Hugging Face Hub."""

import contextlib
import json
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet as pq

import semisup
from semisup.data.sources.parquet import find_parquet_files, read_parquet
from tests.data.encodings import encode_image

IMAGE_TYPE = pa.struct({"bytes": pa.binary(), "path": pa.string()})
CLASSES = ["zebra", "ant", "Émeu"]
FILE_NAME_FORMATS = [
    "data/{split}-{index:05d}-of-{count:05d}.parquet",
    "plain_text/{split}-{index:05d}-of-{count:05d}-9a1b2c3d4e5f6071.parquet",
    "default/{split}/{index:04d}.parquet",
    "default/partial-{split}/{index:04d}.parquet",
    "{split}/data-{index:05d}-of-{count:05d}.parquet",
    "animals_{split}_{index}.parquet",
]


def write_shard(path, images, label_columns, classes=None, image_column="image", **options):
    table = pa.table({image_column: pa.array(images, IMAGE_TYPE), **label_columns})
    if classes is not None:
        features = {name: {"names": classes, "_type": "ClassLabel"} for name in label_columns}
        metadata = {"info": {"features": {image_column: {"_type": "Image"}, **features}}}
        table = table.replace_schema_metadata({"huggingface": json.dumps(metadata)})
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, **options)


def make_images(count):
    pixels = np.random.default_rng(count).integers(0, 256, (count, 8, 8), np.uint8)
    return [{"bytes": encode_image(image), "path": None} for image in pixels]


def read_entries(source, problems=None, **options):
    problems = [] if problems is None else problems
    return list(read_parquet(source, find_parquet_files(source), problems, **options))


@settings(max_examples=40)
@given(
    shards_by_split=st.dictionaries(
        st.sampled_from(["train", "validation", "test"]),
        st.lists(
            st.lists(st.sampled_from([None, -1, 0, 1, 2]), max_size=4), min_size=1, max_size=3
        ),
        min_size=1,
    ),
    name_format=st.sampled_from(FILE_NAME_FORMATS),
    image_column=st.sampled_from(["image", "img", "scan"]),
    image_path=st.sampled_from([None, "same name.jpg", "C:\\photos\\1.jpg"]),
    label_column=st.sampled_from(["label", "labels", "species"]),
    row_group_size=st.integers(1, 4),
)
def test_rows_round_trip(
    shards_by_split, name_format, image_column, image_path, label_column, row_group_size
):
    expected = {}
    with tempfile.TemporaryDirectory() as name:
        for split, shards in shards_by_split.items():
            for index, labels in enumerate(shards):
                contents = [f"{split} {index} {row}".encode() for row in range(len(labels))]
                write_shard(
                    Path(name, name_format.format(split=split, index=index, count=len(shards))),
                    [{"bytes": content, "path": image_path} for content in contents],
                    {label_column: pa.array(labels, pa.int64())},
                    CLASSES,
                    image_column,
                    row_group_size=row_group_size,
                )
                for content, label in zip(contents, labels, strict=True):
                    expected[content] = None if label in (None, -1) else CLASSES[label], split
        entries = read_entries(Path(name))
    assert {entry.image: (entry.label, entry.split) for entry in entries} == expected
    assert len({entry.path for entry in entries}) == len(entries) == len(expected)


@settings(max_examples=40)
@given(st.floats(0, 1), st.binary(max_size=8))
def test_corrupt_file_raises_only_user_error(fraction, replacement):
    with tempfile.TemporaryDirectory() as name:
        path = Path(name, "train.parquet")
        write_shard(path, make_images(3), {"label": [0, 1, 2]}, CLASSES)
        content = path.read_bytes()
        start = int(len(content) * fraction)
        suffix = content[start + len(replacement) :] if replacement else b""
        path.write_bytes(content[:start] + replacement + suffix)
        with contextlib.suppress(semisup.UserError):
            read_entries(path)


def test_prepare_reads_a_hub_repository(tmp_path):
    source, images = tmp_path / "animals", make_images(9)
    train_images = [*images[:6], None, {"bytes": b"corrupt", "path": "x.jpg"}]
    labels = {"label": [0, 0, 1, 1, 2, -1, 0, 0]}
    write_shard(source / "data/train-00000-of-00001.parquet", train_images, labels, CLASSES)
    write_shard(
        source / "data/test-00000-of-00001.parquet", images[6:], {"label": [0, 1, 2]}, CLASSES
    )
    (source / "README.md").write_text("# Animals")
    summary = semisup.prepare(source, tmp_path / "data")
    assert (summary["images"], summary["problems"]) == (9, {"unreadable": 2})
    dataset = semisup.open_dataset(tmp_path / "data")
    assert [dataset.classes[label] for label in dataset.labels[dataset.splits == "test"]] == CLASSES


def test_several_label_columns_require_label_column(tmp_path):
    path = tmp_path / "train.parquet"
    write_shard(path, make_images(2), {"fine_label": [0, 1], "coarse_label": [2, 2]}, CLASSES)
    with pytest.raises(semisup.UserError, match=r"coarse_label.*`label_column`"):
        read_entries(path)
    with pytest.raises(semisup.UserError, match="no column 'fine'"):
        read_entries(path, label_column="fine")
    assert [entry.label for entry in read_entries(path, label_column="fine_label")] == CLASSES[:2]


@pytest.mark.parametrize(
    ("labels", "classes", "expected"),
    [
        (["cat", None], None, ["cat", None]),
        ([7, -1], None, ["7", None]),
        ([0, 1], ["crane", "crane"], ["crane (0)", "crane (1)"]),
    ],
)
def test_label_types(tmp_path, labels, classes, expected):
    write_shard(tmp_path / "all.parquet", make_images(2), {"label": labels}, classes)
    assert [entry.label for entry in read_entries(tmp_path)] == expected


@pytest.mark.parametrize(("labels", "message"), [([3], "not an index"), ([[0, 1]], "is a list")])
def test_invalid_label_raises(tmp_path, labels, message):
    write_shard(tmp_path / "train.parquet", make_images(1), {"label": labels}, CLASSES)
    with pytest.raises(semisup.UserError, match=message):
        read_entries(tmp_path)


def test_unknown_split_is_not_trained_on_and_missing_shards_warn(tmp_path, caplog):
    for name in ("extra-00000-of-00001", "train-00000-of-00002", "unlabeled-00000-of-00001"):
        write_shard(tmp_path / f"{name}.parquet", make_images(1), {})
    assert [entry.split for entry in read_entries(tmp_path)] == ["extra", "train", "train"]
    assert "only 1 of the 2 shards of 'train'" in caplog.text


def test_several_configurations_raise(tmp_path):
    for name in ("small", "large"):
        write_shard(tmp_path / name / "train-00000-of-00001.parquet", make_images(1), {})
    with pytest.raises(semisup.UserError, match="several data sets"):
        read_entries(tmp_path)


def test_image_directory_with_parquet_metadata_is_not_a_parquet_source(tmp_path):
    (tmp_path / "1.png").write_bytes(make_images(1)[0]["bytes"])
    pq.write_table(pa.table({"file_name": ["1.png"]}), tmp_path / "metadata.parquet")
    assert find_parquet_files(tmp_path) == []
