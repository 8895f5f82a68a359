"""`read_source`: several tables, several unlabelled sources, and options that do not apply."""

import pytest

from semisup.data.sources.dispatch import read_source
from semisup.data.sources.label_rows import ColumnNames
from semisup.errors import UserError
from tests import generated


@pytest.fixture
def read_files(tmp_path, monkeypatch):
    """A function that writes `files` and reads a source. It returns {path: "split/label"}."""
    monkeypatch.chdir(tmp_path)

    def read_files(files, source="in", labels=(), unlabelled=(), problems=None, **names):
        for path, text in files.items():
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_text(text)
        problems = [] if problems is None else problems
        options = {"labels": labels, "unlabelled": unlabelled, "column_names": ColumnNames(**names)}
        entries = read_source(source, problems, **options)
        return {entry.path: f"{entry.split}/{entry.label or ''}" for entry in entries}

    return read_files


@pytest.mark.parametrize(
    "tables",
    [
        {"first.csv": "train/1.png,a\ntrain/2.png,b", "second.csv": "test/1.png,b"},
        {"in/train/metadata.csv": "1.png,a\n2.png,b", "in/test/metadata.csv": "1.png,b"},
        {"train_labels.csv": "1.png,a\n2.png,b", "test_labels.csv": "1.png,b"},
        {"in/lists/all.csv": "../train/1.png,a\n../train/2.png,b\n../test/1.png,b"},
        {"all.csv": "file,label,data set\n1.png,a,train\n2.png,b,train\n1.png,b,test"},
    ],
    ids=["repeated", "per-split", "named", "parent", "column"],
)
def test_tables_label_their_own_split(read_files, tables):
    images = dict.fromkeys(["in/train/1.png", "in/train/2.png", "in/test/1.png"], "")
    expected = {"train/1.png": "train/a", "train/2.png": "train/b", "test/1.png": "test/b"}
    assert read_files(images | tables, labels=list(tables)) == expected


def test_table_names_are_splits_of_a_flat_directory(read_files):
    files = {"in/1.png": "", "in/2.png": "", "train.txt": "1.png a", "test.txt": "2.png a"}
    result = read_files(files, labels=["train.txt", "test.txt"])
    assert result == {"1.png": "train/a", "2.png": "test/a"}


def test_conflict_between_tables_names_both(read_files):
    files, problems = {"in/1.png": "", "x.csv": "1.png,a", "y.csv": "1.png,b"}, []
    assert read_files(files, labels=["x.csv", "y.csv"], problems=problems) == {"1.png": "train/"}
    assert problems == [("conflicting_rows", "1.png", "x.csv, row 1: a, y.csv, row 1: b")]


def test_path_that_matches_from_source_and_from_table_is_rejected(read_files):
    files = {"in/1.png": "", "in/more/1.png": "", "in/more/labels.csv": "1.png,a"}
    with pytest.raises(UserError, match=r"could be 1\.png or more/1\.png"):
        read_files(files, labels=["in/more/labels.csv"])


@pytest.mark.parametrize(("directory", "expected"), [("a", "train/a"), ("camera", "train/")])
def test_split_without_rows_uses_its_class_directories(read_files, directory, expected):
    training_path = f"train/{directory}/images/1.png"
    files = dict.fromkeys([f"in/{training_path}", "in/val/images/2.png"], "")
    files["in/val/boxes.txt"] = "2.png\ta\t0\t3\t60\t61\n"
    result = read_files(files, labels=["in/val/boxes.txt"])
    assert result == {training_path: expected, "val/images/2.png": "validation/a"}


def test_images_are_listed_by_content(read_files, tmp_path):
    for name in ("download", "ann.smiling"):
        generated.write_image(tmp_path / "image.gif", 0)
        (tmp_path / "in/a").mkdir(parents=True, exist_ok=True)
        (tmp_path / "image.gif").rename(tmp_path / "in/a" / name)
    expected = {"a/ann.smiling": "train/a", "a/download": "train/a"}
    assert read_files({"in/a/README": "Notes", "in/a/notes.txt": "Notes"}) == expected
    files = {"labels.csv": "ann.smiling,a\ndownload,a"}
    assert read_files(files, labels=["labels.csv"]) == expected


def test_every_unlabelled_source_is_appended(read_files):
    files = {"train.csv": "emotion,pixels\n0,1 2 3 4", "test.csv": "pixels\n1 2 3\n4 3 2 1"}
    files |= {"x/more/1.png": "", "y/more/1.png": ""}
    problems = []
    pools = ["test.csv", "x/more", "y/more"]
    assert read_files(files, "train.csv", unlabelled=pools, problems=problems) == {
        "image0000000": "train/0",
        "test.csv/image0000001": "train/",
        "more/1.png": "train/",
        "more (3)/1.png": "train/",
    }
    assert [problem.path for problem in problems] == ["test.csv/image0000000"]


@pytest.mark.parametrize(
    ("source", "options"),
    [
        ("in", {"path_column": "x"}),
        ("in", {"label_column": "x"}),
        ("in", {"subject_column": "x"}),
        ("train.rec", {"label_column": "x"}),
        ("pixels.csv", {"path_column": "x"}),
        ("pixels.csv", {"subject_column": "x"}),
        ("pixels.csv", {"labels": ["pixels.csv"]}),
    ],
)
def test_option_that_does_not_apply_is_rejected(read_files, source, options):
    files = {"in/a/1.png": "", "train.rec": "", "pixels.csv": "label,pixels\na,1 2 3 4"}
    with pytest.raises(UserError, match=f"`{next(iter(options))}`"):
        read_files(files, source, **options)


def test_leading_zeros_are_restored_from_another_table(read_files):
    files = {"in/1.png": "", "in/2.png": "", "x.csv": "1.png,007", "y.csv": "2.png,7"}
    assert set(read_files(files, labels=["x.csv", "y.csv"]).values()) == {"train/007"}
