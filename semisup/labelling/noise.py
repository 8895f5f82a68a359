"""Estimating the label noise rate from the cosines of pairs of examples with the same label.

Those cosines are modelled as a mixture of two Gaussians. The noisy component, of the pairs that
contain a wrong label, is fixed to the cosines of random pairs. If it were fitted too, it would
capture the low tail of the clean pairs, and report noise in clean labels.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from semisup.data.partitioning import compute_ranks_in_class

HISTOGRAM_EDGES = np.linspace(-1, 1, 201)
_BIN_CENTRES = (HISTOGRAM_EDGES[1:] + HISTOGRAM_EDGES[:-1]) / 2
_SAMPLE_SIZE = 4096
_SAMPLE_GROUP_SIZE = 8
_PAIR_COUNT = 60_000
_PAIRS_PER_CHUNK = 4096
_EM_ITERATIONS = 200
_MIN_DEVIATION = 0.01


class NoiseEstimate(NamedTuple):
    """A fitted mixture.

    Attributes:
        noise_rate: The rate r for which `noisy_pair_fraction` is 1 − (1 − r)².
        noisy_pair_fraction: The noisy component's weight, which the paper uses as the noise rate.
        noisy_component: The mean and standard deviation of the cosines of the noisy pairs.
        clean_component: The same for the clean pairs.
        histogram: The fraction of the pairs in each bin of `HISTOGRAM_EDGES`.
    """

    noise_rate: float
    noisy_pair_fraction: float
    noisy_component: tuple[float, float]
    clean_component: tuple[float, float]
    histogram: list[float]

    def to_dict(self) -> dict[str, Any]:
        """Returns the fields under their keys in the "details" of a stage summary."""
        return {
            "root": self.noise_rate,
            "paper": self.noisy_pair_fraction,
            "low": self.noisy_component,
            "high": self.clean_component,
            "histogram": self.histogram,
        }


def sample_indices(labels: np.ndarray, size: int = _SAMPLE_SIZE) -> np.ndarray:
    """Returns up to `size` sorted indices into `labels`, sampled in small same-label groups."""
    rng = np.random.default_rng(0)
    ranks = compute_ranks_in_class(labels, rng.random(len(labels)))
    group_keys = ranks // _SAMPLE_GROUP_SIZE * (labels.max() + 1) + labels
    group_indices = np.unique(group_keys, return_inverse=True)[1]
    group_order = rng.permutation(group_indices.max() + 1)
    return np.sort(np.argsort(group_order[group_indices], kind="stable")[:size])


def compute_pair_histogram(embeddings: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Samples pairs with the same label, and bins their cosines after subtracting the mean.

    Args:
        embeddings: `[N, D]`.
        labels: Class indices `[N]`.

    Returns:
        The fraction of the pairs in each bin of `HISTOGRAM_EDGES`, or zeros if no class has two
        examples.
    """
    rng, order = np.random.default_rng(0), np.argsort(labels, kind="stable")
    class_sizes = np.bincount(labels)
    if not len(pairable_indices := np.flatnonzero(class_sizes[labels[order]] > 1)):
        return np.zeros(len(_BIN_CENTRES))
    # These index `order`, in which each class is contiguous.
    first_indices = rng.choice(pairable_indices, _PAIR_COUNT)
    pair_labels = labels[order[first_indices]]
    sizes, starts = class_sizes[pair_labels], (class_sizes.cumsum() - class_sizes)[pair_labels]
    second_indices = starts + (first_indices - starts + rng.integers(1, sizes)) % sizes
    mean, cosines = embeddings.mean(0), []
    for start in range(0, _PAIR_COUNT, _PAIRS_PER_CHUNK):
        chunk = slice(start, start + _PAIRS_PER_CHUNK)
        first = embeddings[order[first_indices[chunk]]] - mean
        second = embeddings[order[second_indices[chunk]]] - mean
        norm_products = np.sqrt(np.vecdot(first, first) * np.vecdot(second, second))
        cosines.append(np.vecdot(first, second) / np.maximum(norm_products, 1e-12))
    return np.histogram(np.concatenate(cosines).clip(-1, 1), HISTOGRAM_EDGES)[0] / _PAIR_COUNT


def _fit_gaussian(bin_weights: np.ndarray) -> tuple[float, float]:
    """Returns the mean and standard deviation of a histogram over `HISTOGRAM_EDGES`."""
    mean = bin_weights @ _BIN_CENTRES / bin_weights.sum()
    deviation = math.sqrt(bin_weights @ (_BIN_CENTRES - mean) ** 2 / bin_weights.sum())
    return float(mean), max(deviation, _MIN_DEVIATION)


def estimate_noise(embeddings: np.ndarray, labels: np.ndarray) -> NoiseEstimate | None:
    """Fits the mixture by expectation-maximisation.

    Args:
        embeddings: `[N, D]`.
        labels: Class indices `[N]`.

    Returns:
        The estimate, or `None` if no class has two examples.
    """
    histogram = compute_pair_histogram(embeddings, labels)
    if not histogram.any():
        return None
    noisy_component = _fit_gaussian(compute_pair_histogram(embeddings, np.zeros_like(labels)))
    noisy_weight, clean_component = 0.5, _fit_gaussian(histogram * (histogram.cumsum() > 0.5))
    for _ in range(_EM_ITERATIONS):
        noisy_density = noisy_weight * stats.norm.pdf(_BIN_CENTRES, *noisy_component)
        clean_density = (1 - noisy_weight) * stats.norm.pdf(_BIN_CENTRES, *clean_component)
        clean_mass = histogram * (clean_density + 1e-300) / (noisy_density + clean_density + 1e-300)
        noisy_weight, clean_component = float(1 - clean_mass.sum()), _fit_gaussian(clean_mass)
    noisy_weight = max(noisy_weight, 0)
    return NoiseEstimate(
        noise_rate=1 - math.sqrt(1 - noisy_weight),
        noisy_pair_fraction=noisy_weight,
        noisy_component=noisy_component,
        clean_component=clean_component,
        histogram=histogram.round(5).tolist(),
    )
