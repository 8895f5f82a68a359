"""`build_initial_stage`."""

import numpy as np
import pytest

import semisup
from semisup.data.stage import build_initial_stage
from tests import generated

CLASS_SIZES = (90, 50, 30, 15, 10, 4, 1)


@pytest.fixture(scope="module")
def imbalanced_dataset():
    images, _ = generated.make_arrays(200)
    return semisup.from_arrays(images, np.repeat(range(7), CLASS_SIZES), holdout=0)


def test_default_keeps_all_labels_and_warns_about_small_classes(imbalanced_dataset, caplog):
    assert tuple(build_initial_stage(imbalanced_dataset).label_counts) == CLASS_SIZES
    assert "fewer than 2 training labels: 6 (1)." in caplog.text


def test_labels_per_class_selects_nested_seeded_subsets(imbalanced_dataset):
    stage = build_initial_stage(imbalanced_dataset, labels_per_class=10)
    assert stage.label_counts.tolist() == [10, 10, 10, 10, 10, 4, 1]
    assert len(stage.pool_ids) == 200
    smaller = build_initial_stage(imbalanced_dataset, labels_per_class=3)
    assert set(smaller.labelled_ids) < set(stage.labelled_ids)
    reseeded = build_initial_stage(imbalanced_dataset, labels_per_class=10, split_seed=1)
    assert set(reseeded.labelled_ids) != set(stage.labelled_ids)


def test_labelled_fraction_keeps_at_least_one_label_per_class(imbalanced_dataset):
    stage = build_initial_stage(imbalanced_dataset, labelled_fraction=0.2)
    assert stage.label_counts.tolist() == [18, 10, 6, 3, 2, 1, 1]


def test_pool_can_exclude_labelled_images(imbalanced_dataset):
    stage = build_initial_stage(
        imbalanced_dataset, labels_per_class=10, pool_includes_labelled=False
    )
    assert sorted([*stage.labelled_ids, *stage.pool_ids]) == list(range(200))


def test_label_noise_is_exact_and_skips_validation(imbalanced_dataset):
    stage = build_initial_stage(imbalanced_dataset, label_noise=0.25, validation_fraction=0.2)
    assert len(stage.validation_ids) == 18 + 10 + 6 + 3 + 2
    assert not set(stage.validation_ids) & set(stage.pool_ids)
    clean_labels = imbalanced_dataset.labels[stage.labelled_ids]
    assert (stage.labels != clean_labels).sum() == round(0.25 * 161)


def test_single_class_is_rejected():
    dataset = semisup.from_arrays(generated.make_arrays(9)[0], ["a"] * 9)
    with pytest.raises(semisup.UserError, match="at least two classes"):
        build_initial_stage(dataset)
