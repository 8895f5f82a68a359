"""The data_prep recipes, on generated files in the data sets' layouts."""

import json
import subprocess
import sys

import numpy as np
import pytest

import semisup
from data_prep.affectnet import prepare_affectnet
from data_prep.casia import prepare_casia
from data_prep.ferplus import prepare_ferplus
from data_prep.rafdb import prepare_rafdb
from tests import generated

VOTES_HEADER = (
    "Usage,Image name,neutral,happiness,surprise,sadness,anger,disgust,fear,contempt,unknown,NF"
)


def read_splits_and_labels(data):
    dataset = semisup.open_dataset(data)
    names = (*dataset.classes, None)
    return [
        (split, names[label]) for split, label in zip(dataset.splits, dataset.labels, strict=True)
    ]


@pytest.fixture
def fer2013_table(tmp_path):
    rows = [
        (4, "Training"),
        (6, "Training"),
        (0, "Training"),
        (1, "PublicTest"),
        (5, "PrivateTest"),
    ]
    lines = [f"{label},{' '.join([str(label)] * 48 * 48)},{usage}" for label, usage in rows]
    (tmp_path / "fer2013.csv").write_text("\n".join(["emotion,pixels,Usage", *lines]))
    return tmp_path / "fer2013.csv"


def test_fer2013_command_names_classes_and_merges_test_splits(fer2013_table, tmp_path):
    command = [
        sys.executable,
        "-m",
        "data_prep.fer2013",
        fer2013_table,
        tmp_path / "out",
        "--merge",
    ]
    assert json.loads(subprocess.check_output(command, timeout=120))["images"] == 5
    expected = [("train", name) for name in ("sad", "neutral", "angry")]
    assert read_splits_and_labels(tmp_path / "out") == [
        *expected,
        ("test", "disgust"),
        ("test", "surprise"),
    ]


def test_prepare_ferplus_joins_by_row_index_and_tests_on_private_test(fer2013_table, tmp_path):
    rows = [
        "Training,fer0000007.png,1,1,1,4,1,2,0,0,0,0",
        "Training,,0,0,0,0,0,0,0,0,0,10",
        "Training,fer0000001.png,5,5,0,0,0,0,0,0,0,0",
        "PublicTest,fer0000002.png,0,9,0,0,0,0,0,0,1,0",
        "PrivateTest,fer0000003.png,0,0,0,0,0,0,0,8,2,0",
    ]
    votes = tmp_path / "votes.csv"
    votes.write_text("\n".join([VOTES_HEADER, *rows]))
    prepare_ferplus(fer2013_table, votes, tmp_path / "out")
    expected = [("train", "sad"), ("train", None), ("validation", "happy"), ("test", "contempt")]
    assert read_splits_and_labels(tmp_path / "out") == expected
    prepare_ferplus(fer2013_table, votes, tmp_path / "merged", merge=True)
    assert read_splits_and_labels(tmp_path / "merged")[2:] == [("test", "happy"), expected[3]]
    summary = prepare_ferplus(fer2013_table, votes, tmp_path / "seven", seven=True, merge=True)
    assert "contempt" not in summary["classes"]

    votes.write_text("\n".join([VOTES_HEADER, *rows[1:]]))
    with pytest.raises(semisup.UserError, match="do not match"):
        prepare_ferplus(fer2013_table, votes, tmp_path / "shifted")


def test_prepare_rafdb_reads_official_splits(tmp_path):
    for seed, name in enumerate(["train_00001", "train_00002", "test_0001"]):
        generated.write_image(tmp_path / f"Image/aligned/{name}_aligned.jpg", seed)
    (tmp_path / "EmoLabel").mkdir()
    lines = "train_00001.jpg 1\r\ntrain_00002.jpg 6\r\ntrain_00003.jpg 2\r\ntest_0001.jpg 7"
    (tmp_path / "EmoLabel/list_patition_label.txt").write_text(lines)
    assert prepare_rafdb(tmp_path, tmp_path / "out")["problems"] == {"unreadable": 1}
    assert read_splits_and_labels(tmp_path / "out") == [
        ("train", "surprise"),
        ("train", "angry"),
        ("test", "neutral"),
    ]


def test_prepare_affectnet_keeps_basic_expressions(tmp_path):
    header = (
        "subDirectory_filePath,face_x,face_y,face_width,face_height,facial_landmarks,"
        "expression,valence,arousal"
    )
    for name, expressions in (("training", (0, 6, 7, 10)), ("validation", (3,))):
        lines = [f"9/{label}.jpg,1,1,9,9,1.5;2.5;3;4,{label},0.1,-0.2" for label in expressions]
        (tmp_path / f"{name}.csv").write_text("\n".join([header, *lines]))
        for label in expressions:
            generated.write_image(tmp_path / f"images/9/{label}.jpg", label)
    prepare_affectnet(tmp_path, tmp_path / "images", tmp_path / "out")
    assert read_splits_and_labels(tmp_path / "out") == [
        ("train", "neutral"),
        ("train", "angry"),
        ("test", "surprise"),
    ]


def test_prepare_affectnet_reads_npy_annotations(tmp_path):
    # The release stores the expressions as text, and repeats the file names in both subsets.
    subsets = {"train_set": ("0", "6", "7", 2, None), "val_set": ("3",)}
    for offset, (subset, expressions) in enumerate(subsets.items()):
        (annotations := tmp_path / subset / "annotations").mkdir(parents=True)
        for index, expression in enumerate(expressions):
            generated.write_image(tmp_path / subset / f"images/{index}.jpg", 10 * offset + index)
            if expression is not None:
                np.save(annotations / f"{index}_exp.npy", expression)
    assert prepare_affectnet(tmp_path, None, tmp_path / "out")["problems"]["unreadable"] == 1
    expected = [("train", name) for name in ("neutral", "angry", "sad")]
    assert read_splits_and_labels(tmp_path / "out") == [*expected, ("test", "surprise")]
    with pytest.raises(semisup.UserError, match="contains train_set/ and val_set/"):
        prepare_affectnet(tmp_path / "train_set", None, tmp_path / "other")


def test_prepare_casia_rejects_a_clean_list_that_cannot_match(tmp_path):
    generated.write_faces(tmp_path / "casia", range(1), range(1))
    overlap, clean, recordio = (tmp_path / name for name in ("overlap", "clean", "train.rec"))
    overlap.touch()
    recordio.touch()
    clean.write_text("0000045\\001.jpg 0\n")
    for source, message in ((recordio, "stores no names"), (tmp_path / "casia", "No image in")):
        with pytest.raises(semisup.UserError, match=message):
            prepare_casia(source, overlap, tmp_path / "out", clean)


def test_prepare_recognises_real_fer2013(real_data_directory, tmp_path):
    summary = semisup.prepare(real_data_directory / "fer2013/fer2013.csv", tmp_path / "out")
    train, test = summary["splits"]["train"], summary["splits"]["test"]
    assert (train["labelled"], test["labelled"]) == (28_709, 3_589)
    assert (train["per_class"]["disgust"], train["per_class"]["happy"]) == (436, 7215)
