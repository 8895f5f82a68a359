"""BLUFR's and MegaFace's streamed metrics, each against a direct calculation."""

import itertools

import numpy as np
import pytest

from semisup.evaluation.protocols import blufr, megaface
from tests.metrics.pairs import PAIRS_PER_BLOCK, list_all_pairs, make_embeddings


def get_accepted_mask(scores, impostor_scores, far):
    if false_accept_count := round(far * len(impostor_scores)):
        return scores >= np.sort(impostor_scores)[-false_accept_count]
    return scores > max(impostor_scores)


def test_blufr_metrics_match_sorting_every_pair():
    identities, rng = np.arange(500) % 100, np.random.default_rng(0)
    embeddings, trials, expected = make_embeddings(identities, deviation=0.4), [], []
    for _ in range(3):
        test = rng.permutation(500)[:400]
        gallery = test[np.unique(identities[test], return_index=True)[1][:50]]
        probes = np.setdiff1d(test, gallery)
        trials.append(blufr.Trial(test, gallery, probes))
        is_genuine, cosines = list_all_pairs(embeddings[test], identities[test])
        verification_rates = [
            get_accepted_mask(cosines[is_genuine], cosines[~is_genuine], far).mean()
            for far in (1e-3, 1e-4, 1e-5)
        ]
        matrix, is_enrolled = embeddings[probes] @ embeddings[gallery].T, identities[probes] < 50
        genuine_cosines = matrix[identities[probes, None] == identities[gallery]]
        is_accepted = get_accepted_mask(genuine_cosines, matrix[~is_enrolled].max(1), 0.01)
        is_rank_one = genuine_cosines == matrix[is_enrolled].max(1)
        expected.append([*verification_rates, (is_accepted & is_rank_one).mean()])
    protocol = blufr.BlufrProtocol([], identities, trials)
    result = blufr.compute_metrics(protocol, embeddings, pairs_per_block=PAIRS_PER_BLOCK)
    np.testing.assert_allclose(list(result["mean"].values()), np.mean(expected, 0))
    lower_bounds = np.mean(expected, 0) - np.std(expected, 0, ddof=1)
    np.testing.assert_allclose([result[name] for name in result["mean"]], lower_bounds)
    assert 0 < result["vr@1e-04"] < result["vr@1e-03"] < 1


def test_megaface_metrics_match_the_full_cosine_matrix():
    identities = np.arange(60) % 9
    probes = make_embeddings(identities, deviation=0.3)
    distractors = make_embeddings(np.arange(40_000), seed=1)
    chunks = np.array_split(distractors, 7)
    result = megaface.compute_metrics(probes, identities, chunks, len(distractors))
    matrix = probes @ distractors.T
    genuine_cosines, ranks = [], []
    for probe, enrolled in itertools.permutations(range(60), 2):
        if identities[probe] == identities[enrolled]:
            genuine_cosines.append(cosine := probes[probe] @ probes[enrolled])
            ranks.append(1 + (matrix[probe] > cosine).sum())
    expected_cmc = {rank: (np.array(ranks) <= int(rank)).mean() for rank in result["cmc"]}
    assert result["cmc"] == pytest.approx(expected_cmc)
    expected_tars = [
        get_accepted_mask(np.array(genuine_cosines), matrix.ravel(), far).mean()
        for far in (1e-6, 1e-5, 1e-4)
    ]
    assert result["roc"]["tar"] == pytest.approx(expected_tars)
    assert 0 < result["rank1"] < result["cmc"]["100"] < 1


def test_replace_noisy_probes_uses_the_clean_centroid():
    embeddings = np.array([[1.0, 0], [0, 1], [-1, 0], [0, -1]])
    identities, noisy_mask = np.array([0, 0, 0, 1]), np.array([0, 0, 1, 1], bool)
    cleaned = megaface.replace_noisy_probes(embeddings, identities, noisy_mask)
    np.testing.assert_allclose(cleaned, [[1, 0], [0, 1], [0.5**0.5] * 2, [0, -1]])
