"""The readers of the benchmarks' files."""

import json
import os
import pickle
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from semisup.data.images import decode_image
from semisup.errors import UserError
from semisup.evaluation.benchmark_files import load_benchmarks
from semisup.evaluation.protocols import blufr, megaface, pair_lists
from semisup.evaluation.protocols.packed_pairs import read_packed_pairs
from tests import generated


def compute_folds(pairs):
    """Returns the distinct numbers of genuine and of impostor pairs per fold, and the folds."""
    is_genuine = np.array([pair.same for pair in pairs])
    folds = pair_lists.assign_stratified_folds(is_genuine)
    return {*np.bincount(folds[is_genuine]), *np.bincount(folds[~is_genuine])}, folds


def test_real_protocol_files_have_their_published_counts(real_data_directory):
    root = real_data_directory
    for name in ("lfw/pairs.txt", "formats/pairs_CALFW.txt", "formats/pairs_CPLFW.txt"):
        pairs = pair_lists.detect_pair_reader(root / name)(root / name)
        sizes, folds = compute_folds(pairs)
        assert (len(pairs), sizes) == (6000, {300})
        expected = np.arange(6000) // 600 if "lfw/" in name else np.arange(6000) % 3000 // 300
        np.testing.assert_array_equal(folds, expected)
    assert len(pair_lists.read_lfw_pairs(root / "lfw/pairsDevTest.txt")) == 1000
    for subset, pose in (("FF", "frontal"), ("FP", "profile")):
        pairs = pair_lists.read_cfp_pairs(root / "cfp/Protocol", subset)
        assert (len(pairs), compute_folds(pairs)[0]) == (7000, {350})
        for first, second, same in pairs:
            assert (first[:3] == second[:3]) == same and pose in second
    protocol = blufr.read_protocol(root / "lfw/blufr_lfw_config.mat")
    assert (len(protocol.image_names), len(set(protocol.identities))) == (13_233, 5749)
    assert [len(trial.gallery_indices) for trial in protocol.trials] == [1000] * 10
    files = (root / f"formats/{name}_noises.txt" for name in ("facescrub", "megaface"))
    assert [len(megaface.read_noise_list(file)) for file in files] == [605, 707]  # Of 719 lines.
    packed_pairs = read_packed_pairs(root / "formats/small_lfw.bin")
    assert [decode_image(pair.second).size for pair in packed_pairs] == [(112, 112)] * 10


@settings(max_examples=60)
@given(
    st.lists(st.tuples(st.binary(min_size=1), st.binary(min_size=1), st.booleans()), min_size=1),
    st.integers(2, 5),
    st.sampled_from([bytes, lambda data: np.frombuffer(data, np.uint8).copy()[:, None]]),
    st.sampled_from([list, np.array, lambda flags: list(np.array(flags))]),
)
def test_bin_reader_accepts_every_pickle_protocol_and_container(
    tmp_path_factory, pairs, pickle_protocol, convert_image, convert_flags
):
    file = tmp_path_factory.getbasetemp() / "pairs.bin"
    images = [convert_image(image) for pair in pairs for image in pair[:2]]
    flags = convert_flags([pair[2] for pair in pairs])
    file.write_bytes(pickle.dumps((images, flags), pickle_protocol))
    assert read_packed_pairs(file) == pairs


def test_bin_reader_rejects_pickle_globals_and_malformed_files(tmp_path):
    class CreatesDirectory:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "created"),)

    truncated = pickle.dumps(([b"a", b"b"], [True]))[:-5]
    invalid_contents = (
        ([CreatesDirectory()], []),
        ([np.array([None])] * 2, [True]),
        ([5, 5], [True]),
        ([b"a"], [1]),
    )
    for content in (*map(pickle.dumps, invalid_contents), truncated, b"", b"text"):
        (tmp_path / "pairs.bin").write_bytes(content)
        with pytest.raises(UserError, match="is not a verification"):
            read_packed_pairs(tmp_path / "pairs.bin")
    assert not (tmp_path / "created").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2\nA 1 2\nA 1 B\n", "line 3: expected 'name 1 2'"),
        ("a.jpg 1\nb.jpg 1\nc.jpg 1\nd.jpg 0\n", "line 4: its flag differs"),
        ("a.jpg 1\nb.jpg 1\nc.jpg 0\n", "odd number"),
        ("first,second,same\na,b,perhaps\n", "row 2: 'same' must be 1 or 0; got 'perhaps'"),
    ],
)
def test_pair_readers_report_the_malformed_line(text, message, tmp_path):
    (file := tmp_path / "pairs.txt").write_text(text)
    with pytest.raises(UserError, match=message):
        pair_lists.detect_pair_reader(file)(file)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_list_readers_skip_whitespace_lines(encoding, tmp_path):
    def write_list(name, *lines):
        (file := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text("\r\n\t\r\n \t \t\r\n".join(["", *lines, ""]), encoding)
        return file

    noise_list = write_list("noises.txt", "# A note", "0.3\ta/b.jpg", "Ren\xe9e Byron_1.png\t")
    assert megaface.read_noise_list(noise_list) == {"a/b", "Ren\xe9e_Byron_1"}
    write_list("Pair_list_F.txt", "1 ../Data/Images/a.jpg\t", "2\t../Data/Images/b.jpg")
    for fold in range(1, 11):
        for kind in ("same", "diff"):
            write_list(f"Split/FF/{fold:02d}/{kind}.txt", "1,2")
    expected = [("a.jpg", "b.jpg", True), ("a.jpg", "b.jpg", False)] * 10
    assert pair_lists.read_cfp_pairs(tmp_path, "FF") == expected


def write_megaface(list_directory, data_directory):
    """Writes four probes and four distractors. The noise list has the last distractor."""
    probe_paths = [f"P{index // 2}/{index}.png" for index in range(4)]
    distractor_paths = [f"1/2/{index}.png" for index in range(4)]
    for name, paths in (("facescrub", probe_paths), ("megaface", distractor_paths)):
        for seed, path in enumerate(paths):
            generated.write_image(data_directory / f"{name}_images" / path, seed)
    list_directory.mkdir(parents=True, exist_ok=True)
    (list_directory / "facescrub_features_list.json").write_text(
        json.dumps({"path": probe_paths, "id": ["P0", "P0", "P1", "P1"]})
    )
    (list_directory / "megaface_features_list.json_4_1").write_text(
        json.dumps({"path": distractor_paths})
    )
    (data_directory / "megaface_noises.txt").write_text(distractor_paths[-1])


def evaluate_megaface(directory, image_directory=None):
    """Returns the metrics of a model that embeds an image as its normalised pixels."""

    def embed_images(files):
        pixels = np.float32([np.ravel(decode_image(file)) for file in files])
        return pixels / np.linalg.norm(pixels, axis=1, keepdims=True)

    (benchmark,) = load_benchmarks(directory, image_directory)
    return benchmark.compute_metrics(embed_images)


@pytest.mark.parametrize("data_name", ["data", "data/megaface_testpack_v1.0"])
def test_megaface_applies_the_noise_lists_in_insightface_layout(data_name, tmp_path):
    list_directory = tmp_path / "devkit/templatelists"
    write_megaface(list_directory, tmp_path / data_name)
    metrics = evaluate_megaface(tmp_path)
    assert (metrics["cleaned"], metrics["distractors"]) == (True, 3)
    assert evaluate_megaface(list_directory, tmp_path / data_name) == metrics
    with pytest.raises(UserError, match="facescrub_images is not in"):
        evaluate_megaface(list_directory)


def test_megaface_skips_one_unreadable_distractor_but_not_many(tmp_path, caplog):
    write_megaface(tmp_path, tmp_path)
    noise_list, distractors = tmp_path / "megaface_noises.txt", tmp_path / "megaface_images/1/2"
    expected = evaluate_megaface(tmp_path) | {"cleaned": False, "unreadable_distractors": 1}
    noise_list.unlink()
    (distractors / "3.png").write_bytes(b"\x89PNG")
    assert evaluate_megaface(tmp_path) == expected
    assert "3.png" in caplog.text and "megaface_noises.txt was not found" in caplog.text
    shutil.rmtree(distractors)
    with pytest.raises(UserError, match="4 of MegaFace's 4 distractors are unreadable"):
        evaluate_megaface(tmp_path)


def test_pair_table_accepts_numbers_as_spreadsheets_format_them(tmp_path):
    (file := tmp_path / "pairs.csv").write_text("first;second;same\na;b;1,0\na;c;0.00E+00\n")
    assert pair_lists.read_pair_table(file) == [("a", "b", True), ("a", "c", False)]
