import json

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

import semisup
from semisup.config.builders import build_first_stage
from semisup.labelling.mirror_classes import find_mirror_classes, find_mirror_pair
from semisup.presets import base
from semisup.training.flip_decision import decide_flip
from tests import generated

SHAPES = {
    "right": [(1, 0), (-1, 0.8), (-1, -0.8)],
    "left": [(-1, 0), (1, 0.8), (1, -0.8)],
    "up": [(0, -1), (0.8, 1), (-0.8, 1)],
    "down": [(0, 1), (0.8, -1), (-0.8, -1)],
}


def make_triangles(names, count_per_class):
    """Returns images `[N, 32, 32]` of triangles of any position, size and shade, and labels."""
    rng = np.random.default_rng(0)
    labels, images = np.arange(len(names) * count_per_class) % len(names), []
    for label in labels:
        background, radius = int(rng.integers(256)), rng.uniform(5, 11)
        points = np.array(SHAPES[names[label]]) * radius + rng.uniform(radius, 32 - radius, 2)
        image = Image.new("L", (32, 32), background)
        ImageDraw.Draw(image).polygon(points.ravel().tolist(), (background + 128) % 256)
        images.append(np.clip(np.asarray(image) + rng.normal(0, 8, (32, 32)), 0, 255))
    return np.array(images, np.uint8), labels


@pytest.mark.parametrize(
    ("names", "count_per_class", "noise_rate", "expected"),
    [
        (("left", "right"), 5, 0, (0, 1)),
        (("left", "right"), 100, 0.2, (0, 1)),
        (("up", "left", "down", "right"), 100, 0.4, (1, 3)),
        (("up", "down"), 100, 0, None),
        (("up", "left", "down"), 100, 0.2, None),
        (("left", "left"), 100, 0, None),
        (("left", "right"), 1, 0, None),
    ],
)
def test_only_mirrored_shapes_are_a_pair(names, count_per_class, noise_rate, expected):
    images, labels = make_triangles(names, count_per_class)
    rng = np.random.default_rng(1)
    offsets = rng.integers(1, len(names), len(labels)) * (rng.random(len(labels)) < noise_rate)
    assert find_mirror_pair(images, (labels + offsets) % len(names)) == expected


def test_slanted_letters_are_a_pair():
    rng, font, images = np.random.default_rng(0), ImageFont.load_default(24), []
    labels = np.arange(200) % 4
    for label in labels:
        image = Image.new("L", (32, 32))
        position = tuple(rng.uniform(13, 19, 2))
        ImageDraw.Draw(image).text(position, "abde"[label], 255, font, anchor="mm")
        slant = rng.uniform(0, 0.2)
        shear = 1, slant, -16 * slant, 0, 1, 0
        images.append(
            image.transform((32, 32), Image.Transform.AFFINE, shear, Image.Resampling.BILINEAR)
        )
    assert find_mirror_pair(np.stack(images), labels) == (1, 2)


def test_classes_that_differ_by_side_are_a_pair():
    images = np.random.default_rng(0).integers(0, 100, (40, 32, 32), np.uint8)
    images[0::2, 12:20, 4:12] = images[1::2, 12:20, 20:28] = 255
    assert find_mirror_pair(images, np.arange(40) % 2) == (0, 1)


def test_asymmetric_and_blank_classes_are_no_pair():
    dataset = generated.make_dataset()  # A flip inverts both checks and columns.
    assert find_mirror_classes(dataset, build_first_stage(semisup.load_config(), dataset)) is None
    assert find_mirror_pair(np.zeros((20, 32, 32), np.uint8), np.arange(20) % 2) is None


@pytest.mark.parametrize(
    ("config", "overrides", "expected"),
    [
        ("quick", {}, False),
        ("faces", {}, False),
        ("quick", {"augment.flip": "true"}, True),
        (base.get_config(), {}, True),
        (base.get_config(), {"augment.flip": "None"}, False),
    ],
)
def test_only_an_unset_flip_is_decided(config, overrides, expected):
    config = semisup.load_config(config, overrides)
    dataset = semisup.from_arrays(*make_triangles(("left", "right"), 20))
    assert decide_flip(config, dataset, build_first_stage(config, dataset)).augment.flip is expected


def test_mirror_classes_are_learnt_and_the_decision_is_stored(tmp_path, caplog):
    images, labels = make_triangles(("left", "right"), 150)
    dataset = semisup.from_arrays(images[:200], labels[:200], test=(images[200:], labels[200:]))
    overrides = {"steps": 300, "augment.on": "device", "augment.labelled_strong": 0.0}
    config = generated.make_learning_config("supervised", labels_per_class=None, **overrides)
    with caplog.at_level("INFO", "semisup"):
        result = semisup.train(config, dataset, tmp_path)
    assert result["test"]["accuracy"] > 0.85
    assert "'0' and '1' are mirror images" in caplog.text
    assert json.loads((tmp_path / "config.json").read_text())["augment"]["flip"] is False
    assert semisup.train(config, dataset, tmp_path) == result
    with pytest.raises(semisup.UserError, match=r"augment\.flip was False and is now True"):
        semisup.train(semisup.load_config(config, {"augment.flip": True}), dataset, tmp_path)
