"""Compares each image operation with Pillow's."""

import jax
import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps

from semisup.augment import ops

pytestmark = pytest.mark.usefixtures("optimised_compilation")


@pytest.fixture(params=[(48, 48, 1), (48, 48, 3), (112, 96, 3)], ids=str)
def pixels(request):
    return np.random.default_rng(0).normal(120, 35, request.param).clip(9, 230).astype(np.uint8)


def to_pillow(pixels):
    return Image.fromarray(pixels.squeeze())


def compute_difference(actual, expected):
    assert actual.dtype == np.uint8
    return np.abs(np.asarray(actual, int) - np.asarray(expected, int).reshape(actual.shape))


def assert_images_match(actual, expected, tolerance=0):
    assert compute_difference(actual, expected).max() <= tolerance


@pytest.mark.parametrize(
    ("adjust", "enhancer_class"),
    [
        (ops.adjust_brightness, ImageEnhance.Brightness),
        (ops.adjust_colour, ImageEnhance.Color),
        (ops.adjust_contrast, ImageEnhance.Contrast),
        (ops.adjust_sharpness, ImageEnhance.Sharpness),
    ],
)
def test_adjustment_matches_pillow(pixels, adjust, enhancer_class):
    enhancer = enhancer_class(to_pillow(pixels))
    base = np.asarray(enhancer.degenerate, int).reshape(pixels.shape)

    def blend_rounding_down(factor):
        return np.floor(base + factor * (pixels - base)).clip(0, 255)

    for factor in (13 / 256, 0.5, 243 / 256, 1.75):
        actual = jax.jit(adjust)(pixels, factor)
        assert_images_match(actual, blend_rounding_down(factor))
        # Pillow's blend rounds down until version 13.0, and to the nearest integer from 13.1.
        assert_images_match(actual, enhancer.enhance(factor), tolerance=1)
    # Other factors are rounded to a multiple of 1/256.
    assert_images_match(jax.jit(adjust)(pixels, 0.3), blend_rounding_down(0.3), tolerance=1)


def test_equalize_matches_pillow(pixels):
    for image in (pixels, pixels // 64, np.full_like(pixels, 77)):
        assert_images_match(jax.jit(ops.equalize)(image), ImageOps.equalize(to_pillow(image)))


def test_autocontrast_matches_pillow_and_exact_formula(pixels):
    for image in (pixels, pixels // 3 + 40, np.full_like(pixels, 77)):
        actual = jax.jit(ops.autocontrast)(image)
        # Pillow's floating-point result can be just below an integer that the formula reaches.
        assert_images_match(actual, ImageOps.autocontrast(to_pillow(image)), tolerance=1)
        minimum, span = image.min((0, 1)).astype(int), np.ptp(image, (0, 1))
        expected = np.where(span > 0, (image - minimum) * 255 // np.maximum(span, 1), image)
        np.testing.assert_array_equal(actual, expected)


def test_posterize_matches_pillow(pixels):
    for bits in (1, 4.0, 5.9, 8):
        expected = ImageOps.posterize(to_pillow(pixels), int(bits))
        assert_images_match(jax.jit(ops.posterize)(pixels, bits), expected)


def test_solarize_matches_pillow(pixels):
    for threshold in (0, 100, 127.5, 256):
        expected = ImageOps.solarize(to_pillow(pixels), threshold)
        assert_images_match(jax.jit(ops.solarize)(pixels, threshold), expected)


@pytest.mark.parametrize(
    ("build_matrix", "x", "y"),
    [
        (ops.build_shear_matrix, 0.27, 0),
        (ops.build_shear_matrix, 0, -0.13),
        (ops.build_translation_matrix, 7.3, 0),
        (ops.build_translation_matrix, 0, -9.8),
    ],
)
def test_shear_and_translation_match_pillow(pixels, build_matrix, x, y):
    image, matrix = to_pillow(pixels), build_matrix(x, y)
    expected = image.transform(image.size, Image.Transform.AFFINE, matrix.ravel().tolist())
    assert_images_match(jax.jit(ops.warp_affine)(pixels, matrix), expected)


@pytest.mark.parametrize("degrees", [-30.0, 11.7, 0.0])
def test_rotation_matches_pillow(pixels, degrees):
    actual = jax.jit(ops.warp_affine)(pixels, ops.build_rotation_matrix(degrees, *pixels.shape[:2]))
    # A source point on the boundary between two pixels may round to either.
    assert (compute_difference(actual, to_pillow(pixels).rotate(degrees)) > 0).mean() < 0.002


@pytest.mark.parametrize(("top", "left", "side"), [(5, 9, 12), (-4, 40, 20), (3, 3, 1)])
def test_apply_cutout_matches_pillow(pixels, top, left, side):
    expected = to_pillow(pixels)
    ImageDraw.Draw(expected).rectangle((left, top, left + side - 1, top + side - 1), "#7f7f7f")
    assert_images_match(jax.jit(ops.apply_cutout)(pixels, top, left, side), expected)


@pytest.mark.parametrize(("top", "left", "flip"), [(0, 0, False), (-4, 3, True), (4, -4, False)])
def test_shift_and_flip_crops_reflection_padded_image(pixels, top, left, flip):
    height, width, _ = pixels.shape
    padded = to_pillow(np.pad(pixels, ((4, 4), (4, 4), (0, 0)), "reflect"))
    crop = padded.crop((4 + left, 4 + top, 4 + left + width, 4 + top + height))
    expected = ImageOps.mirror(crop) if flip else crop
    assert_images_match(jax.jit(ops.shift_and_flip)(pixels, top, left, flip), expected)


def test_blur_matches_pillow(pixels):
    # Pillow sums in floating point, so a value half-way between two integers may round to either.
    expected = to_pillow(pixels).filter(ImageFilter.BLUR)
    assert_images_match(jax.jit(ops.blur)(pixels), expected, tolerance=1)


def test_crop_and_resize_matches_pillow(pixels):
    image, crop_and_resize = to_pillow(pixels), jax.jit(ops.crop_and_resize)
    for filter_index, name in enumerate(ops.RESAMPLING_FILTERS):
        for border in (0, 5, 12):
            expected = ImageOps.crop(image, border).resize(image.size, Image.Resampling[name])
            difference = compute_difference(crop_and_resize(pixels, border, filter_index), expected)
            assert difference.max() <= 2 and difference.mean() < 0.02, (name, border)
