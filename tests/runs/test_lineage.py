"""A run is never scored on images that its weights were trained on."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import semisup
from semisup.config.builders import build_first_stage
from semisup.data.stage import build_initial_stage
from semisup.runs import lineage
from semisup.runs.directory import Run
from semisup.runs.lineage import get_inherited_digests
from tests import generated
from tests.data import scenes

IMAGES, LABELS = generated.make_arrays(90, side=8)
DATASET = semisup.from_arrays(IMAGES, LABELS, holdout=0)


def test_inherited_labels_are_not_scored_after_data_is_split_again(tmp_path):
    overrides = {"steps": 1, "augment.on": "device", "validation_fraction": 0.2}
    config = semisup.load_config("quick:supervised", generated.TINY_OVERRIDES | overrides)
    first_data = semisup.from_arrays(IMAGES[:45], LABELS[:45])
    semisup.train(config, first_data, tmp_path / "1")
    trained_digests = first_data.digests[Run.open(tmp_path / "1").read_stage(0).labelled_ids]

    # The second run has none of the first run's images, and still passes on their digests.
    second_images, second_labels = generated.make_arrays(45, seed=1, side=8)
    second_data = semisup.from_arrays(second_images, second_labels + 3)
    semisup.train(config, second_data, tmp_path / "2", init=tmp_path / "1")
    third_data = semisup.from_arrays(IMAGES[::-1], LABELS[::-1], holdout=0.5)
    result = semisup.train(config, third_data, tmp_path / "3", init=tmp_path / "2")

    unseen = ~np.isin(third_data.digests, trained_digests)
    assert 0 < result["test"]["count"] == unseen[third_data.splits == "test"].sum() < 45
    assert semisup.evaluate(tmp_path / "3", third_data)["count"] == result["test"]["count"]
    with pytest.raises(semisup.UserError, match="trained on every test image"):
        trained_ids = np.flatnonzero(~unseen)
        test = third_data.images[trained_ids], third_data.labels[trained_ids]
        semisup.evaluate(tmp_path / "1", semisup.from_arrays(IMAGES[45:], LABELS[45:], test=test))

    # The identities are recognised by name and by image, two runs later.
    names = ["0"] * 3 + ["renamed"] * 3 + ["new"] * 3
    images = np.concatenate([IMAGES[45:50], third_data.images[trained_ids[:1]], IMAGES[50:53]])
    metrics = semisup.verify(tmp_path / "2", images=images, people=names)
    assert (metrics["trained_people"], metrics["trained_images"]) == (2, 1)
    validation_ids = Run.open(tmp_path / "3").read_stage(0).validation_ids
    assert len(validation_ids) == 9 and unseen[validation_ids].all()

    (tmp_path / "1/learnt.npz").unlink()
    assert set(get_inherited_digests(Run.open(tmp_path / "1"), first_data)) == set(trained_digests)


def write_untrained_run(directory, dataset, method="supervised", parent=None, **overrides):
    """Writes the files that precede a run's first checkpoint."""
    run = Run.plan(directory, semisup.load_config(f"quick:{method}", overrides), dataset)
    digests = get_inherited_digests(parent, dataset) if parent else np.zeros(0, np.uint64)
    stage = build_first_stage(run.config, dataset, digests)
    directory.mkdir(exist_ok=True)
    run.write_stage(stage, dataset)
    lineage.write_lineage(run, digests, stage, dataset, from_scratch=not parent, parent=parent)
    return run, stage


def get_scored_ids(run, dataset):
    return lineage.mask_leaked_labels(run, dataset).get_labelled_ids("test")


@pytest.mark.parametrize("make_image", [scenes.make_scene, scenes.make_invoice])
@pytest.mark.parametrize("first_quality", [90, 70], ids=["same_files", "encoded_again"])
def test_data_prepared_again_is_scored_on_exactly_the_unseen_images(
    make_image, first_quality, tmp_path
):
    arguments = [make_image(seed) for seed in range(48)], np.arange(48) % 3 + 1, np.arange(48) % 4
    first, sources = scenes.make_duplicated_dataset(*arguments)
    parent, stage = write_untrained_run(tmp_path / "parent", first, validation_fraction=0.25)
    is_unseen = ~np.isin(sources, sources[stage.labelled_ids])
    second, _ = scenes.make_duplicated_dataset(*arguments, first_quality, holdout=0.5)
    expected = np.flatnonzero(is_unseen & (second.splits == "test"))
    assert 0 < len(expected) < (second.splits == "test").sum()
    np.testing.assert_array_equal(get_scored_ids(parent, second), expected)

    child, stage = write_untrained_run(
        tmp_path / "child", second, parent=parent, validation_fraction=0.25
    )
    np.testing.assert_array_equal(get_scored_ids(child, second), expected)
    assert len(stage.validation_ids) and is_unseen[stage.validation_ids].all()


@pytest.mark.parametrize(("method", "expected_count"), [("supervised", 45), ("fixmatch", 0)])
def test_pool_images_are_scored_only_if_the_method_ignores_the_pool(
    method, expected_count, tmp_path
):
    pool_data = semisup.from_arrays(IMAGES[:45], LABELS[:45], unlabelled=IMAGES[45:], holdout=0)
    run, _ = write_untrained_run(tmp_path, pool_data, method)
    dataset = semisup.from_arrays(IMAGES[:45], LABELS[:45], test=(IMAGES[45:], LABELS[45:]))
    assert len(get_scored_ids(run, dataset)) == expected_count


def test_keep_held_out_copies_scores_the_whole_test_split(tmp_path):
    dataset = semisup.from_arrays(IMAGES[:60], LABELS[:60], test=(IMAGES[45:], LABELS[45:]))
    run, _ = write_untrained_run(tmp_path, dataset, keep_held_out_copies=True)
    assert len(get_scored_ids(run, dataset)) == 45
    other = semisup.from_arrays(IMAGES[:9], LABELS[:9], test=(IMAGES[45:], LABELS[45:]))
    assert len(get_scored_ids(run, other)) == 30


def test_run_without_lineage_file_is_reconstructed_from_its_first_stage(tmp_path, caplog):
    run, _ = write_untrained_run(tmp_path, DATASET)
    expected = lineage.read_trained_images(run)
    (tmp_path / "learnt.npz").unlink()
    assert lineage.is_from_scratch(run)
    assert set(lineage.read_trained_images(run, DATASET).digests) == set(expected.digests)
    assert lineage.read_trained_images(run).class_names.tolist() == ["0", "1", "2"]
    assert "its training images are unknown" in caplog.text


@given(st.integers(0, 99), st.integers(30, 90), st.booleans())
def test_validation_excludes_inherited_labels(seed, label_count, by_subject):
    subjects = (np.arange(90) // 6).astype(str) if by_subject else None
    child_data = dataclasses.replace(DATASET, subjects=subjects)
    parent_labels = np.where(np.arange(90) < label_count, child_data.labels, -1)
    parent_data = dataclasses.replace(child_data, labels=parent_labels)
    parent = build_initial_stage(parent_data, validation_fraction=0.2, split_seed=seed)
    digests = parent_data.digests[parent.labelled_ids]
    child = build_initial_stage(
        child_data, validation_fraction=0.2, split_seed=seed, inherited_digests=digests
    )
    assert len(child.validation_ids) >= min(len(parent.validation_ids), 18) > 0
    groups = child_data.get_subject_groups()
    assert not set(groups[child.validation_ids]) & set(groups[parent.labelled_ids])
    if label_count == 90:
        np.testing.assert_array_equal(child.validation_ids, parent.validation_ids)
