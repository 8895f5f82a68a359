import csv
import io
import json
import shutil
from collections import Counter
from unittest import mock

import numpy as np
import pytest

import semisup
from semisup.cli import main
from semisup.runs.directory import Run
from semisup.runs.lineage import is_from_scratch
from semisup.training.builder import build_components
from semisup.training.trainer import Trainer, TrainerOptions
from semisup.workflows.label import run_labelling
from tests import generated

pytestmark = pytest.mark.xdist_group("faces")


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def parse_identity(path):
    return int(path.rpartition("/P")[2].partition("_")[0])


def label_until_step_zero(*arguments, **keywords):
    """Runs `label` until the next run has been created, and interrupts it before training."""

    def build_interrupting_components(*arguments):
        interrupt = mock.Mock(side_effect=KeyboardInterrupt)
        return build_components(*arguments)._replace(open_batches=interrupt)

    options = TrainerOptions(build_components=build_interrupting_components)
    with pytest.raises(KeyboardInterrupt):
        run_labelling(*arguments, **keywords, options=options)


def test_successive_rounds_with_corrections(face_workspace, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = shutil.copytree(face_workspace / "data", tmp_path / "data")
    run = face_workspace / "run"
    original_files = read_files(run)
    generated.write_faces(tmp_path / "may", (*range(8), *range(50, 58)), range(20, 26))
    generated.write_faces(tmp_path / "may", (100,), (1,))  # A duplicate of a test image.
    (tmp_path / "may/P9_broken.png").write_bytes(b"")
    (tmp_path / "labels.csv").write_text("path,label\nP0_0020.png,P5\nP57_0020.png,Ada\n")

    # The first round is interrupted, then resumed.
    command = ["label", str(run), "may", "--workdir=second", "--labels=labels.csv", "--data=data"]
    command += ["--config.steps=20"]
    with mock.patch.object(Trainer, "run_stages", side_effect=KeyboardInterrupt):
        assert main(command) == 130
    assert main(command) == 0
    stdout, stderr = capsys.readouterr()
    assert "test auc: " in stderr and " before, " in stderr
    assert read_files(run) == original_files
    rows = {row["path"]: row for row in csv.DictReader(io.StringIO(stdout))}
    assert rows.pop("may/P9_broken.png")["status"] == "unreadable"
    assert rows.pop("may/P0/P0_0020.png")["label"] == "P5"
    assert rows.pop("may/P100/P100_0001.png")["label"] == "P100"
    outcomes = [(parse_identity(path), row["label"], row["status"]) for path, row in rows.items()]
    assert all(name == f"P{identity}" for identity, name, _ in outcomes if identity < 8)
    assert {name for identity, name, _ in outcomes if identity == 57} == {"Ada"}
    pairs = Counter((identity, name) for identity, name, status in outcomes if status == "new")
    discovered = dict(pairs.keys())
    assert len(discovered) == len(set(discovered.values())) == len(pairs) >= 4
    assert min(discovered) >= 50
    stage = Run.open("second").read_final_stage()
    assert (len(stage.pool_ids), stage.discovered_class_count) == (288 + 96, len(discovered))

    # A round with nothing new copies the run.
    repeated = semisup.label("second", "may", "same", labels="labels.csv")
    assert repeated.before == repeated.after
    assert len(Run.open("same").list_added_directories()) == 1
    assert all(rows[a.path]["label"] == (a.label or "") for a in repeated.images if a.path in rows)
    np.testing.assert_equal(
        *(generated.read_checkpoint_arrays(tmp_path / name) for name in ("same", "second"))
    )
    with pytest.raises(semisup.UserError, match="holds another run or round"):
        semisup.label("second", "may/P1", "same")

    # The next round applies merges and removals.
    (renamed, renamed_class), (removed, removed_class), *_ = discovered.items()
    merges = [(renamed_class, "Grace"), ("P1", "P2")]
    semisup.relabel("second", merge=merges, remove=[removed_class, "P3"])
    images, names = generated.make_faces((renamed, removed, 2, 3), range(30, 34))
    third = semisup.label("second", images, "third", overrides={"steps": 20})
    expected = {f"P{renamed}": "Grace", f"P{removed}": None, "P2": "P2", "P3": None}
    assert [assignment.label for assignment in third.images] == [expected[name] for name in names]
    assert {assignment.round for assignment in third.images} == {2}

    # The last run needs neither its parent nor its original location.
    shutil.rmtree("second")
    (tmp_path / "third").rename(tmp_path / "moved")
    labels = {issue.label for issue in semisup.audit("moved", data)}
    assert {"Ada", "Grace"} <= labels
    assert not {"P1", "P3", renamed_class, removed_class} & labels


def test_resume_is_bit_exact_after_each_phase(face_workspace, tmp_path):
    images, _ = generated.make_faces((0, 1, 50), range(40, 44))
    uninterrupted, interrupted = tmp_path / "uninterrupted", tmp_path / "interrupted"
    first_components = {}

    def build_shared_components(config, dataset, stage):
        components = build_components(config, dataset, stage)
        first = first_components.setdefault(stage.labels.tobytes(), components)
        return components._replace(init_state=first.init_state, train_step=first.train_step)

    def label(directory, **options):
        options = TrainerOptions(build_components=build_shared_components, **options)
        overrides = {"steps": 4, "augment.on": "device"}
        run = face_workspace / "run"
        return run_labelling(run, images, directory, overrides=overrides, options=options)

    expected = label(uninterrupted)

    # The run's files exist, but neither its first checkpoint nor its assignments do.
    with (
        mock.patch("semisup.training.successor_run.save_checkpoint", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        label(interrupted)
    assert Run.exists(interrupted)
    assert "images" not in json.loads((interrupted / "label.json").read_text())
    # Only step 0 is saved.
    with pytest.raises(KeyboardInterrupt):
        label(interrupted, should_stop=mock.Mock(side_effect=KeyboardInterrupt))
    assert generated.read_checkpoint_arrays(interrupted)["['step']"] == 0
    with pytest.raises(semisup.TrainingInterrupted, match="step 2 of 4"):
        label(interrupted, should_stop=lambda step: step == 2)

    assert label(interrupted) == expected
    np.testing.assert_equal(*map(generated.read_checkpoint_arrays, (interrupted, uninterrupted)))
    assert Run.open(interrupted).read_result() == Run.open(uninterrupted).read_result()


def test_closed_round_leaves_unknown_identities_undecided(face_workspace, tmp_path):
    images, _ = generated.make_faces(range(60, 100), range(2))
    label_until_step_zero(face_workspace / "run", images, tmp_path, open_set=False)
    stage = Run.open(tmp_path).read_stage(0)
    scored_ids = stage.pseudo_label_records.ids
    assert (len(scored_ids), stage.discovered_class_count) == (80, 0)
    assert np.isin(scored_ids, stage.labelled_ids).mean() <= 0.1


@pytest.mark.parametrize(
    ("keywords", "parent_from_scratch", "expected_warm"),
    [({}, True, False), ({}, False, True), ({"warm": True}, True, True)],
)
def test_next_run_starts_from_scratch_only_if_parent_did(
    keywords, parent_from_scratch, expected_warm, face_workspace, tmp_path
):
    parent = shutil.copytree(face_workspace / "run", tmp_path / "run")
    with np.load(parent / "learnt.npz") as file:
        lineage = dict(file)
    assert lineage["afresh"]
    np.savez(parent / "learnt.npz", **lineage | {"afresh": parent_from_scratch})
    images, _ = generated.make_faces(range(2), (40,))
    label_until_step_zero(parent, images, tmp_path / "next", **keywords)

    probes = generated.make_faces(range(2), (41,))[0][..., None]
    before, after = (
        semisup.load_model(run).compute_embeddings(probes) for run in (parent, tmp_path / "next")
    )
    assert np.allclose(before, after, atol=1e-5) == expected_warm
    next_run = Run.open(tmp_path / "next")
    assert (next_run.config.head.ramp == 0) == expected_warm
    assert is_from_scratch(next_run) != expected_warm
    assert len(next_run.read_stage(0).labelled_ids) == 290
