import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from semisup.models.kernels import convolution, depthwise

pytestmark = pytest.mark.usefixtures("optimised_compilation")


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def compute_value_and_gradients(convolve, stride, make_cotangent, x, kernel):
    y, vjp = jax.vjp(lambda x, kernel: convolve(x, kernel, stride), x, kernel)
    return y, *vjp(make_cotangent(y))


def make_random_cotangent(y):
    return np.random.default_rng(1).normal(size=y.shape).astype(np.float32)


@pytest.mark.parametrize(
    ("shape", "out_channels", "size", "stride"),
    [
        ((6, 7, 10, 64), 72, 3, 1),  # Winograd forward and backward, with partial tiles.
        ((10, 48, 48, 32), 32, 3, 1),  # Winograd backward, in several chunks.
        ((7, 48, 48, 3), 8, 3, 1),
        ((3, 2, 2, 64), 64, 3, 1),
        ((5, 7, 8, 8), 16, 3, 2),
        ((4, 8, 8, 4), 6, 1, 2),
        ((2, 9, 9, 1), 4, 7, 2),
    ],
)
def test_cpu_convolution_matches_standard_convolution(shape, out_channels, size, stride):
    rng = np.random.default_rng(0)
    x = rng.normal(size=shape).astype(np.float32)
    kernel = rng.normal(size=(size, size, shape[-1], out_channels)).astype(np.float32)
    results = (
        compute_value_and_gradients(convolve, stride, make_random_cotangent, x, kernel)
        for convolve in (convolution.convolve_on_cpu, convolution.convolve)
    )
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, atol=2e-5 * np.abs(expected).max())


@pytest.mark.parametrize(("side", "stride"), [(6, 1), (8, 2), (15, 2), (1, 2)])
def test_cpu_depthwise_convolution_matches_grouped_convolution(side, stride):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(16, side, side, 3)).astype(np.float32)
    kernel = rng.normal(size=(3, 3, 3)).astype(np.float32)
    results = (
        compute_value_and_gradients(convolve, stride, jnp.sin, x, kernel)
        for convolve in (depthwise.convolve_on_cpu, depthwise.convolve)
    )
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4, rtol=1e-4)
