"""The RecordIO reader, and the recipes that use it."""

import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

import semisup
from data_prep.casia import prepare_casia
from data_prep.msceleb import prepare_msceleb
from semisup.data.images import decode_image, encode_png
from semisup.data.sources.recordio import read_recordio
from tests import generated

MAGIC = bytes.fromhex("0a23d7ce")
PAYLOADS = st.lists(st.just(MAGIC) | st.binary(min_size=1, max_size=4), min_size=1).map(b"".join)


def encode_record(payload, *labels):
    header = struct.pack("<IfQQ", 0, labels[0], 1, 0)
    if len(labels) > 1:
        header = struct.pack(f"<IfQQ{len(labels)}f", len(labels), 0, 1, 0, *labels)
    data, chunks = header + payload, [b""]
    for offset in range(0, len(data), 4):
        if (word := data[offset : offset + 4]) == MAGIC:
            chunks.append(b"")
        else:
            chunks[-1] += word
    flags = [0] if len(chunks) == 1 else [1, *[2] * (len(chunks) - 2), 3]
    return b"".join(
        MAGIC + struct.pack("<I", flag << 29 | len(chunk)) + chunk + bytes(-len(chunk) % 4)
        for flag, chunk in zip(flags, chunks, strict=True)
    )


def test_encode_record_matches_format_specification():
    expected = "0a23d7ce 1b000000 00000000 0000e040 0100000000000000 0000000000000000 61626300"
    assert encode_record(b"abc", 7) == bytes.fromhex(expected)


@given(st.lists(PAYLOADS))
def test_read_recordio_round_trips(tmp_path_factory, payloads):
    path = tmp_path_factory.getbasetemp() / "round_trip.rec"
    records = (
        encode_record(payload, index, *[9] * (index % 2)) for index, payload in enumerate(payloads)
    )
    path.write_bytes(b"".join(records))
    result = [(entry.label, entry.image) for entry in read_recordio(path)]
    assert result == [(str(index), payload) for index, payload in enumerate(payloads)]


@pytest.fixture
def recordio_path(tmp_path):
    """A file in insightface's layout: a header, the images, then one record per identity."""
    faces = [encode_png(decode_image(generated.make_face(i // 3, i))) for i in range(15)]
    records = [encode_record(b"", 16, 21)]
    records += [encode_record(face, index // 3) for index, face in enumerate(faces)]
    records += [encode_record(b"", 1 + 3 * identity, 4 + 3 * identity) for identity in range(5)]
    (tmp_path / "train.rec").write_bytes(b"".join(records))
    return tmp_path / "train.rec"


def test_prepare_reads_recordio_and_holds_out_whole_identities(recordio_path, tmp_path):
    summary = semisup.prepare(recordio_path, tmp_path / "out", holdout=0.3, holdout_people=True)
    assert sorted(summary["splits"]["test"]["per_class"].values()) == [0, 0, 0, 3, 3]
    assert summary["splits"]["train"]["labelled"] == 9


@pytest.mark.parametrize(
    ("length", "suffix"),
    [(500, b""), (43, b""), (40, b"junk" * 9)],
    ids=["truncated-record", "truncated-header", "missing-magic"],
)
def test_prepare_rejects_corrupt_recordio_without_output(length, suffix, recordio_path, tmp_path):
    recordio_path.write_bytes(recordio_path.read_bytes()[:length] + suffix)
    with pytest.raises(semisup.UserError, match="not a valid RecordIO file"):
        semisup.prepare(recordio_path, tmp_path / "out")
    assert list(tmp_path.iterdir()) == [recordio_path]


def test_face_recipes_exclude_overlapping_identities(recordio_path, tmp_path):
    overlap, clean_list = tmp_path / "overlap.txt", tmp_path / "clean.txt"
    overlap.write_text("# In LFW\n1 Some Name\nP1\n")
    summary = prepare_msceleb(recordio_path, overlap, tmp_path / "a")
    assert summary["classes"] == ["0", "2", "3", "4"]

    generated.write_faces(tmp_path / "casia", range(3), range(2))
    clean_list.write_text("".join(f"P{i}\\P{i}_0001.jpg 0\n" for i in range(3)))
    summary = prepare_casia(tmp_path / "casia", overlap, tmp_path / "b", clean_list)
    assert (summary["images"], summary["classes"]) == (2, ["P0", "P2"])

    overlap.write_text("m.0abc\n")
    with pytest.raises(semisup.UserError, match="by their integer labels"):
        prepare_msceleb(recordio_path, overlap, tmp_path / "c")


def test_read_recordio_reads_real_file(real_data_directory):
    entries = list(read_recordio(real_data_directory / "formats/train.rec"))
    lines = (real_data_directory / "formats/train.lst").read_text().splitlines()
    assert [entry.label for entry in entries] == [line.split()[1][0] for line in lines]
    assert all(decode_image(entry.image).width for entry in entries)
