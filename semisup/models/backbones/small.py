"""Convolutional networks without shortcuts, which train in minutes on a CPU."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax

from semisup.models.layers import BatchNorm, Conv, Embedding, ForwardMode, global_average_pool

# Feature maps of this height or less are not downsampled, so tiny images keep their detail.
_MIN_HEIGHT = 6


def _apply_stages(x: Array, mode: ForwardMode, width: int, stage_depths: tuple[int, ...]) -> Array:
    for stage, depth in enumerate(stage_depths):
        for block in range(depth):
            stride = 2 if block == 0 and x.shape[1] > _MIN_HEIGHT else 1
            kernel_size = 5 if stage == block == 0 else 3
            x = Conv(width << stage, kernel_size, stride)(x, mode)
            x = nn.relu(BatchNorm()(x, mode))
    return x


class Small(nn.Module):
    """Three stages of `blocks` convolutions. Each halves the resolution and doubles the width."""

    width: int = 32
    blocks: int = 3

    @nn.compact
    def __call__(self, x: Array, mode: ForwardMode) -> Array:
        return global_average_pool(_apply_stages(x, mode, self.width, (self.blocks,) * 3))


def _max_pool(x: Array) -> Array:
    """Returns the 2×2 max pooling of `x`. Its gradient is twice as fast as `nn.max_pool`'s."""
    batch_size, height, width, channels = x.shape
    if height <= _MIN_HEIGHT:
        return x
    cropped = lax.slice(x, (0, 0, 0, 0), (batch_size, height // 2 * 2, width // 2 * 2, channels))
    return cropped.reshape(batch_size, height // 2, 2, width // 2, 2, channels).max((2, 4))


class Pooled(nn.Module):
    """A narrow stem and three stages of `blocks` convolutions, with max pooling for strides.

    Max pooling gives invariance to small shifts, which cannot be learned from few labels.
    """

    width: int = 32
    blocks: int = 2

    @nn.compact
    def __call__(self, x: Array, mode: ForwardMode) -> Array:
        for stage, depth in enumerate((1, *(self.blocks,) * 3)):
            for block in range(depth):
                x = Conv(max(self.width << stage >> 1, 1))(x, mode)
                x = _max_pool(x) if block == depth - 1 and stage < 3 else x
                x = nn.relu(BatchNorm()(x, mode))
        return x.max((1, 2)).astype(jnp.float32)


class SmallFace(nn.Module):
    """`Small` with one convolution in its first stage, and `Embedding` instead of pooling."""

    width: int = 32
    blocks: int = 2
    embedding: int = 128

    @nn.compact
    def __call__(self, x: Array, mode: ForwardMode) -> Array:
        x = _apply_stages(x, mode, self.width, (1, self.blocks, self.blocks))
        return Embedding(self.embedding)(x, mode)
