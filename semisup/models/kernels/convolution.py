"""Dense convolution, and an equivalent form that trains faster on a CPU.

XLA's CPU backend runs matrix products near the machine's peak rate, but kernel gradients at a
fraction of it. `convolve_on_cpu` computes them as matrix products over chunks of a few images,
which stay in cache. Wide 3×3 layers also use Winograd's F(4×4, 3×3) (Lavin and Gray, 2016), which
needs a quarter of the multiplications. The result differs from `convolve` only by rounding: a few
millionths of the largest value.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from semisup.models.kernels.tiling import (
    extract_window_slices,
    interleave_phases,
    split_into_chunks,
)

_LAYOUT = ("NHWC", "HWIO", "NHWC")
_CHUNK_PIXELS = 9216
# With fewer channels, Winograd's transforms cost more than the multiplications that they save.
_WINOGRAD_FORWARD_MIN_CHANNELS = 64
_WINOGRAD_BACKWARD_MIN_CHANNELS = 32


def _build_winograd_transforms() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the matrices that transform a flattened 6×6 window, 3×3 kernel and 4×4 tile.

    Tiles and kernels are polynomials, evaluated at five points and at infinity. The window's
    matrix is the transpose of the interpolation.
    """
    points = np.array([0, 1, -1, 2, -0.5])

    def build_vandermonde(term_count: int) -> np.ndarray:
        return np.vstack([np.vander(points, term_count, increasing=True), np.eye(term_count)[-1]])

    interpolation = np.linalg.inv(build_vandermonde(6))
    window, kernel, tile = (
        np.kron(matrix, matrix).astype(np.float32)
        for matrix in (interpolation.T, build_vandermonde(3), build_vandermonde(4))
    )
    return window, kernel, tile


_WINDOW_TRANSFORM, _KERNEL_TRANSFORM, _TILE_TRANSFORM = _build_winograd_transforms()


def convolve(x: Array, kernel: Array, stride: int = 1) -> Array:
    """Returns NHWC `x` convolved with an HWIO `kernel` of odd size, zero-padded by half of it."""
    padding = [(len(kernel) // 2,) * 2] * 2
    return lax.conv_general_dilated(x, kernel, (stride, stride), padding, None, None, _LAYOUT)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def convolve_on_cpu(x: Array, kernel: Array, stride: int = 1) -> Array:
    """Returns `convolve(x, kernel, stride)`. Only first derivatives in reverse mode are defined."""
    if not _should_use_winograd(x, kernel, stride, _WINOGRAD_FORWARD_MIN_CHANNELS):
        return convolve(x, kernel, stride)
    weights = _apply_transform(_KERNEL_TRANSFORM, kernel.reshape(9, *kernel.shape[2:]))
    y = lax.map(
        lambda chunk: _assemble_tiles(_transform_windows(chunk) @ weights, chunk),
        split_into_chunks(x, x, _CHUNK_PIXELS),
    )
    return y.reshape(*x.shape[:3], -1)


def _convolve_fwd(x: Array, kernel: Array, stride: int) -> tuple[Array, tuple[Array, Array]]:
    return convolve_on_cpu(x, kernel, stride), (x, kernel)


def _convolve_bwd(stride: int, residuals: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    x, kernel = residuals
    if _should_use_winograd(x, kernel, stride, _WINOGRAD_BACKWARD_MIN_CHANNELS):
        return _compute_winograd_gradients(x, kernel, dy)
    return (
        _compute_input_gradient(x, kernel, dy, stride),
        _compute_kernel_gradient(x, kernel, dy, stride),
    )


convolve_on_cpu.defvjp(_convolve_fwd, _convolve_bwd)


def _should_use_winograd(x: Array, kernel: Array, stride: int, min_channels: int) -> bool:
    return (
        (len(kernel), stride, x.dtype) == (3, 1, jnp.float32)
        and min(kernel.shape[2:]) >= min_channels
        and min(x.shape[1:3]) >= 4
    )


def _compute_input_gradient(x: Array, kernel: Array, dy: Array, stride: int) -> Array:
    """Returns dx from one undilated convolution, with output channels for each stride phase.

    JAX's own gradient is a dilated convolution, which XLA runs 30 times slower in a `lax.switch`.
    """
    size, _, in_channels, out_channels = kernel.shape
    before, after = size // 2 // stride, (size // 2 + stride - 1) // stride
    # The kernel tap that connects each neighbouring output pixel to each phase. Where there is
    # none, the index is `size`, which selects the zero padding.
    taps = size // 2 + np.arange(stride) - stride * np.arange(-before, after + 1)[:, None]
    taps = np.where((taps >= 0) & (taps < size), taps, size)
    weights = jnp.pad(kernel, ((0, 1), (0, 1), (0, 0), (0, 0)))[taps][:, :, taps]
    weights = weights.transpose(0, 2, 5, 1, 3, 4).reshape(len(taps), len(taps), out_channels, -1)
    dx = lax.conv_general_dilated(dy, weights, (1, 1), [(before, after)] * 2, None, None, _LAYOUT)
    phases = dx.reshape(*dy.shape[:3], stride, stride, in_channels).transpose(3, 4, 0, 1, 2, 5)
    return interleave_phases(phases, x)


def _compute_kernel_gradient(x: Array, kernel: Array, dy: Array, stride: int) -> Array:
    size, _, _, out_channels = kernel.shape

    def accumulate_chunk(total: Array, chunk: tuple[Array, Array]) -> tuple[Array, None]:
        x_chunk, dy_chunk = chunk
        patches = jnp.concatenate(extract_window_slices(x_chunk, size, stride, size // 2), -1)
        matrices = patches.reshape(-1, patches.shape[-1]), dy_chunk.reshape(-1, out_channels)
        return total + jnp.einsum("pi,po->io", *matrices, preferred_element_type=jnp.float32), None

    total, _ = lax.scan(
        accumulate_chunk,
        jnp.zeros((kernel.size // out_channels, out_channels)),
        (split_into_chunks(x, dy, _CHUNK_PIXELS), split_into_chunks(dy, dy, _CHUNK_PIXELS)),
    )
    return total.reshape(kernel.shape).astype(kernel.dtype)


def _apply_transform(matrix: np.ndarray, x: Array) -> Array:
    """Returns `matrix` applied to the first axis of `x`, with the middle axes flattened."""
    return (matrix @ x.reshape(len(x), -1)).reshape(len(matrix), -1, x.shape[-1])


def _transform_windows(x: Array) -> Array:
    """Returns the transformed 6×6 input window of every 4×4 output tile, `[36, tiles, C]`."""
    return _apply_transform(_WINDOW_TRANSFORM, jnp.stack(extract_window_slices(x, 6, 4, 1)))


def _assemble_tiles(products: Array, reference: Array) -> Array:
    """Returns `products` `[36, tiles, C]` transformed back to images of `reference`'s size."""
    batch_size, height, width, _ = reference.shape
    tiles = _apply_transform(_TILE_TRANSFORM.T, products)
    phases = tiles.reshape(4, 4, batch_size, -(-height // 4), -(-width // 4), -1)
    return interleave_phases(phases, reference)


def _compute_winograd_gradients(x: Array, kernel: Array, dy: Array) -> tuple[Array, Array]:
    """Returns the input and kernel gradients, which share one transform of the windows of `dy`."""
    in_channels, out_channels = kernel.shape[2:]
    flipped_kernel = kernel.reshape(9, in_channels, out_channels)[::-1].swapaxes(1, 2)
    weights = _apply_transform(_KERNEL_TRANSFORM, flipped_kernel)

    def accumulate_chunk(total: Array, chunk: tuple[Array, Array]) -> tuple[Array, Array]:
        x_chunk, dy_chunk = chunk
        tiles = jnp.stack(extract_window_slices(x_chunk, 4, 4, 0))
        tiles = _apply_transform(_TILE_TRANSFORM, tiles)
        windows = _transform_windows(dy_chunk)
        total += jnp.einsum("kti,kto->kio", tiles, windows)
        return total, _assemble_tiles(windows @ weights, dy_chunk)

    total, dx = lax.scan(
        accumulate_chunk,
        jnp.zeros((36, in_channels, out_channels)),
        (split_into_chunks(x, x, _CHUNK_PIXELS), split_into_chunks(dy, dy, _CHUNK_PIXELS)),
    )
    dx = dx.reshape(x.shape)
    return dx, _apply_transform(_KERNEL_TRANSFORM.T, total)[::-1].reshape(kernel.shape)
