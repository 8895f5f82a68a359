import jax
import numpy as np
import pytest

from semisup.augment.operation_sets import OPERATION_SETS
from semisup.augment.policies import Policy, augment_images
from tests import generated

pytestmark = pytest.mark.usefixtures("optimised_compilation")


def make_views(policy, kind, images, vectorise=False):
    uniforms = np.random.default_rng(0).random((len(images), policy.uniform_count), np.float32)
    augment = jax.jit(augment_images, static_argnums=(0, 1, 4))
    return np.asarray(augment(policy, kind, images, uniforms, vectorise))


@pytest.mark.parametrize(
    ("strong", "channels"), [("randaugment", 1), ("randaugment", 3), ("ctaugment", 3)]
)
def test_vectorised_augmentation_equals_sequential(strong, channels):
    images, _ = generated.make_arrays(300, side=24, channels=channels)
    policy = Policy(strong=strong, labelled_strong=0.7)
    expected = make_views(policy, "labelled", images)
    np.testing.assert_array_equal(make_views(policy, "labelled", images, vectorise=True), expected)
    assert expected.shape == images.shape


@pytest.mark.parametrize(
    ("strong", "name"),
    [(strong, name) for strong in OPERATION_SETS for name in OPERATION_SETS[strong].names],
)
def test_every_operation_except_identity_changes_images(strong, name):
    images, _ = generated.make_arrays(20, side=24, channels=3)
    policy = Policy(flip=False, shift=0, cutout=0, layers=1, strong=strong, operations=(name,))
    is_changed = (make_views(policy, "strong", images) != images).any((1, 2, 3))
    if name == "identity":
        assert not is_changed.any()
    else:
        assert is_changed.mean() > 0.6


@pytest.mark.parametrize(("side", "max_shift"), [(12, 1), (48, 4)])
def test_weak_shift_is_proportional_to_image_side(side, max_shift):
    images = np.zeros((800, side, side, 1), np.uint8)
    images[:, side // 2, side // 2] = 255
    _, rows, columns, _ = np.nonzero(make_views(Policy(flip=False), "weak", images))
    expected = set(range(side // 2 - max_shift, side // 2 + max_shift + 1))
    assert set(rows) == set(columns) == expected


def test_labelled_strong_sets_fraction_of_strong_views():
    images, _ = generated.make_arrays(400)
    policy = Policy(labelled_strong=0.25, operations=("brightness",), layers=1)
    labelled_views, weak_views = (make_views(policy, kind, images) for kind in ("labelled", "weak"))
    assert (labelled_views != weak_views).any((1, 2, 3)).mean() == pytest.approx(0.25, abs=0.06)
