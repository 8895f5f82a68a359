"""Layers shared by the backbones. Feature maps are `[N, H, W, C]`."""

import math
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from semisup.collectives import AXIS
from semisup.models.kernels import convolution, depthwise


class Dropout(NamedTuple):
    """Dropout whose mask depends on the example, not on the device that holds it.

    Attributes:
        rate: The probability of zeroing a feature.
        keys: One PRNG key per example, `[N]`.
    """

    rate: float
    keys: Array

    def __call__(self, features: Array) -> Array:
        def sample_mask(key: Array) -> Array:
            return jax.random.uniform(key, features.shape[1:]) >= self.rate

        return features * jax.vmap(sample_mask)(self.keys) / (1 - self.rate)


class ForwardMode(NamedTuple):
    """Options of one forward pass.

    Attributes:
        training: Normalise with the global batch's statistics, and update the running ones.
            This uses collectives, so it is valid only inside the training step.
        mask: `[N]`, False for padding rows, which are excluded from the batch statistics.
        cpu_kernels: Use the CPU forms of the convolutions. `Classifier` overwrites this with its
            own `cpu_kernels`.
    """

    training: bool = False
    mask: Array | None = None
    cpu_kernels: bool = False


class Conv(nn.Module):
    """A bias-free `size`×`size` convolution with symmetric padding, as in PyTorch."""

    features: int
    size: int = 3
    stride: int = 1

    @nn.compact
    def __call__(self, x: Array, mode: ForwardMode) -> Array:
        kernel = self.param(
            "kernel",
            nn.initializers.variance_scaling(2.0, "fan_out", "normal"),
            (self.size, self.size, x.shape[-1], self.features),
        )
        use_cpu_kernel = mode.training and mode.cpu_kernels
        convolve = convolution.convolve_on_cpu if use_cpu_kernel else convolution.convolve
        return convolve(x, kernel.astype(x.dtype), self.stride)


def init_depthwise_kernel(key: Array, shape: tuple[int, ...]) -> Array:
    """Returns a He-normal `[H, W, C]` kernel whose fan-out is `H * W * C`."""
    return jax.random.normal(key, shape) * (2 / math.prod(shape)) ** 0.5


class Depthwise(nn.Module):
    """A bias-free 3×3 depthwise convolution."""

    stride: int = 1

    @nn.compact
    def __call__(self, x: Array, mode: ForwardMode) -> Array:
        kernel = self.param("kernel", init_depthwise_kernel, (3, 3, x.shape[-1]))
        convolve = depthwise.convolve_on_cpu if mode.cpu_kernels else depthwise.convolve
        return convolve(x, kernel.astype(x.dtype), self.stride)


class PReLU(nn.Module):
    """A leaky ReLU with one learned slope per channel."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        slope = self.param("slope", nn.initializers.constant(0.25), x.shape[-1:])
        return jnp.where(x >= 0, x, slope.astype(x.dtype) * x)


class BatchNorm(nn.Module):
    """Batch normalisation over all devices, with float32 statistics.

    It is written as two sums and one multiply-add, so that its gradient is equally cheap.
    """

    momentum: float = 0.9
    epsilon: float = 1e-5

    @nn.compact
    def __call__(self, x: Array, mode: ForwardMode) -> Array:
        shape = x.shape[-1:]
        scale = self.param("scale", nn.initializers.ones, shape)
        bias = self.param("bias", nn.initializers.zeros, shape)
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, shape)
        running_variance = self.variable("batch_stats", "variance", jnp.ones, shape)
        values = x.astype(jnp.float32)
        if mode.training:
            mean, variance = _compute_global_moments(values, mode.mask)
            running_mean.value += (1 - self.momentum) * (mean - running_mean.value)
            running_variance.value += (1 - self.momentum) * (variance - running_variance.value)
        else:
            mean, variance = running_mean.value, running_variance.value
        gain = scale * lax.rsqrt(variance + self.epsilon)
        return (values * gain + (bias - mean * gain)).astype(x.dtype)


def _compute_global_moments(x: Array, mask: Array | None) -> tuple[Array, Array]:
    """Returns the per-channel mean and variance of the unmasked rows on all devices."""
    weights = jnp.ones(len(x)) if mask is None else mask.astype(jnp.float32)
    image_sums = jnp.stack([x.sum((1, 2)), (x * x).sum((1, 2))])
    sums, image_count = lax.psum(((image_sums * weights[:, None]).sum(1), weights.sum()), AXIS)
    mean, mean_square = sums / (jnp.maximum(image_count, 1) * x.shape[1] * x.shape[2])
    return mean, jnp.maximum(mean_square - mean * mean, 0)


def global_average_pool(x: Array) -> Array:
    """Returns the spatial mean of `x`, as float32 `[N, C]`."""
    return x.astype(jnp.float32).mean((1, 2))


class Embedding(nn.Module):
    """A linear projection of the flattened feature map to `[N, features]`, then `BatchNorm`.

    Unlike pooling it preserves position, which is informative for aligned faces.
    """

    features: int

    @nn.compact
    def __call__(self, x: Array, mode: ForwardMode) -> Array:
        kernel = self.param("kernel", nn.initializers.he_normal(), (*x.shape[1:], self.features))
        y = x.reshape(x.shape[0], -1) @ kernel.reshape(-1, self.features).astype(x.dtype)
        return BatchNorm()(jnp.expand_dims(y, (1, 2)).astype(jnp.float32), mode).squeeze((1, 2))
