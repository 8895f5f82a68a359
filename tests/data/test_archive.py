"""Zip archives as sources."""

import contextlib
import tempfile
import zipfile
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import semisup
from semisup.data.sources.archive import extract_archives
from semisup.data.sources.directories import list_images

NAMES = st.sampled_from(["cat", "sea lion", "émeu", "猫"])


def write_archive(path, contents, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    return path


def read_archive(path, problems):
    with extract_archives(problems) as resolve_path:
        return {name: file.read_bytes() for name, file in list_images(resolve_path(path)).items()}


@settings(max_examples=40)
@given(
    files=st.dictionaries(st.tuples(NAMES, NAMES), st.binary(max_size=20), max_size=5),
    wrapper=st.sampled_from(["", "photos/", "./export/photos/"]),
    separator=st.sampled_from("/\\"),
    compression=st.sampled_from([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2]),
)
def test_archive_lists_like_its_directory(files, wrapper, separator, compression):
    expected = {f"{label}/{name}.jpg": content for (label, name), content in files.items()}
    expected |= {"first/1.jpg": b"1", "second/1.jpg": b"2"}
    contents = {wrapper + name: content for name, content in expected.items()}
    contents |= {"README.txt": b"Photos", "__MACOSX/first/._1.jpg": b"", f"{wrapper}first/": b""}
    contents = {name.replace("/", separator): content for name, content in contents.items()}
    with tempfile.TemporaryDirectory() as name:
        path = write_archive(Path(name, "photos.ZIP"), contents, compression)
        assert read_archive(path, problems := []) == expected and not problems


@settings(max_examples=60)
@given(st.floats(0, 1), st.binary(max_size=4))
def test_corrupt_archive_never_yields_wrong_bytes(fraction, replacement):
    contents = {"a/1.jpg": b"first" * 20, "b/2.jpg": b"second" * 20}
    with tempfile.TemporaryDirectory() as name:
        path = write_archive(Path(name, "photos.zip"), contents, zipfile.ZIP_DEFLATED)
        content = path.read_bytes()
        start = int(len(content) * fraction)
        suffix = content[start + len(replacement) :] if replacement else b""
        path.write_bytes(content[:start] + replacement + suffix)
        with contextlib.suppress(semisup.UserError):
            assert set(read_archive(path, []).values()) <= set(contents.values())


def test_unusable_members_are_problems(tmp_path):
    contents = {"a/1.jpg": b"1", "b/1.jpg": b"2", "b/2.jpg": b"intact", "../3.jpg": b"3"}
    path = write_archive(tmp_path / "photos.zip", contents | {"a\\1.jpg": b"4"})
    path.write_bytes(path.read_bytes().replace(b"intact", b"broken"))
    assert read_archive(path, problems := []) == {"a/1.jpg": b"1", "b/1.jpg": b"2"}
    assert [problem.path for problem in problems] == ["b/2.jpg", "../3.jpg", "a/1.jpg"]


def test_undeclared_names_are_utf_8_or_an_error(tmp_path):
    path = write_archive(tmp_path / "photos.zip", {"XXmeu.jpg": b"1"})
    content = path.read_bytes()
    path.write_bytes(content.replace(b"XX", "é".encode()))
    assert list(read_archive(path, [])) == ["émeu.jpg"]
    path.write_bytes(content.replace(b"XX", "éé".encode("cp437")))
    with pytest.raises(semisup.UserError, match="not UTF-8"):
        read_archive(path, [])


def test_archive_larger_than_free_space_raises(tmp_path):
    path = write_archive(tmp_path / "photos.zip", {"1.jpg": bytes(1000)}, zipfile.ZIP_DEFLATED)
    with (
        mock.patch("shutil.disk_usage", return_value=mock.Mock(free=999)),
        pytest.raises(semisup.UserError, match="TMPDIR"),
    ):
        read_archive(path, [])


def test_paths_resolve_and_errors_name_the_archive(tmp_path):
    table = write_archive(tmp_path / "table.zip", {"data/pixels.csv": b"pixels"})
    split = write_archive(tmp_path / "split.zip", {"test/a/1.jpg": b"1"})
    assert list(read_archive(split, [])) == ["test/a/1.jpg"]
    with extract_archives([]) as resolve_path:
        assert (resolve_path(None), resolve_path("tfds:mnist")) == (None, "tfds:mnist")
        extracted = resolve_path(table)
        assert extracted == resolve_path(table / "data/pixels.csv")
        assert extracted.read_bytes() == b"pixels"
    assert not extracted.exists()
    with pytest.raises(semisup.UserError, match=r"split\.zip/missing"):
        read_archive(split / "missing", [])


def test_prepare_reads_archive_like_its_directory(image_directory, prepared_data, tmp_path):
    files = list_images(image_directory)
    contents = {f"photos/{name}": file.read_bytes() for name, file in files.items()}
    semisup.prepare(write_archive(tmp_path / "photos.zip", contents), tmp_path / "data")
    dataset, expected = map(semisup.open_dataset, (tmp_path / "data", prepared_data))
    assert (dataset.name, dataset.paths) == ("photos", expected.paths)
    assert dataset.compute_fingerprint() == expected.compute_fingerprint()
