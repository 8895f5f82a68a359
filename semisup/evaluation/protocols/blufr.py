"""BLUFR (Liao et al., 2014): verification and open-set identification on all of LFW."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from semisup.evaluation.protocols.pair_lists import read_matlab_variables
from semisup.metrics.all_pairs import PAIRS_PER_BLOCK, iterate_pair_blocks
from semisup.metrics.verification import get_threshold_at_far, merge_top_scores, select_top_scores

_VERIFICATION_FARS = (1e-3, 1e-4, 1e-5)
_IDENTIFICATION_FAR = 1e-2
_TRIAL_VARIABLES = ("testIndex", "galIndex", "probIndex")


class Trial(NamedTuple):
    """Zero-based image indices: for verification, and the two sides of identification."""

    test_indices: np.ndarray
    gallery_indices: np.ndarray
    probe_indices: np.ndarray


class BlufrProtocol(NamedTuple):
    """The names of N images, their identities `[N]`, and the trials."""

    image_names: list[str]
    identities: np.ndarray
    trials: list[Trial]


def read_protocol(file: Path) -> BlufrProtocol:
    """Returns the protocol in `blufr_lfw_config.mat`, whose indices are one-based."""
    names = ["imageList", "labels", *_TRIAL_VARIABLES]
    variables = read_matlab_variables(file, names, "BLUFR's configuration")
    trials = [
        Trial(*(np.ravel(indices).astype(int) - 1 for indices in trial))
        for trial in zip(*(variables[name] for name in _TRIAL_VARIABLES), strict=True)
    ]
    return BlufrProtocol(list(map(str, variables["imageList"])), variables["labels"], trials)


def _compute_verification_rates(
    embeddings: np.ndarray, identities: np.ndarray, pairs_per_block: int
) -> dict[str, float]:
    identity_sizes = np.unique(identities, return_counts=True)[1]
    impostor_count = (len(identities) ** 2 - int(np.square(identity_sizes).sum())) // 2
    top_count = max(round(max(_VERIFICATION_FARS) * impostor_count), 1)
    genuine_chunks, top_impostors = [], np.zeros(0, embeddings.dtype)
    for block in iterate_pair_blocks(embeddings, identities, pairs_per_block):
        genuine_chunks.append(block.cosines[block.genuine_mask])
        top_impostors = merge_top_scores(
            top_impostors, block.cosines, top_count, block.impostor_mask
        )
    genuine_cosines, rates = np.concatenate(genuine_chunks), {}
    for far in _VERIFICATION_FARS:
        threshold = get_threshold_at_far(top_impostors, impostor_count, far)
        rates[f"vr@{far:.0e}"] = float((genuine_cosines >= threshold).mean())
    return rates


def _compute_identification_rate(
    embeddings: np.ndarray, identities: np.ndarray, trial: Trial
) -> dict[str, float]:
    cosines = embeddings[trial.probe_indices] @ embeddings[trial.gallery_indices].T
    probe_identities = identities[trial.probe_indices]
    gallery_identities = identities[trial.gallery_indices]
    best_cosines, is_enrolled = cosines.max(1), np.isin(probe_identities, gallery_identities)
    impostor_count = int((~is_enrolled).sum())
    impostor_cosines = select_top_scores(best_cosines[~is_enrolled], impostor_count)
    threshold = get_threshold_at_far(impostor_cosines, impostor_count, _IDENTIFICATION_FAR)
    correct = gallery_identities[cosines.argmax(1)] == probe_identities
    is_identified = correct & (best_cosines >= threshold)
    return {f"dir@{_IDENTIFICATION_FAR:.0e}": is_identified[is_enrolled].mean()}


def compute_metrics(
    protocol: BlufrProtocol, embeddings: np.ndarray, *, pairs_per_block: int = PAIRS_PER_BLOCK
) -> dict[str, Any]:
    """Evaluates the unit `embeddings` `[N, D]` of the protocol's images.

    Returns:
        Each rate as the trials' mean minus their sample standard deviation, the plain means under
        "mean", and the counts "trials" and "images".
    """
    identities, trial_rates = protocol.identities, []
    for trial in protocol.trials:
        rows = trial.test_indices
        trial_rates.append(
            _compute_verification_rates(embeddings[rows], identities[rows], pairs_per_block)
            | _compute_identification_rate(embeddings, identities, trial)
        )
    rates = {name: np.array([row[name] for row in trial_rates]) for name in trial_rates[0]}
    return {
        **{name: float(values.mean() - values.std(ddof=1)) for name, values in rates.items()},
        "mean": {name: float(values.mean()) for name, values in rates.items()},
        "trials": len(trial_rates),
        "images": len(embeddings),
    }
