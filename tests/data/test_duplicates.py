"""Duplicate groups: no split divides one, and similar images of one class are not one."""

import csv
import dataclasses
from unittest import mock

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

import semisup
from semisup.data import duplicates
from semisup.data.dataset import concatenate_datasets
from semisup.data.stage import build_initial_stage
from tests.data import scenes
from tests.data.scenes import make_scene


def test_near_duplicates_are_reported_and_excluded_from_training(tmp_path):
    originals = {
        f"{split}/{'ab'[index % 2]}/{index}.png": make_scene(index)
        for index, split in enumerate(["train"] * 16 + ["test"] * 3)
    }
    near_duplicates: dict[str, Image.Image] = {
        "train/a/smaller.jpg": make_scene(16).resize((50, 50)),
        "unlabelled/recompressed.jpg": make_scene(17),
        "train/a/brighter.png": ImageEnhance.Brightness(make_scene(18)).enhance(1.2),
    }
    for path, image in (originals | near_duplicates).items():
        (tmp_path / "photos" / path).parent.mkdir(parents=True, exist_ok=True)
        image.save(tmp_path / "photos" / path)
    assert semisup.prepare(tmp_path / "photos", tmp_path / "data")["problems"] == {"near_copy": 3}
    problems = csv.DictReader((tmp_path / "data/problems.csv").read_text().splitlines())
    assert {row["path"] for row in problems} == set(near_duplicates)
    dataset = semisup.open_dataset(tmp_path / "data")
    with mock.patch.object(duplicates, "find_components", side_effect=AssertionError):
        pool_paths = {dataset.paths[id_] for id_ in build_initial_stage(dataset).pool_ids}
    assert pool_paths == set(list(originals)[:16])


def score_nearest_neighbour(dataset, training_ids, ids):
    """Returns the accuracy on `ids` of a classifier that memorises `training_ids`."""
    pixels = dataset.images.reshape(len(dataset), -1).astype(np.float32)
    references = pixels[training_ids] - pixels.mean(0)
    distances = (references**2).sum(1) - 2 * (pixels[ids] - pixels.mean(0)) @ references.T
    return (dataset.labels[training_ids[distances.argmin(1)]] == dataset.labels[ids]).mean()


@pytest.mark.parametrize("counts", [[1], [2], [4], [8], [1, 2, 3, 4, 5, 6, 7, 8]], ids=str)
def test_random_labels_with_duplicates_score_at_chance(counts):
    originals = [make_scene(seed, 32) for seed in range(160)]
    labels = np.random.default_rng(0).permutation(160) % 4
    dataset, sources = scenes.make_duplicated_dataset(originals, np.resize(counts, 160), labels)
    stage = build_initial_stage(dataset, validation_fraction=0.25)
    selections = dataset.get_labelled_ids("test"), stage.validation_ids, stage.labelled_ids
    assert [len(set(sources[ids])) for ids in selections] == [32, 32, 96]
    assert sum(map(len, selections)) == len(dataset)
    held_out_ids = np.concatenate(selections[:2])
    accuracy = score_nearest_neighbour(dataset, stage.labelled_ids, held_out_ids)
    assert accuracy == pytest.approx(0.25, abs=0.14)


@pytest.mark.parametrize(("side", "count"), [(28, 4), (96, 40)])
def test_duplicates_form_one_group_however_many_there_are(side, count):
    originals = [make_scene(seed, side) for seed in range(6)]
    dataset, sources = scenes.make_duplicated_dataset(originals, [count] * 6, [0, 0, 1, 1, 1, 1])
    groups = dataset.duplicate_groups.indices
    np.testing.assert_array_equal(groups[:, None] == groups, sources[:, None] == sources)
    assert dataset.labels[dataset.splits == "test"].tolist() == [0] * count + [1] * count


@pytest.mark.parametrize("make_image", [scenes.make_invoice, scenes.make_product_shot])
@pytest.mark.parametrize("has_test_split", [False, True])
def test_class_of_similar_images_keeps_training_and_test_images(make_image, has_test_split):
    images = np.stack([make(seed) for seed in range(50) for make in (make_image, make_scene)])
    labels = ["similar", "varied"] * 50
    dataset = (
        semisup.from_arrays(images[:80], labels[:80], test=(images[80:], labels[80:]))
        if has_test_split
        else semisup.from_arrays(images, labels)
    )
    default_components = duplicates.find_components(dataset.thumbnails, duplicates.DEFAULT_RADIUS)
    assert len(set(default_components[::2])) == 1
    assert build_initial_stage(dataset).label_counts.tolist() == [40, 40]
    assert np.bincount(dataset.labels[dataset.splits == "test"]).tolist() == [10, 10]


def test_many_templates_across_given_splits_keep_their_training_images():
    images = np.stack([scenes.make_invoice(seed, seed % 8) for seed in range(64)])
    labels = np.arange(64) % 2
    dataset = semisup.from_arrays(images[:48], labels[:48], test=(images[48:], labels[48:]))
    assert build_initial_stage(dataset).label_counts.tolist() == [24, 24]


@pytest.mark.parametrize("page_side", [96, 400])
def test_duplicates_of_similar_images_are_grouped(page_side):
    originals = [
        ImageOps.expand(scenes.make_invoice(seed), (page_side - 96) // 2, 255) for seed in range(40)
    ]
    dataset, sources = scenes.make_duplicated_dataset(originals, [3] * 40, np.arange(40) % 2)
    groups = dataset.duplicate_groups.indices
    np.testing.assert_array_equal(groups[:, None] == groups, sources[:, None] == sources)


@pytest.mark.parametrize("class_count", [2, 4])
def test_fixed_camera_images_of_several_classes_are_not_duplicates(class_count):
    noise = np.random.default_rng(0).integers(0, 9, (20, 96, 96), np.uint8)
    dataset = semisup.from_arrays(np.asarray(make_scene(0)) + noise, np.arange(20) % class_count)
    assert len(build_initial_stage(dataset).labelled_ids) == 16


def test_class_of_barely_different_images_is_scored():
    noise = np.random.default_rng(0).integers(0, 9, (20, 96, 96), np.uint8)
    images = [*(np.asarray(make_scene(0)) + noise), *map(make_scene, range(1, 6))]
    dataset = semisup.from_arrays(np.stack(images), ["intact"] * 20 + ["other"] * 5)
    assert build_initial_stage(dataset).label_counts.tolist() == [16, 4]


@pytest.mark.parametrize("stored", [None, np.zeros((40, 16, 16), np.uint8)], ids=["none", "zeros"])
def test_data_without_thumbnails_gets_the_same_groups(stored):
    originals = [make_scene(seed, 32) for seed in range(20)]
    dataset, _ = scenes.make_duplicated_dataset(originals, [2] * 20, np.arange(20) % 2)
    older = dataclasses.replace(dataset, thumbnails=stored, stored_duplicates=None)
    np.testing.assert_array_equal(older.duplicate_groups.indices, dataset.duplicate_groups.indices)


def test_search_compares_a_small_fraction_of_all_pairs_and_misses_none():
    rng = np.random.default_rng(0)
    originals = rng.integers(40, 216, (3000, 16, 16))
    thumbnails = np.concatenate([originals, originals + rng.integers(-30, 31, originals.shape)])
    thumbnails = thumbnails.astype(np.uint8)
    with mock.patch.object(
        duplicates, "compute_distances", wraps=duplicates.compute_distances
    ) as compute_distances:
        components = duplicates.find_components(thumbnails, duplicates.DEFAULT_RADIUS)
    assert sum(len(call.args[0]) for call in compute_distances.call_args_list) < len(thumbnails)
    assert (components[:3000] == components[3000:]).all() and len(set(components)) == 3000
    radii = np.full(1500, duplicates.DEFAULT_RADIUS)
    is_match = duplicates.find_matches(thumbnails[3000:], thumbnails[:1500], radii)
    np.testing.assert_array_equal(is_match, np.arange(3000) < 1500)


def test_concatenation_keeps_subjects_and_groups_duplicates_across_data_sets():
    originals = [make_scene(seed) for seed in range(3)]
    first, _ = scenes.make_duplicated_dataset(originals[:2], [1, 1], ["a", "b"])
    second, _ = scenes.make_duplicated_dataset(originals[1:], [1, 1], ["b", "c"], 50)
    second = dataclasses.replace(second, subjects=np.array(["Ada", "Bob"], object))
    dataset = concatenate_datasets(dataclasses.replace(first, thumbnails=None), second)
    assert dataset.subjects.tolist() == ["", "", "Ada", "Bob"]
    assert dataset.find_duplicates(np.array([2, 3]), np.array([0, 1])).tolist() == [True, False]
