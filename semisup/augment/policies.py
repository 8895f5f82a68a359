"""Weak and strong augmentation, as pure functions of an image and its random uniforms."""

import dataclasses
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from semisup.augment import ops
from semisup.augment.operation_sets import (
    OPERATION_SETS,
    OperationSet,
    apply_random_cutout,
    uniform_to_index,
)

ViewKind = Literal["weak", "strong", "labelled", "probe"]
"""A "labelled" view is strong with probability `Policy.labelled_strong`, and otherwise weak.
A "probe" is a strong view without the final Cutout; CTAugment updates its rates from it."""

# The layout of one view's random uniforms.
_SHIFT = slice(0, 2)
_FLIP = 2
_LABELLED_STRONG = 3
_CUTOUT_SIDE = 4
_CUTOUT_CENTRE = slice(5, 7)
_LAYERS_START = 7


@dataclasses.dataclass(frozen=True)
class Policy:
    """The `augment` settings of weak and strong views, with the expression study's defaults.

    Attributes:
        flip: Flip each image horizontally with probability 0.5.
        shift: The maximum translation of a weak view, as a fraction of the shorter side.
        strong: "randaugment" or "ctaugment".
        operations: The names of the operations to sample. Empty means all of `strong`'s.
        layers: The number of operations applied to a strong view.
        warp: A factor on the range of rotations, shears and translations.
        cutout: The maximum side of the Cutout square, as a fraction of the image's width.
        labelled_strong: The probability that a "labelled" view is strong instead of weak.
    """

    flip: bool = True
    shift: float = 1 / 12
    strong: str = "randaugment"
    operations: tuple[str, ...] = ()
    layers: int = 3
    warp: float = 1.0
    cutout: float = 0.5
    labelled_strong: float = 0.0

    @property
    def operation_set(self) -> OperationSet:
        """All operations of `strong`."""
        return OPERATION_SETS[self.strong]

    @property
    def operation_names(self) -> list[str]:
        """The enabled operations in sampling order: photometric, then geometric."""
        names = self.operation_set.names
        return [name for name in names if name in (self.operations or names)]

    @property
    def uniform_count(self) -> int:
        """The number of random uniforms that one view of one image consumes."""
        return _LAYERS_START + self.layers * (1 + self.operation_set.magnitude_count)

    def get_layer_uniforms[ArrayT: (Array, np.ndarray)](self, uniforms: ArrayT) -> ArrayT:
        """Returns the layers' part of `uniforms` `[..., uniform_count]`, as a view in NumPy.

        Its shape is `[..., layers, 1 + magnitude_count]`: the uniform that selects the
        operation, then the magnitudes.
        """
        shape = (*uniforms.shape[:-1], self.layers, 1 + self.operation_set.magnitude_count)
        return uniforms[..., _LAYERS_START:].reshape(shape)


def augment_images(
    policy: Policy, kind: ViewKind, images: Array, uniforms: Array, vectorise: bool
) -> Array:
    """Returns one view of each image, with the shape and type of `images`.

    Args:
        policy: The augmentation settings.
        kind: The type of view.
        images: uint8 `[N, H, W, C]`.
        uniforms: `[N, policy.uniform_count]`, in [0, 1).
        vectorise: If True, every operation runs on every image, which suits accelerators. If
            False, each image in turn runs only its sampled operations. The results are identical.
    """

    def augment_image(image: Array, uniforms: Array) -> Array:
        image = _apply_weak(policy, image, uniforms)
        if kind == "probe":
            return _apply_layers(policy, image, uniforms)
        if kind == "strong":
            return _apply_strong(policy, image, uniforms)
        if kind == "labelled" and policy.labelled_strong > 0:
            is_strong = uniforms[_LABELLED_STRONG] < policy.labelled_strong
            return lax.cond(
                is_strong, lambda: _apply_strong(policy, image, uniforms), lambda: image
            )
        return image

    if vectorise:
        return jax.vmap(augment_image)(images, uniforms)
    return lax.map(lambda pair: augment_image(*pair), (images, uniforms))


def _apply_weak(policy: Policy, image: Array, uniforms: Array) -> Array:
    max_shift = round(policy.shift * min(image.shape[:2]))
    row_offset, column_offset = uniform_to_index(uniforms[_SHIFT], 2 * max_shift + 1) - max_shift
    flip = policy.flip & (uniforms[_FLIP] < 0.5)
    return ops.shift_and_flip(image, row_offset, column_offset, flip)


def _apply_layers(policy: Policy, image: Array, uniforms: Array) -> Array:
    height, width, _ = image.shape
    names, (photometric, geometric, _) = policy.operation_names, policy.operation_set
    photometric_ops = [photometric[name] for name in names if name in photometric]
    geometric_ops = [geometric[name] for name in names if name in geometric]

    def apply_layer(image: Array, layer_uniforms: Array) -> tuple[Array, None]:
        operation_index = uniform_to_index(layer_uniforms[0], len(names))

        def apply_geometric_op(image: Array, magnitudes: Array) -> Array:
            magnitude = policy.warp * (2 * magnitudes[0] - 1)
            matrices = jnp.stack([op(magnitude, height, width) for op in geometric_ops])
            return ops.warp_affine(image, matrices[operation_index - len(photometric_ops)])

        # `lax.switch` clamps its index, so all geometric operations share the last branch.
        branches = [*photometric_ops, apply_geometric_op] if geometric_ops else photometric_ops
        return lax.switch(operation_index, branches, image, layer_uniforms[1:]), None

    return lax.scan(apply_layer, image, policy.get_layer_uniforms(uniforms))[0]


def _apply_strong(policy: Policy, image: Array, uniforms: Array) -> Array:
    max_side = round(policy.cutout * image.shape[1])
    if policy.strong == "ctaugment":
        side = jnp.int32(max_side)
    else:
        side = uniform_to_index(uniforms[_CUTOUT_SIDE], max_side + 1)
    image = _apply_layers(policy, image, uniforms)
    return apply_random_cutout(image, side, uniforms[_CUTOUT_CENTRE])
