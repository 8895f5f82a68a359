"""Holdouts by example, by class and by subject."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import semisup
from semisup.data.partitioning import select_class_holdout, select_stratified_holdout
from semisup.data.stage import build_initial_stage
from tests.data.scenes import make_scene


@given(st.lists(st.integers(0, 40), min_size=1), st.floats(0, 0.99), st.randoms())
def test_stratified_holdout_keeps_duplicates_together_in_any_order(contents, fraction, random):
    digests = np.array(contents, np.uint64)
    labels = (digests % 3).astype(int)
    mask = select_stratified_holdout(labels, digests, fraction)
    assert not set(digests[mask]) & set(digests[~mask])
    assert set(labels[~mask]) == set(labels)
    order = np.array(random.sample(range(len(contents)), len(contents)))
    shuffled_mask = select_stratified_holdout(labels[order], digests[order], fraction)
    np.testing.assert_array_equal(shuffled_mask, mask[order])


@given(st.lists(st.integers(0, 9), min_size=1), st.floats(0, 0.99), st.randoms())
def test_class_holdout_selects_whole_classes_in_any_order(labels, fraction, random):
    labels, order = np.array(labels), random.sample(range(len(labels)), len(labels))
    digests = np.random.default_rng(0).integers(2**63, size=len(labels), dtype=np.uint64)
    mask = select_class_holdout(labels, digests, fraction)
    assert not set(labels[mask]) & set(labels[~mask])
    assert len(set(labels[~mask])) >= min(len(set(labels)), 2)
    shuffled_mask = select_class_holdout(labels[order], digests[order], fraction)
    np.testing.assert_array_equal(shuffled_mask, mask[order])


def test_holdout_people_rejects_a_test_split_with_training_identities():
    images = np.stack([make_scene(seed) for seed in range(4)])
    training = images[:2], ["Ada", "Bob"]
    dataset = semisup.from_arrays(*training, test=(images[2:], ["Cy", "Di"]), holdout_people=True)
    assert dataset.splits.tolist() == ["train", "train", "test", "test"]
    with pytest.raises(semisup.UserError, match="1 of its identities, such as Bob"):
        semisup.from_arrays(*training, test=(images[2:], ["Bob", "Di"]), holdout_people=True)


def test_subjects_stay_in_one_split_through_holdout_validation_and_relabel(tmp_path):
    rows = ["path,label,Subject ID"]
    for index in range(60):
        make_scene(index).save(tmp_path / f"{index}.png")
        label = "ab"[index % 2] if index < 50 and index % 5 else ""
        rows.append(f"{index}.png,{label},{'sS'[index % 2]}{index // 5}")
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    semisup.prepare(tmp_path, tmp_path / "data", labels=tmp_path / "labels.csv")
    before = semisup.open_dataset(tmp_path / "data")
    stage = build_initial_stage(before, validation_fraction=0.25)
    selections = before.splits == "test", stage.validation_ids, stage.pool_ids
    subject_sets = [set(before.subjects[selection]) for selection in selections]
    assert [len(subjects) for subjects in subject_sets] == [2, 2, 8]
    assert len(set.union(*subject_sets)) == 12

    # This image is unlabelled, but its subject has training labels, so it must not move.
    training_path = before.paths[np.setdiff1d(stage.pool_ids, stage.labelled_ids)[0]]
    table_path = tmp_path / "corrections.csv"
    table_path.write_text(f"path,label,split\n55.png,a,validation\n{training_path},b,val")
    assert semisup.relabel(tmp_path / "data", table_path)["added"] == 2
    after = semisup.open_dataset(tmp_path / "data")
    moved_mask = after.splits != before.splits
    assert after.subjects[moved_mask].tolist() == ["s11"] * 5
    assert set(after.splits[moved_mask]) == {"validation"}
