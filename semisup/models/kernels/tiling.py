"""Rearrangements of `[N, H, W, C]` arrays that the CPU convolutions share."""

from jax import Array, lax


def split_into_chunks(x: Array, reference: Array, max_pixels: int) -> Array:
    """Returns `x` as `[chunks, chunk_size, H, W, C]`, so that a loop over it stays in cache.

    `chunk_size` is the largest divisor of N, and at least 1, for which that many images of
    `reference` have at most `max_pixels` pixels.
    """
    batch_size, height, width, _ = reference.shape
    max_size = max(1, max_pixels // (height * width))
    chunk_size = max(size for size in range(1, max_size + 1) if batch_size % size == 0)
    return x.reshape(-1, chunk_size, *x.shape[1:])


def extract_window_slices(x: Array, size: int, stride: int, padding: int) -> list[Array]:
    """Returns pixel (i, j) of every `size`×`size` window, for each (i, j) in row-major order.

    The windows are `stride` apart and the first starts at −`padding`. Outside `x` they are zero.
    """
    batch_size, height, width, channels = x.shape
    spans = [(length - 1) // stride * stride + 1 for length in (height, width)]
    bottom, right = (
        span + size - 1 - padding - length for span, length in zip(spans, x.shape[1:3], strict=True)
    )
    x = lax.pad(
        x, x.dtype.type(0), [(0, 0, 0), (padding, bottom, 0), (padding, right, 0), (0, 0, 0)]
    )
    strides = (1, stride, stride, 1)
    return [
        lax.slice(x, (0, i, j, 0), (batch_size, i + spans[0], j + spans[1], channels), strides)
        for i in range(size)
        for j in range(size)
    ]


def interleave_phases(phases: Array, reference: Array) -> Array:
    """Returns `phases` `[S, S, N, rows, columns, C]` as images, cropped to `reference`'s size.

    Phase (i, j) supplies the pixels whose row and column are i and j modulo S.
    """
    stride, _, batch_size, rows, columns, _ = phases.shape
    images = phases.transpose(2, 3, 0, 4, 1, 5)
    images = images.reshape(batch_size, rows * stride, columns * stride, -1)
    return images[:, : reference.shape[1], : reference.shape[2]]
