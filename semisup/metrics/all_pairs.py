"""Verification metrics over every pair of a set of embeddings, in bounded memory."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from semisup.errors import UserError
from semisup.metrics import verification

PAIRS_PER_BLOCK = 1 << 22
_BOOTSTRAP_SAMPLE_COUNT = 1000


class PairBlock(NamedTuple):
    """The cosines `[R, N − start]` of R consecutive rows to every row from `start` on.

    Over all blocks, the two masks select each unordered pair once.
    """

    start: int
    cosines: np.ndarray
    genuine_mask: np.ndarray
    impostor_mask: np.ndarray


def has_genuine_and_impostor_pairs(identities: np.ndarray) -> bool:
    """Returns whether `identities` `[N]` has a repeated value and two distinct values."""
    return 1 < len(np.unique(identities)) < len(identities)


def iterate_pair_blocks(
    embeddings: np.ndarray, identities: np.ndarray, pairs_per_block: int = PAIRS_PER_BLOCK
) -> Iterator[PairBlock]:
    """Yields the upper triangle of the cosine matrix of unit `embeddings` `[N, D]`, in blocks."""
    row_count = max(pairs_per_block // len(identities), 1)
    for start in range(0, len(identities), row_count):
        cosines = embeddings[start : start + row_count] @ embeddings[start:].T
        is_genuine = identities[start : start + row_count, None] == identities[start:]
        yield PairBlock(start, cosines, np.triu(is_genuine, 1), np.triu(~is_genuine, 1))


def _compute_histograms(blocks: Iterator[PairBlock]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the cosine histograms of the genuine and of the impostor pairs."""
    counts = np.zeros((2, verification.BIN_COUNT), np.int64)
    for _, cosines, *masks in blocks:
        counts += [verification.compute_histogram(cosines[mask]) for mask in masks]
    return counts[0], counts[1]


def _bootstrap_auc_interval(
    blocks: Iterator[PairBlock],
    identities: np.ndarray,
    genuine_counts: np.ndarray,
    impostor_counts: np.ndarray,
) -> list[float]:
    """Returns the 95% interval of the AUC, from resampling the identities.

    To first order, the AUC is linear in the placement values of each identity's pairs. A pair's
    placement value is the fraction of the pairs of the other kind that it is ranked correctly with.
    """
    placements = (
        verification.compute_cumulative_fractions(impostor_counts),
        1 - verification.compute_cumulative_fractions(genuine_counts),
    )
    image_sums = np.zeros((2, len(identities)))
    for start, cosines, *masks in blocks:
        bin_indices = verification.get_bin_indices(cosines)
        for sums, placement, mask in zip(image_sums, placements, masks, strict=True):
            values = placement.astype(np.float32)[bin_indices] * mask
            sums[start : start + len(values)] += values.sum(1)
            sums[start:] += values.sum(0)
    _, identity_indices, sizes = np.unique(identities, return_inverse=True, return_counts=True)
    identity_sums = np.stack([np.bincount(identity_indices, sums) for sums in image_sums], 1)
    pair_counts = np.stack([sizes * (sizes - 1), sizes * (len(identities) - sizes)], 1)
    auc = verification.compute_auc(genuine_counts, impostor_counts)
    rng, resampled_aucs = np.random.default_rng(0), []
    for _ in range(_BOOTSTRAP_SAMPLE_COUNT):
        sample = rng.integers(len(sizes), size=len(sizes))
        if (counts := pair_counts[sample].sum(0)).all():
            # An impostor pair belongs to two identities, so it has twice the weight.
            resampled_aucs.append(auc + (identity_sums[sample].sum(0) / counts - auc) @ (1, 2))
    return np.clip(np.quantile(resampled_aucs, (0.025, 0.975)), 0, 1).tolist()


def compute_all_pairs_metrics(
    embeddings: np.ndarray,
    identities: np.ndarray,
    far: float | None = None,
    *,
    pairs_per_block: int = PAIRS_PER_BLOCK,
) -> dict[str, Any]:
    """Evaluates verification on every pair of `embeddings`.

    Args:
        embeddings: Unit vectors `[N, D]`.
        identities: The identity index of each embedding, `[N]`.
        far: If given, "threshold" is the one for this false-accept rate.
        pairs_per_block: The number of cosines held in memory at once.

    Returns:
        "auc" and "auc_interval", the best balanced "accuracy" and its "threshold", the counts
        "people", "genuine_pairs" and "impostor_pairs", and the "roc" curve. With `far`, also the
        result of `verification.compute_metrics_at_far`.
    """
    identity_count = len(np.unique(identities))
    if not has_genuine_and_impostor_pairs(identities):
        raise UserError(
            "Verification requires at least two identities, one of them with two images; got "
            f"{len(identities)} images of {identity_count} identities."
        )
    counts = _compute_histograms(iterate_pair_blocks(embeddings, identities, pairs_per_block))
    threshold, accuracy = verification.find_best_threshold(*counts)
    blocks = iterate_pair_blocks(embeddings, identities, pairs_per_block)
    metrics = {
        "auc": verification.compute_auc(*counts),
        "auc_interval": _bootstrap_auc_interval(blocks, identities, *counts),
        "accuracy": accuracy,
        "threshold": threshold,
        "people": identity_count,
        "genuine_pairs": int(counts[0].sum()),
        "impostor_pairs": int(counts[1].sum()),
        "roc": verification.compute_roc(*counts),
    }
    return metrics if far is None else metrics | verification.compute_metrics_at_far(*counts, far)
