"""Property tests: every parsed format returns what was written, in any common dialect."""

import csv
import io
import json
import pickle
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from semisup.data.correction_table import read_correction_table
from semisup.data.faces.landmark_table import LandmarkTable
from semisup.data.sources.label_table import read_labelled_directory
from semisup.data.sources.pixel_table import (
    is_pixel_table,
    read_pixel_table,
    read_unlabelled_pixel_table,
)
from semisup.errors import UserError
from semisup.evaluation.protocols import pair_lists
from semisup.evaluation.protocols.packed_pairs import read_packed_pairs


class Dialect(NamedTuple):
    delimiter: str
    newline: str
    encoding: str
    has_title: bool


DIALECTS = st.builds(
    Dialect,
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.booleans(),
)
NAMES = st.from_regex(r"[A-Z][a-zé_'-]{0,6}", fullmatch=True)
LABELS = st.from_regex(r'([a-zé界=<][a-z,;"|]{0,4} ?x)?', fullmatch=True)
PAIRS = st.lists(st.tuples(NAMES, st.integers(1, 9999), NAMES, st.integers(1, 9999)), min_size=1)
IMAGE_PATHS = [f"{index}.png" for index in range(5)]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("round_trips")
    for path in IMAGE_PATHS:
        (directory / path).touch()
    return directory


def write_csv(directory, rows, dialect):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=dialect.delimiter, lineterminator=dialect.newline)
    writer.writerows([["My table"], []] * dialect.has_title + rows + [[]])
    (directory / "table.csv").write_text(text.getvalue(), dialect.encoding, newline="")
    return directory / "table.csv"


def write_lines(directory, lines, dialect, name="list.txt"):
    (directory / name).write_text("\n".join(lines), dialect.encoding, newline=dialect.newline)
    return directory / name


@given(st.lists(LABELS, min_size=5, max_size=5), DIALECTS)
def test_label_table_round_trips(directory, labels, dialect):
    rows = [["Label", "File name"], *zip(labels, IMAGE_PATHS, strict=True)]
    table_path = write_csv(directory, rows, dialect)
    entries = read_labelled_directory(directory, table_path, [])
    assert [entry.label or "" for entry in entries] == labels
    expected = {id_: label for id_, label in enumerate(labels) if label}
    assert read_correction_table(table_path, IMAGE_PATHS).labels == expected


@given(st.integers(2, 5).flatmap(lambda side: arrays(np.uint8, (3, side, side))), DIALECTS)
def test_pixel_table_round_trips(directory, images, dialect):
    rows = [["a", " ".join(map(str, image.ravel()))] for image in images]
    entries = read_pixel_table(write_csv(directory, [["emotion", "pixels"], *rows], dialect), [])
    np.testing.assert_array_equal([np.squeeze(entry.image) for entry in entries], images)
    table_path = write_csv(directory, [["pixels"], *(row[1:] for row in rows)], dialect)
    assert is_pixel_table(table_path)
    entries = read_unlabelled_pixel_table(table_path, [])
    np.testing.assert_array_equal([entry.image for entry in entries], images)


@given(st.lists(st.sampled_from(["person", "é", "3"]), min_size=5, max_size=5), DIALECTS)
def test_label_layouts_round_trip(directory, labels, dialect):
    pairs, classes = list(zip(IMAGE_PATHS, labels, strict=True)), ["3", "person", "é"]
    one_hot_rows = [[path, *(int(label == name) for name in classes)] for path, label in pairs]
    records = [json.dumps({"label": label, "file_name": path}) for path, label in pairs]
    for table_path in (
        write_csv(directory, [["filename", *classes], *one_hot_rows], dialect),
        write_lines(directory, [" ".join(pair) for pair in pairs], dialect),
        write_lines(directory, records, dialect, "metadata.jsonl"),
    ):
        entries = read_labelled_directory(directory, table_path, [])
        assert [(entry.path, entry.label) for entry in entries] == pairs


@given(arrays(int, (5, 2), elements=st.integers(0, 4000), unique=True), DIALECTS, st.booleans())
def test_landmark_list_round_trips(directory, points, dialect, has_header):
    names = ("lefteye", "righteye", "nose", "leftmouth", "rightmouth")
    header = ["1", " ".join(f"{name}_{axis}" for name in names for axis in "xy")] * has_header
    line = "0.png" + "".join(f"{value:5d}" for value in points.flat)
    table = LandmarkTable(write_lines(directory, [*header, line], dialect))
    np.testing.assert_array_equal(table.get_landmarks(directory / "0.png"), points)


def test_landmark_with_ambiguous_separator_is_rejected(directory):
    (directory / "points.csv").write_text("0.png;980;51;1.020;51;999;71;985;92;1.015;92")
    with pytest.raises(UserError, match=r"row 1: 1\.020 could have a decimal mark"):
        LandmarkTable(directory / "points.csv")


@given(PAIRS, DIALECTS, st.integers(0, 5))
def test_pair_lists_round_trip(directory, lfw_rows, dialect, pickle_protocol):
    pairs = [(f"{a}/{a}_{i:04d}", f"{b}/{b}_{j:04d}", a == b) for a, i, b, j in lfw_rows]
    lines = [f"{a}\t{i}\t{j}" if a == b else f"{a}\t{i}\t{b}\t{j}" for a, i, b, j in lfw_rows]
    assert pair_lists.read_lfw_pairs(write_lines(directory, ["10\t300", *lines], dialect)) == pairs
    lines = [f"{name} {int(same)}" for *names, same in pairs for name in names]
    assert pair_lists.read_calfw_pairs(write_lines(directory, lines, dialect)) == pairs
    rows = [["first", "second", "same"], *pairs]
    assert pair_lists.read_pair_table(write_csv(directory, rows, dialect)) == pairs

    encoded_pairs = [(first.encode(), second.encode(), same) for first, second, same in pairs]
    packed = [image for pair in encoded_pairs for image in pair[:2]], [pair[2] for pair in pairs]
    (directory / "pairs.bin").write_bytes(pickle.dumps(packed, pickle_protocol))
    assert read_packed_pairs(directory / "pairs.bin") == encoded_pairs
