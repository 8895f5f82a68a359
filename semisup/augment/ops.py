"""Operations on one uint8 image `[H, W, C]`, equivalent to Pillow's.

Pixels are computed in integer arithmetic, so every backend and every batching gives the same bytes.
"""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from PIL import Image

RESAMPLING_FILTERS = ("LANCZOS", "BICUBIC", "BILINEAR", "BOX", "HAMMING", "NEAREST")
_RESAMPLING_TAP_COUNT = 6
_RESAMPLING_FRACTION_BITS = 20
_CUTOUT_FILL = 127


def _to_int32(values: ArrayLike) -> Array:
    return jnp.asarray(values).astype(jnp.int32)


def _clip_to_uint8(values: Array) -> Array:
    return jnp.clip(values, 0, 255).astype(jnp.uint8)


def _to_fixed_point(value: ArrayLike, fraction_bits: int) -> Array:
    return jnp.round(jnp.asarray(value) * (1 << fraction_bits)).astype(jnp.int32)


def _to_greyscale(image: Array) -> Array:
    if image.shape[-1] == 1:
        return _to_int32(image)
    red, green, blue = jnp.split(_to_int32(image), 3, axis=-1)
    return (19595 * red + 38470 * green + 7471 * blue + 32768) >> 16


def blend_images(base: ArrayLike, image: Array, factor: ArrayLike) -> Array:
    """Returns `base + factor * (image - base)`, with `factor` rounded to a multiple of 1/256.

    The result is rounded down, as in Pillow until 13.0. Later versions round to nearest.
    """
    base = _to_int32(base)
    return _clip_to_uint8(base + ((_to_int32(image) - base) * _to_fixed_point(factor, 8) >> 8))


def adjust_brightness(image: Array, factor: ArrayLike) -> Array:
    """Returns the blend from black (`factor` 0) to `image` (`factor` 1)."""
    return blend_images(0, image, factor)


def adjust_colour(image: Array, factor: ArrayLike) -> Array:
    """Returns the blend from the greyscale image (`factor` 0) to `image` (`factor` 1)."""
    return blend_images(_to_greyscale(image), image, factor)


def adjust_contrast(image: Array, factor: ArrayLike) -> Array:
    """Returns the blend from the mean grey level (`factor` 0) to `image` (`factor` 1)."""
    grey = _to_greyscale(image)
    return blend_images((grey.sum() + grey.size // 2) // grey.size, image, factor)


def _apply_filter(image: Array, kernel: np.ndarray) -> Array:
    """Returns `image` convolved with the normalised integer `kernel`, and flattened.

    Border pixels, where the kernel extends past the image, are unchanged.
    """
    height, width, channels = image.shape
    radius, row_stride, flat = len(kernel) // 2, width * channels, image.reshape(-1)
    # In the flattened image, the neighbours at one offset form one contiguous slice.
    padded = lax.optimization_barrier(jnp.pad(flat, radius * (row_stride + channels)))
    total = jnp.int32(kernel.sum() // 2)
    for row, column in zip(*np.nonzero(kernel), strict=True):
        start = row * row_stride + column * channels
        total += int(kernel[row, column]) * _to_int32(padded[start : start + image.size])
    is_interior = np.zeros(image.shape, bool)
    is_interior[radius : height - radius, radius : width - radius] = True
    filtered = _clip_to_uint8(lax.div(total, int(kernel.sum())))
    return jnp.where(is_interior.reshape(-1), filtered, flat)


def adjust_sharpness(image: Array, factor: ArrayLike) -> Array:
    """Returns the blend from the smoothed image (`factor` 0) to `image` (`factor` 1)."""
    smoothed = _apply_filter(image, np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]]))
    return blend_images(smoothed, image.reshape(-1), factor).reshape(image.shape)


def blur(image: Array) -> Array:
    """Returns the mean of the outer ring of each 5×5 window."""
    kernel = np.pad(np.zeros((3, 3), int), 1, constant_values=1)
    return _apply_filter(image, kernel).reshape(image.shape)


def autocontrast(image: Array) -> Array:
    """Returns `image` with each non-constant channel stretched to [0, 255]."""
    height, width, _ = image.shape
    rows = image.reshape(height, -1)
    minimum = jnp.tile(_to_int32(rows.min(0)).reshape(width, -1).min(0), width)
    span = jnp.tile(_to_int32(rows.max(0)).reshape(width, -1).max(0), width) - minimum
    # Adding 0.5 keeps the quotient away from integers, so that it is rounded down exactly.
    stretched = ((_to_int32(rows) - minimum) * 255 + 0.5) / jnp.maximum(span, 1)
    return jnp.where(span > 0, _clip_to_uint8(_to_int32(stretched)), rows).reshape(image.shape)


def equalize(image: Array) -> Array:
    """Returns `image` with each channel's histogram equalised."""
    height, width, channels = image.shape
    bins = _to_int32(image).reshape(-1) + 256 * (np.arange(image.size) % channels)
    counts = jnp.zeros(256 * channels, jnp.int32).at[bins].add(1, mode="promise_in_bounds")
    counts = counts.reshape(channels, 256)
    darker_counts = jnp.cumsum(counts, axis=1) - counts
    step = jnp.where(darker_counts < height * width, darker_counts, 0).max(1, keepdims=True) // 255
    equalised = (step // 2 + darker_counts) // jnp.maximum(step, 1)
    lookup_tables = _clip_to_uint8(jnp.where(step > 0, equalised, jnp.arange(256)))
    lookup_tables = lax.optimization_barrier(lookup_tables)
    return lookup_tables.reshape(-1).at[bins].get(mode="promise_in_bounds").reshape(image.shape)


def posterize(image: Array, bits: ArrayLike) -> Array:
    """Returns `image` with only its `floor(bits)` most significant bits."""
    return image & (0xFF00 >> _to_int32(bits)).astype(jnp.uint8)


def solarize(image: Array, threshold: ArrayLike) -> Array:
    """Returns `image` with the values at or above `threshold` inverted."""
    return jnp.where(image >= jnp.asarray(threshold, jnp.float32), 255 - image, image)


def warp_affine(image: Array, matrix: Array) -> Array:
    """Returns the image whose pixel (x, y) is the one nearest to `matrix @ (x, y, 1)` in `image`.

    `matrix` is `[2, 3]`. Points outside `image` are black.
    """
    height, width, channels = image.shape
    x, y = jnp.arange(width)[None, :], jnp.arange(height)[:, None]
    coefficients = _to_fixed_point(matrix, 16)
    column, row = ((a * x + b * y + c + ((a + b) >> 1)) >> 16 for a, b, c in coefficients)
    is_inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
    source_indices = jnp.where(is_inside, row * width + column, 0)
    pixels = image.reshape(-1, channels).at[source_indices].get(mode="promise_in_bounds")
    return jnp.where(is_inside[..., None], pixels, 0)


def build_rotation_matrix(degrees: ArrayLike, height: int, width: int) -> Array:
    """Returns the `warp_affine` matrix of a counter-clockwise rotation about the centre."""
    cos, sin = jnp.cos(jnp.deg2rad(degrees)), jnp.sin(jnp.deg2rad(degrees))
    x, y = width / 2, height / 2
    return jnp.array([[cos, -sin, x - cos * x + sin * y], [sin, cos, y - sin * x - cos * y]])


def build_shear_matrix(x: ArrayLike, y: ArrayLike) -> Array:
    """Returns the `warp_affine` matrix of a shear about the top left corner."""
    return jnp.array([[1.0, x, 0.0], [y, 1.0, 0.0]])


def build_translation_matrix(x: ArrayLike, y: ArrayLike) -> Array:
    """Returns the `warp_affine` matrix that moves the content `x` pixels left and `y` up."""
    return jnp.array([[1.0, 0.0, x], [0.0, 1.0, y]])


@functools.cache
def _build_resampling_tables(length: int, border_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns Pillow's source indices and fixed-point weights, `[filters, borders, taps, length]`.

    They are measured by resizing an identity matrix.
    """
    identity = Image.fromarray(np.eye(length, dtype=np.float32))
    crops = [identity.crop((border, 0, length - border, length)) for border in range(border_count)]
    filters = [Image.Resampling[name] for name in RESAMPLING_FILTERS]
    weights = np.array([[crop.resize(identity.size, f) for crop in crops] for f in filters])
    source_indices = np.argsort(-np.abs(weights), axis=2)[:, :, :_RESAMPLING_TAP_COUNT]
    weights = np.take_along_axis(weights, source_indices, axis=2) * (1 << _RESAMPLING_FRACTION_BITS)
    return source_indices.astype(np.int32), weights.round().astype(np.int32)


def crop_and_resize(image: Array, border: ArrayLike, filter_index: ArrayLike) -> Array:
    """Returns the centre of `image`, enlarged to the original size.

    Args:
        image: uint8 `[H, W, C]`.
        border: The number of pixels cropped from each edge, at most `min(H, W) // 4`.
        filter_index: An index into `RESAMPLING_FILTERS`.
    """
    border_count = min(image.shape[:2]) // 4 + 1
    rounding = 1 << (_RESAMPLING_FRACTION_BITS - 1)
    for _ in range(2):  # Horizontally, then vertically.
        image = image.swapaxes(0, 1)
        source_indices, weights = (
            jnp.asarray(table)[filter_index, border]
            for table in _build_resampling_tables(len(image), border_count)
        )
        total = (_to_int32(image)[source_indices] * weights[..., None, None]).sum(0)
        image = _clip_to_uint8((total + rounding) >> _RESAMPLING_FRACTION_BITS)
    return image


def apply_cutout(image: Array, top: ArrayLike, left: ArrayLike, side: ArrayLike) -> Array:
    """Returns `image` with a grey square of `side` pixels, which may extend past the edges."""
    height, width, channels = image.shape
    row = jnp.arange(height)[:, None] - top
    column = jnp.arange(width * channels) - _to_int32(left) * channels
    is_inside = (row >= 0) & (row < side) & (column >= 0) & (column < _to_int32(side) * channels)
    return jnp.where(is_inside, _CUTOUT_FILL, image.reshape(height, -1)).reshape(image.shape)


def shift_and_flip(
    image: Array, row_offset: ArrayLike, column_offset: ArrayLike, flip: ArrayLike
) -> Array:
    """Returns a crop of the reflection-padded `image`, flipped horizontally if `flip`.

    The crop has the size of `image`, and starts at pixel (`row_offset`, `column_offset`).
    """
    height, width, channels = image.shape

    def reflect_indices(indices: Array, length: int) -> Array:
        return length - 1 - jnp.abs(length - 1 - jnp.abs(indices))

    rows = reflect_indices(jnp.arange(height) + row_offset, height)
    columns = jnp.arange(width)
    columns = reflect_indices(jnp.where(flip, width - 1 - columns, columns) + column_offset, width)
    source_indices = rows[:, None] * width + columns
    return image.reshape(-1, channels).at[source_indices].get(mode="promise_in_bounds")
