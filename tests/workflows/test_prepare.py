"""`prepare`, on directories of images."""

import csv
import json
import shutil

import pytest

import semisup
from semisup.cli import main
from semisup.cli.output import print_json
from semisup.data.images import decode_image
from semisup.data.stage import build_initial_stage
from tests import generated


def prepare_files(tmp_path, paths, **options):
    """Writes images at `paths` and prepares them. Returns {path: (split, class name)}."""
    for seed, path in enumerate(paths):
        generated.write_image(tmp_path / "in" / path, seed)
    semisup.prepare(tmp_path / "in", tmp_path / "out", holdout=0, **options)
    dataset = semisup.open_dataset(tmp_path / "out")
    names = (*dataset.classes, None)
    rows = zip(dataset.paths, dataset.splits, dataset.labels, strict=True)
    return {path: (split, names[label]) for path, split, label in rows}


def test_prepare_normalises_names_and_ignores_hidden_files(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "Thumbs.db").write_bytes(b"junk")
    expected = {
        "Training/happy/a.JPG": ("train", "happy"),
        "Training/happy/2020/b.webp": ("train", "happy"),
        "Training/müde/c.png": ("train", "müde"),
        "Training/unlabeled/d.png": ("train", None),
        "val/Happy /e.bmp": ("validation", "happy"),
        "test/f.png": ("test", None),
        "unlabelled/g.png": ("train", None),
    }
    hidden_paths = ["__MACOSX/Training/happy/a.png", "Training/happy/._a.png", ".cache/x.png"]
    assert prepare_files(tmp_path, [*expected, *hidden_paths]) == expected


def test_prepare_accepts_class_named_train(tmp_path):
    result = prepare_files(tmp_path, ["car/a.png", "train/b.png"])
    assert result["train/b.png"] == ("train", "train")


def test_prepare_rejects_mixed_split_and_class_directories(tmp_path):
    with pytest.raises(semisup.UserError, match=r"look like splits.*extra"):
        prepare_files(tmp_path, ["train/a/1.png", "test/a/2.png", "extra/3.png"])


def test_unlabelled_directory_inside_source_is_not_a_class(tmp_path):
    result = prepare_files(tmp_path, ["a/1.png", "more/x/2.png"], unlabelled=tmp_path / "in/more")
    assert result == {"a/1.png": ("train", "a"), "more/x/2.png": ("train", None)}


def test_unlabelled_directory_does_not_override_label_table(tmp_path, caplog):
    (tmp_path / "labels.csv").write_text("path,label\n1.png,a\n")
    result = prepare_files(
        tmp_path, ["1.png", "2.png"], labels=tmp_path / "labels.csv", unlabelled=tmp_path / "in"
    )
    assert result == {"1.png": ("train", "a"), "2.png": ("train", None)}
    assert "Training needs at least two" in caplog.text


def test_problems_are_reported_and_duplicates_excluded(image_directory, tmp_path, caplog):
    source = shutil.copytree(image_directory, tmp_path / "in")
    (source / "train/rows/empty.png").touch()
    shutil.copy(source / "train/rows/01.png", source / "train/checks/duplicate.png")
    decode_image(source / "test/rows/03.png").save(source / "train/rows/leak.bmp")
    summary = semisup.prepare(source, tmp_path / "out")

    problems = csv.DictReader((tmp_path / "out/problems.csv").read_text().splitlines())
    assert problems.fieldnames == ["kind", "path", "detail"]
    assert [(row["kind"], row["path"]) for row in problems] == [
        ("unreadable", "train/rows/empty.png"),
        ("copy_across_splits", "test/rows/03.png"),
        ("conflicting_copies", "train/checks/duplicate.png"),
    ]
    assert summary["splits"]["train"]["per_class"] == {"checks": 31, "columns": 20, "rows": 11}
    assert "train/rows/empty.png" in caplog.text

    dataset = semisup.open_dataset(tmp_path / "out")
    leaked_id = dataset.paths.index("train/rows/leak.bmp")
    assert leaked_id not in build_initial_stage(dataset).pool_ids
    assert leaked_id in build_initial_stage(dataset, keep_held_out_copies=True).labelled_ids


def test_holdout_ignores_file_names_and_warns_if_small(image_directory, tmp_path, caplog):
    summary = semisup.prepare(image_directory / "train", tmp_path / "first")
    assert summary["splits"]["test"]["per_class"] == {"checks": 6, "columns": 4, "rows": 2}
    assert "only 12 labelled images, too few to compare similar models" in caplog.text

    renamed_source = shutil.copytree(image_directory / "train", tmp_path / "renamed")
    for path in list(renamed_source.glob("*/*")):
        path.rename(path.with_stem(path.stem[::-1] + "x"))
    semisup.prepare(renamed_source, tmp_path / "second")
    datasets = (semisup.open_dataset(tmp_path / name) for name in ("first", "second"))
    first, second = (set(dataset.digests[dataset.splits == "test"]) for dataset in datasets)
    assert first == second


def test_failed_prepare_overwrites_nothing_and_leaves_no_files(image_directory, tmp_path):
    (tmp_path / "notes.txt").write_text("existing")
    with pytest.raises(semisup.UserError, match="not empty"):
        semisup.prepare(image_directory, tmp_path)
    (tmp_path / "pixels.csv").write_text(
        "label,pixels,split\n" + "a,1 2 3 4,train\n" * 500 + "a,1 2 3 4,x"
    )
    with pytest.raises(semisup.UserError, match="row 502: 'x' is not a split"):
        semisup.prepare(tmp_path / "pixels.csv", tmp_path / "out")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["notes.txt", "pixels.csv"]


def test_prepare_removes_stale_staging_files_and_is_idempotent(image_directory, tmp_path):
    (tmp_path / ".data.semisup-partial/new/labels").mkdir(parents=True)
    summary = semisup.prepare(image_directory, tmp_path / "data")
    assert [path.name for path in tmp_path.iterdir()] == ["data"]
    assert semisup.prepare(image_directory, tmp_path / "data") == summary
    with pytest.raises(semisup.UserError, match="already exists"):
        semisup.prepare(image_directory / "train", tmp_path / "data")
    assert len(semisup.open_dataset(tmp_path / "data")) == summary["images"]


def test_command_reads_every_table_and_reports_unused_holdout(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, split in enumerate(("train", "test")):
        generated.write_image(tmp_path / f"in/{split}/1.png", seed)
        (tmp_path / f"{seed}.csv").write_text(f"path,label\n{split}/1.png,a\n")
    assert main(["prepare", "in", "out", "--labels=0.csv", "--labels=1.csv", "--holdout=.5"]) == 0
    output = capsys.readouterr()
    assert [split["labelled"] for split in json.loads(output.out)["splits"].values()] == [1, 1]
    assert "The holdout is not applied" in output.err


def test_conflicting_options_are_rejected(tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["prepare", "in", "out", "--landmarks=a.csv", "--landmarks=b.csv"])
    assert "--landmarks takes one value" in capsys.readouterr().err
    with pytest.raises(semisup.UserError, match="`holdout_people` has no effect"):
        semisup.prepare(tmp_path, tmp_path / "out", holdout=0, holdout_people=True)


def test_printed_line_count_does_not_grow_with_classes(capsys):
    classes = [f"é {index}" for index in range(5749)]
    splits = {"train": {"labelled": 5749, "per_class": dict.fromkeys(classes, 1)}}
    summary = {"classes": classes, "splits": splits, "problems": {}}
    print_json(summary)
    output = capsys.readouterr().out
    assert (json.loads(output), output.count("\n")) == (summary, 10)
