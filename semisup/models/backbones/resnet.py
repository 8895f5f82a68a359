"""Residual networks (He et al., 2016)."""

import flax.linen as nn
from jax import Array

from semisup.models.layers import BatchNorm, Conv, ForwardMode, global_average_pool


class Block(nn.Module):
    """A residual block: two 3×3 convolutions, or a bottleneck with `4 * features` outputs."""

    features: int
    stride: int
    bottleneck: bool

    @nn.compact
    def __call__(self, x: Array, mode: ForwardMode) -> Array:
        def apply_conv_norm(x: Array, features: int, size: int, stride: int = 1) -> Array:
            return BatchNorm()(Conv(features, size, stride)(x, mode), mode)

        y = nn.relu(apply_conv_norm(x, self.features, 1)) if self.bottleneck else x
        y = nn.relu(apply_conv_norm(y, self.features, 3, self.stride))
        if self.bottleneck:
            y = apply_conv_norm(y, 4 * self.features, 1)
        else:
            y = apply_conv_norm(y, self.features, 3)
        shortcut = x if x.shape == y.shape else apply_conv_norm(x, y.shape[-1], 1, self.stride)
        return nn.relu(y + shortcut)


class ResNet(nn.Module):
    """A stem of stride 4, then four stages. `blocks` overrides every entry of `stage_depths`."""

    width: int = 64
    blocks: int | None = None
    bottleneck: bool = False
    stage_depths: tuple[int, ...] = (2, 2, 2, 2)

    @nn.compact
    def __call__(self, x: Array, mode: ForwardMode) -> Array:
        x = nn.relu(BatchNorm()(Conv(self.width, size=7, stride=2)(x, mode), mode))
        x = nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))
        for stage, depth in enumerate(self.stage_depths):
            for block in range(self.blocks or depth):
                stride = 2 if stage > 0 and block == 0 else 1
                x = Block(self.width << stage, stride, self.bottleneck)(x, mode)
        return global_average_pool(x)
