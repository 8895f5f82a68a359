"""The operations of RandAugment and CTAugment, parameterised by magnitudes in [0, 1)."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from semisup.augment import ops

PhotometricOp = Callable[[Array, Array], Array]
"""`(image, magnitudes [magnitude_count]) -> image`."""
GeometricOp = Callable[[Array, int, int], Array]
"""`(signed magnitude in [−1, 1], height, width) -> matrix` for `ops.warp_affine`."""


class OperationSet(NamedTuple):
    """The operations that a strong augmentation samples from.

    The keys are the values of `augment.operations`. Their order maps a random uniform to an
    operation and indexes CTAugment's checkpointed rates, so it must not change.

    Attributes:
        photometric: Operations that map an image to an image.
        geometric: Operations that return an affine matrix.
        magnitude_count: The number of magnitudes sampled per layer.
    """

    photometric: dict[str, PhotometricOp]
    geometric: dict[str, GeometricOp]
    magnitude_count: int

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the photometric operations, then of the geometric ones."""
        return (*self.photometric, *self.geometric)


def uniform_to_index(uniform: Array, count: int) -> Array:
    """Returns the integer in [0, `count`) that corresponds to `uniform` in [0, 1)."""
    return jnp.minimum((uniform * count).astype(jnp.int32), count - 1)


def apply_random_cutout(image: Array, side: Array, uniforms: Array) -> Array:
    """Returns `image` with a grey square centred on the pixel that `uniforms` `[2]` selects."""
    top, left = (uniform_to_index(uniforms[axis], image.shape[axis]) - side // 2 for axis in (0, 1))
    return ops.apply_cutout(image, top, left, side)


def _build_enhancement_ops(min_factor: float, max_factor: float) -> dict[str, PhotometricOp]:
    def bind_range(adjust: Callable[[Array, Array], Array]) -> PhotometricOp:
        span = max_factor - min_factor
        return lambda image, magnitudes: adjust(image, min_factor + span * magnitudes[0])

    return {
        "brightness": bind_range(ops.adjust_brightness),
        "colour": bind_range(ops.adjust_colour),
        "contrast": bind_range(ops.adjust_contrast),
        "sharpness": bind_range(ops.adjust_sharpness),
    }


def _build_geometric_ops(max_degrees: float) -> dict[str, GeometricOp]:
    return {
        "rotate": lambda magnitude, height, width: ops.build_rotation_matrix(
            max_degrees * magnitude, height, width
        ),
        "shear_x": lambda magnitude, height, width: ops.build_shear_matrix(0.3 * magnitude, 0.0),
        "shear_y": lambda magnitude, height, width: ops.build_shear_matrix(0.0, 0.3 * magnitude),
        "translate_x": lambda magnitude, height, width: ops.build_translation_matrix(
            0.3 * width * magnitude, 0.0
        ),
        "translate_y": lambda magnitude, height, width: ops.build_translation_matrix(
            0.0, 0.3 * height * magnitude
        ),
    }


def _build_blended_op(operation: Callable[[Array], Array]) -> PhotometricOp:
    """Returns an operation whose magnitude interpolates from the image to `operation(image)`."""
    return lambda image, magnitudes: ops.blend_images(image, operation(image), magnitudes[0])


def _build_posterize_op(min_bits: int, max_bits: int) -> PhotometricOp:
    count = max_bits - min_bits + 1
    return lambda image, magnitudes: ops.posterize(
        image, min_bits + uniform_to_index(magnitudes[0], count)
    )


def _apply_cutout_op(image: Array, magnitudes: Array) -> Array:
    side = 1 + uniform_to_index(magnitudes[0], min(image.shape[:2]) // 2)
    return apply_random_cutout(image, side, magnitudes[1:])


def _apply_rescale_op(image: Array, magnitudes: Array) -> Array:
    border = jnp.round(magnitudes[0] * (min(image.shape[:2]) // 4)).astype(jnp.int32)
    filter_index = uniform_to_index(magnitudes[1], len(ops.RESAMPLING_FILTERS))
    return ops.crop_and_resize(image, border, filter_index)


_SHARED_OPS: dict[str, PhotometricOp] = {
    "identity": lambda image, magnitudes: image,
    "solarize": lambda image, magnitudes: ops.solarize(image, 256 * magnitudes[0]),
}
RANDAUGMENT = OperationSet(
    photometric={
        **_SHARED_OPS,
        **_build_enhancement_ops(0.05, 0.95),
        "autocontrast": lambda image, magnitudes: ops.autocontrast(image),
        "equalize": lambda image, magnitudes: ops.equalize(image),
        "posterize": _build_posterize_op(4, 7),
    },
    geometric=_build_geometric_ops(max_degrees=30),
    magnitude_count=1,
)
CTAUGMENT = OperationSet(
    photometric={
        **_SHARED_OPS,
        **_build_enhancement_ops(0.1, 2.0),
        "autocontrast": _build_blended_op(ops.autocontrast),
        "equalize": _build_blended_op(ops.equalize),
        "posterize": _build_posterize_op(1, 8),
        "invert": _build_blended_op(lambda image: 255 - image),
        "smooth": lambda image, magnitudes: ops.adjust_sharpness(image, 1 - magnitudes[0]),
        "blur": _build_blended_op(ops.blur),
        "cutout": _apply_cutout_op,
        "rescale": _apply_rescale_op,
    },
    geometric=_build_geometric_ops(max_degrees=45),
    magnitude_count=3,
)
OPERATION_SETS = {"randaugment": RANDAUGMENT, "ctaugment": CTAUGMENT}
