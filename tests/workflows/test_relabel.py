"""`relabel`: corrections, splits, merges, removals, undoing them, and finding a run's data."""

import csv
import json
import shutil

import pytest

import semisup
from semisup.cli import main
from semisup.data.stage import build_initial_stage
from semisup.runs.directory import Run
from tests import generated
from tests.workflows.label_tables import read_labels, write_table

pytestmark = pytest.mark.xdist_group("faces")


@pytest.fixture
def data(face_workspace, tmp_path):
    return shutil.copytree(face_workspace / "data", tmp_path / "data")


def test_relabel_changes_adds_and_clears_only_the_listed_labels(data, tmp_path):
    before = read_labels(data)
    text = "file,label\nP0_0000.png, p1\nP0_0004,=Ada\nP0_0005.png,(none)\nP0_0006.png,\n"
    result = semisup.relabel(data, write_table(tmp_path, text))
    assert (result["changed"], result["cleared"], result["new_classes"]) == (2, 1, ["=Ada"])
    changes = {"0000": "P1", "0004": "=Ada", "0005": ""}
    expected = before | {f"train/P0/P0_{index}.png": label for index, label in changes.items()}
    assert read_labels(data) == expected
    assert semisup.relabel(data, write_table(tmp_path, "path,label\nP0_0005.png,P0"))["added"] == 1


def test_relabel_restores_leading_zeros_that_a_spreadsheet_dropped(tmp_path):
    names = "0045/001", "0045/002", "099/003", "7/004", "007/005", "0099/006"
    for seed, name in enumerate(names):
        generated.write_image(tmp_path / f"source/{name}.png", seed)
    semisup.prepare(tmp_path / "source", data := tmp_path / "data", holdout=0)
    assert not semisup.relabel(data, write_table(tmp_path, "path,label\n3,45\n1,7"))["new_classes"]
    labels = read_labels(data)
    assert (labels["099/003.png"], labels["0045/001.png"]) == ("0045", "7")
    semisup.relabel(data, write_table(tmp_path, "path,label\n2,099"), create="099")
    with pytest.raises(semisup.UserError, match="99 could be the class 0099 or 099"):
        semisup.relabel(data, write_table(tmp_path, "path,label\n4,99"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,label\nP0_0000.png,P1\nnowhere.png,P1", "row 3: the image 'nowhere.png' is not in"),
        ("path,label\nP0_0000.png,P1\nP0_0000.png,P2", "rows 2 and 3 give .* different labels"),
        ("a,b\n1,2", "contains no recognised table"),
    ],
)
def test_relabel_with_an_invalid_table_changes_nothing(text, message, data, tmp_path):
    before = read_labels(data)
    with pytest.raises(semisup.UserError, match=message):
        semisup.relabel(data, write_table(tmp_path, text))
    assert read_labels(data) == before


def test_relabel_chains_merges_and_excludes_removed_classes_from_the_pool(data):
    before = read_labels(data)
    semisup.relabel(data, merge=[("p1", "P2")])
    assert semisup.relabel(data, merge=[("P2", "Both")], remove="P3")["removed"] == 12
    dataset, new_names = semisup.open_dataset(data), {"P1": "Both", "P2": "Both", "P3": ""}
    assert read_labels(data) == {path: new_names.get(name, name) for path, name in before.items()}
    assert dataset.renamed == {name.lower(): new_name for name, new_name in new_names.items()}
    pool_ids = build_initial_stage(dataset).pool_ids
    assert not any("/P3/" in dataset.paths[example_id] for example_id in pool_ids)
    with pytest.raises(semisup.UserError, match="Unknown class 'P44'"):
        semisup.relabel(data, remove=["P44"])


def read_splits(data):
    dataset = semisup.open_dataset(data)
    return dict(zip(dataset.paths, dataset.splits, strict=True))


def read_state(data):
    dataset = semisup.open_dataset(data)
    return dataset.compute_fingerprint(), dataset.corrected, dataset.renamed


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*.*") if path.name != ".lock"}


def test_typo_needs_confirmation_before_anything_is_written(data, tmp_path, capsys):
    semisup.relabel(data, merge=[("P1", "frog")])
    before = read_files(data)
    table = write_table(tmp_path, "path,label\nP0_0000.png,P2\nP0_0004.png,frgo\nP0_0005.png,P24")
    command = ["relabel", str(data), str(table), "--remove", "P3"]
    assert main(command) == 2
    message = capsys.readouterr().err
    assert "'frgo' (for 'frog'?). " in message and "--create=frgo" in message
    assert read_files(data) == before
    assert main([*command, "--create", "frgo"]) == 0
    assert json.loads(capsys.readouterr().out)["new_classes"] == ["P24", "frgo"]


def test_undo_restores_each_earlier_state(data, tmp_path):
    table = write_table(tmp_path, "path,label,split\nP0_0000.png,P9,test\nP0_0004.png,(none),")
    edits = [{"sheet": table}, {"merge": [("P1", "P2")]}, {"remove": ["P2", "P100"]}]
    states = []
    for edit in edits:
        states.append(read_state(data))
        semisup.relabel(data, **edit)
    assert semisup.relabel(data, undo=True)["restored"] == 24 + 6
    assert read_state(data) == states.pop()
    semisup.relabel(data, remove="P4")
    semisup.relabel(data, undo=True)
    while states:
        assert main(["relabel", str(data), "--undo"]) == 0
        assert read_state(data) == states.pop()
    with pytest.raises(semisup.UserError, match="has no edit to undo"):
        semisup.relabel(data, undo=True)


def test_undo_restores_edits_that_have_no_history_record(data):
    states = []
    for edit in ({"merge": [("P1", "P2")]}, {"remove": "P100"}):
        states.append(read_state(data))
        semisup.relabel(data, **edit)
    shutil.rmtree(data / "labels/history")
    while states:
        semisup.relabel(data, undo=True)
        assert read_state(data) == states.pop()


def test_labelling_a_removed_image_restores_its_split(data, tmp_path, caplog):
    semisup.relabel(data, remove=["P0", "P100"])
    semisup.relabel(data, merge=[("P1", "P2")])
    table = write_table(tmp_path, "path,label\nP0_0000.png,P2\nP100_0001.png,P101\nP0_0004.png,P0")
    paths = "train/P0/P0_0000.png", "test/P100/P100_0001.png", "train/P0/P0_0004.png"
    assert semisup.relabel(data, table)["restored"] == 2
    assert [read_splits(data)[path] for path in paths] == ["train", "test", "removed"]
    assert "['p0'] were removed" in caplog.text
    assert semisup.relabel(data, table, create="P0")["new_classes"] == ["P0"]
    assert read_splits(data)[paths[2]] == "train"


def test_split_column_moves_training_images_only(data, tmp_path, caplog):
    semisup.relabel(data, write_table(tmp_path, "path,label\nP0_0000,(none)\nP0_0006,(none)"))
    before = read_splits(data)
    rows = "P0_0000,P0,test", "P0_0004,,validation", "P0_0006,,test", "P100_0001,P100,train"
    table = write_table(tmp_path, "\n".join(["path,label,split", *rows]))
    assert semisup.relabel(data, table)["moved"] == 2
    moved = {"train/P0/P0_0000.png": "test", "train/P0/P0_0004.png": "validation"}
    assert read_splits(data) == before | moved
    assert "P0_0006.png, keep their split" in caplog.text
    assert "P100_0001.png, keep their split" in caplog.text


def test_test_split_request_cannot_divide_a_subject(tmp_path):
    for index in range(4):
        generated.write_image(tmp_path / f"source/{index}.png", index)
    table = write_table(tmp_path, "path,label,subject\n0,a,s\n1,b,t\n2,,t\n3,,t")
    semisup.prepare(tmp_path / "source", data := tmp_path / "data", labels=table, holdout=0)
    with pytest.raises(semisup.UserError, match=r"2.png cannot move to the test split"):
        semisup.relabel(data, write_table(tmp_path, "path,label,split\n2,a,test"))
    semisup.relabel(data, write_table(tmp_path, "path,label,split\n2,a,test\n1,,test"))
    assert list(read_splits(data).values()) == ["train", "test", "test", "test"]


def test_edited_label_column_of_an_audit_table_is_an_error(data, tmp_path, caplog):
    header = "path,label,suggestion,score,correction,split,notes"
    edited = write_table(tmp_path, f"{header}\nP0_0000.png,P7,,0.1,,train,blurred")
    with pytest.raises(semisup.UserError, match=r"'P7' for train/P0/P0_0000.png.*'correction'"):
        semisup.relabel(data, edited)
    assert "Ignoring the columns ['notes']" in caplog.text

    # A table from before another edit is outdated, not edited.
    semisup.relabel(data, write_table(tmp_path, "path,label\nP0_0000.png,P7"), merge=[("P1", "P2")])
    rows = "P0_0000.png,P0,,0.1,,train,", "P1_0000.png,P1,,0.1,,train,", "P3_0000.png,P3,,0.9,P4,,"
    assert semisup.relabel(data, write_table(tmp_path, "\n".join([header, *rows])))["changed"] == 1
    assert "differs from the data in 1 rows" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"remove": "P1", "undo": True}, "`undo` cannot be combined"),
        ({"remove": "P1", "create": "frog"}, "`create` names 'frog'"),
        ({"remove": "P1", "data": "other"}, "`data` applies only to a run"),
    ],
)
def test_argument_without_an_effect_is_an_error(arguments, message, data):
    with pytest.raises(semisup.UserError, match=message):
        semisup.relabel(data, **arguments)


def test_file_name_can_contain_a_newline(tmp_path):
    names = "a/one\ntwo.png", "a/three\nfour.png", "b/five.png"
    for seed, name in enumerate(names):
        generated.write_image(tmp_path / "source" / name, seed)
    semisup.prepare(tmp_path / "source", data := tmp_path / "data", holdout=0)
    with (table := tmp_path / "table.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("path", "label"), (names[0], "b"), (names[1], "")])
    semisup.relabel(data, table)
    assert read_labels(data) == dict(zip(names, "bab", strict=True))


@pytest.fixture(params=["current", "0.4.0"])
def project(request, face_workspace, tmp_path):
    """A directory with `sets/data` and `runs/run`, as if the run had been trained there."""
    project = tmp_path / "project"
    shutil.copytree(face_workspace / "data", project / "sets/data")
    run = shutil.copytree(face_workspace / "run", project / "runs/run")
    manifest = json.loads((run / "run.json").read_text())
    assert manifest.pop("directory") == str(face_workspace / "run")
    manifest["data"]["source"] = str(project / "sets/data")
    if request.param == "current":
        manifest["directory"] = str(run)
    (run / "run.json").write_text(json.dumps(manifest))
    return project


@pytest.mark.parametrize("destination", ["copy", "project/backup", "."])
def test_copied_project_changes_its_own_data(destination, project, tmp_path):
    copy = tmp_path / destination
    for name in ("sets", "runs"):
        shutil.copytree(project / name, copy / name)
    before = read_files(project / "sets")
    result = semisup.relabel(copy / "runs/run", remove="P3")
    assert (result["removed"], result["directories"]) == (12, [str(copy / "sets/data")])
    assert read_files(project / "sets") == before
    assert Run.open(project / "runs/run").require_data_source() == str(project / "sets/data")


def test_moved_project_finds_its_data(project, tmp_path):
    moved = project.rename(tmp_path / "moved")
    assert Run.open(moved / "runs/run").require_data_source() == str(moved / "sets/data")
    shutil.rmtree(moved / "sets")
    with pytest.raises(semisup.UserError, match=r"is no longer at .* as `data`"):
        semisup.audit(moved / "runs/run")


def test_run_moved_alone_ignores_other_data_of_the_same_name(project, prepared_data, tmp_path):
    shutil.copytree(prepared_data, tmp_path / "other/sets/data")
    moved = (project / "runs").rename(tmp_path / "other/runs")
    assert Run.open(moved / "run").require_data_source() == str(project / "sets/data")


def test_copy_with_another_layout_never_changes_the_original(project, tmp_path):
    data = shutil.copytree(project / "sets/data", tmp_path / "copy/data")
    run = shutil.copytree(project / "runs/run", tmp_path / "copy/run")
    if Run.open(run).recorded_directory:
        assert semisup.relabel(run, remove="P3")["directories"] == [str(data)]
    else:
        with pytest.raises(semisup.UserError, match=r"or its copy .* as `data`"):
            semisup.relabel(run, remove="P3")
