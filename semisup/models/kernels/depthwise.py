"""Depthwise 3×3 convolution, and an equivalent form that runs faster on a CPU.

XLA's CPU backend runs a grouped convolution 100 times slower than nine shifted products.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from semisup.models.kernels.tiling import (
    extract_window_slices,
    interleave_phases,
    split_into_chunks,
)

_CHUNK_PIXELS = 1600


def convolve(x: Array, kernel: Array, stride: int) -> Array:
    """Returns each channel of NHWC `x` convolved with its slice of `kernel` `[3, 3, C]`."""
    return lax.conv_general_dilated(
        x,
        kernel[:, :, None],
        (stride, stride),
        [(1, 1)] * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=x.shape[-1],
    )


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def convolve_on_cpu(x: Array, kernel: Array, stride: int) -> Array:
    """Returns `convolve(x, kernel, stride)`. Only first derivatives in reverse mode are defined."""
    # Without the barrier, XLA would recompute the producer of `x` for each of the nine slices.
    slices = extract_window_slices(lax.optimization_barrier(x), 3, stride, 1)
    return functools.reduce(jnp.add, map(jnp.multiply, slices, kernel.reshape(9, -1)))


def _convolve_fwd(x: Array, kernel: Array, stride: int) -> tuple[Array, tuple[Array, Array]]:
    return convolve_on_cpu(x, kernel, stride), (x, kernel)


def _compute_input_gradient(x: Array, kernel: Array, dy: Array, stride: int) -> Array:
    if stride == 1:
        return convolve_on_cpu(dy, kernel[::-1, ::-1], 1)
    # The (output offset, kernel tap) pairs of each phase. An even pixel contributes to one output,
    # through the middle tap, and an odd pixel contributes to two.
    taps_by_phase = [(0, 1)], [(0, 2), (1, 0)]
    neighbours = extract_window_slices(dy, 2, 1, 0)
    phases = [
        [
            sum(neighbours[2 * i + j] * kernel[a, b] for i, a in row_taps for j, b in column_taps)
            for column_taps in taps_by_phase
        ]
        for row_taps in taps_by_phase
    ]
    return interleave_phases(jnp.array(phases), x)


def _convolve_bwd(stride: int, residuals: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    x, kernel = residuals

    def accumulate_chunk(total: Array, chunk: tuple[Array, Array]) -> tuple[Array, Array]:
        x_chunk, dy_chunk = lax.optimization_barrier(chunk)
        slices = extract_window_slices(x_chunk, 3, stride, 1)
        tap_gradients = [(x_slice * dy_chunk).sum((0, 1, 2)) for x_slice in slices]
        total += jnp.stack(tap_gradients)
        return total, _compute_input_gradient(x_chunk, kernel, dy_chunk, stride)

    total, dx = lax.scan(
        accumulate_chunk,
        jnp.zeros((9, x.shape[-1])),
        (split_into_chunks(x, x, _CHUNK_PIXELS), split_into_chunks(dy, x, _CHUNK_PIXELS)),
    )
    return dx.reshape(x.shape), total.reshape(kernel.shape).astype(kernel.dtype)


convolve_on_cpu.defvjp(_convolve_fwd, _convolve_bwd)
