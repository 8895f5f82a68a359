"""Reduces images with more than 8 bits per sample to 8 bits, through a range of sample values."""

import numpy as np

SampleRange = tuple[int, int]
"""The lowest and the highest sample value. They become 0 and 255."""

FULL_RANGE: SampleRange = (0, 65535)
# This fraction of an image's samples is ignored at each end, so that hot pixels set no range.
_OUTLIER_FRACTION = 1e-4
# A range starts at 0 unless the samples would then span fewer than this many 8-bit levels.
_MIN_LEVEL_COUNT = 32


def measure_extremes(samples: np.ndarray) -> SampleRange:
    """Returns the lowest and the highest of one image's `samples`, without outliers."""
    outlier_count = int(samples.size * _OUTLIER_FRACTION)
    ranks = [outlier_count, samples.size - 1 - outlier_count]
    low, high = np.partition(samples, ranks, axis=None)[ranks].tolist()
    return low, high


def select_range(extremes: SampleRange) -> SampleRange:
    """Returns the range for samples with these `extremes`.

    It is that of the smallest sufficient bit depth, such as (0, 1023) for a 10-bit sensor. Signed
    samples, and a narrow band such as a thermal camera's, get their own extremes.
    """
    low, high = extremes
    value_count = 1 << max(high.bit_length(), 8)
    is_narrow_band = value_count > 256 and (high - low) * 256 < _MIN_LEVEL_COUNT * value_count
    if low < 0 or is_narrow_band:
        return low, max(high, low + 255)
    return 0, value_count - 1


def reduce_samples(samples: np.ndarray, sample_range: SampleRange) -> np.ndarray:
    """Returns uint8 pixels: `sample_range` divided into 256 equal bins. Other values saturate."""
    low, high = sample_range
    offsets = samples.astype(np.int64).clip(low, high) - low
    return (offsets * 256 // (high - low + 1)).astype(np.uint8)
