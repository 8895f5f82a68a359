"""MobileFaceNet (Chen et al., 2018)."""

import flax.linen as nn
from jax import Array

from semisup.models.layers import (
    BatchNorm,
    Conv,
    Depthwise,
    ForwardMode,
    PReLU,
    init_depthwise_kernel,
)

# Per group of bottlenecks: hidden and output channels as multiples of `width`, count, stride.
_GROUPS = ((2, 1, 1, 2), (2, 1, 4, 1), (4, 2, 1, 2), (4, 2, 6, 1), (8, 2, 1, 2), (4, 2, 2, 1))


def _normalise_and_activate(x: Array, mode: ForwardMode) -> Array:
    return PReLU()(BatchNorm()(x, mode))


class Bottleneck(nn.Module):
    """An inverted residual block: 1×1 expansion, depthwise convolution, 1×1 projection."""

    hidden_features: int
    features: int
    stride: int

    @nn.compact
    def __call__(self, x: Array, mode: ForwardMode) -> Array:
        y = _normalise_and_activate(Conv(self.hidden_features, size=1)(x, mode), mode)
        y = _normalise_and_activate(Depthwise(self.stride)(y, mode), mode)
        y = BatchNorm()(Conv(self.features, size=1)(y, mode), mode)
        return x + y if self.stride == 1 else y


class MobileFaceNet(nn.Module):
    """Inverted residual blocks, then a global depthwise convolution instead of pooling.

    That kernel covers the whole feature map: 7×7 for 112-pixel inputs and 8×8 for 120.

    Attributes:
        blocks: The maximum number of bottlenecks in a group.
    """

    width: int = 64
    blocks: int = 6
    embedding: int = 512

    @nn.compact
    def __call__(self, x: Array, mode: ForwardMode) -> Array:
        x = _normalise_and_activate(Conv(self.width, stride=2)(x, mode), mode)
        x = _normalise_and_activate(Depthwise()(x, mode), mode)
        for hidden_factor, output_factor, block_count, stride in _GROUPS:
            hidden_features, features = hidden_factor * self.width, output_factor * self.width
            for _ in range(min(block_count, self.blocks)):
                x = Bottleneck(hidden_features, features, stride)(x, mode)
        x = _normalise_and_activate(Conv(8 * self.width, size=1)(x, mode), mode)
        pooling = self.param("pooling", init_depthwise_kernel, x.shape[1:])
        x = BatchNorm()((x * pooling).sum((1, 2), keepdims=True).astype(x.dtype), mode)
        x = Conv(self.embedding, size=1)(x, mode).astype("float32")
        return BatchNorm()(x, mode).squeeze((1, 2))
