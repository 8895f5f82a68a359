"""Samples the examples of a step, as a pure function of the seed and the step."""

import functools
from collections.abc import Sequence

import numpy as np


@functools.lru_cache(maxsize=8)
def _get_permutation(seed: tuple[int, ...], epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([*seed, epoch]).permutation(count).astype(np.int32)


def sample_indices(seed: tuple[int, ...], step: int, batch_size: int, count: int) -> np.ndarray:
    """Returns batch `step`, `[batch_size]`, of endless shuffled epochs over `range(count)`."""
    epochs, offsets = np.divmod(np.arange(step * batch_size, (step + 1) * batch_size), count)
    return np.concatenate(
        [
            _get_permutation(seed, epoch, count)[offsets[epochs == epoch]]
            for epoch in range(epochs[0], epochs[-1] + 1)
        ]
    )


def sample_balanced_indices(
    seed: tuple[int, ...], step: int, batch_size: int, groups: Sequence[np.ndarray]
) -> np.ndarray:
    """Returns batch `step` of shuffled epochs over `groups`, with a random member of each."""
    rng = np.random.default_rng([*seed, step, 1])
    sampled_groups = (groups[i] for i in sample_indices(seed, step, batch_size, len(groups)))
    return np.array([group[rng.integers(len(group))] for group in sampled_groups])
