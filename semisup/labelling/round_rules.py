"""The rules by which a round assigns unlabelled examples to known or new identities."""

import logging
from collections.abc import Sequence
from typing import NamedTuple, assert_never

import numpy as np

from semisup.data.dataset import Dataset
from semisup.data.names import REMOVED
from semisup.data.stage import Stage
from semisup.inference.dataset_outputs import embed_examples
from semisup.inference.model import Model
from semisup.inference.synthetic_impostors import embed_synthetic_impostors
from semisup.labelling.nearest_class import NearestClassIndex
from semisup.labelling.open_set import cluster_online
from semisup.methods.rounds import CommitteeRule, NearestClassRule
from semisup.metrics.centroids import compute_centroids

logger = logging.getLogger(__name__)

# The default fractions of impostors that may be assigned to a known class. An open set contains
# many more impostors.
_CLOSED_SET_FAR = 0.06
_OPEN_SET_FAR = 0.02
# Quantiles of the synthetic impostors' scores. See `_Thresholds`.
_NOVELTY_QUANTILE = 0.75
_CLUSTERING_QUANTILE = 0.85
_MIN_CLUSTER_SIZE = 3
_EXAMPLES_PER_CHUNK = 16_384


class RoundAssignments(NamedTuple):
    """What a rule decided for N examples.

    Attributes:
        scores: The rule's confidence in each example, `[N]`.
        known_classes: Each example's index in the stage's classes, or -1, `[N]`.
        new_identities: Each example's index among the K new identities, or -1, `[N]`.
        new_class_vectors: The new identities' unit vectors `[K, agents, D]`.
    """

    scores: np.ndarray
    known_classes: np.ndarray
    new_identities: np.ndarray
    new_class_vectors: np.ndarray


class _Thresholds(NamedTuple):
    """The cosine thresholds of `NearestClassRule`.

    Attributes:
        acceptance: An example whose score exceeds it gets its nearest class.
        novelty: An example whose score is below it may belong to a new identity.
        clustering: Such an example joins a prototype if their cosine exceeds it.
    """

    acceptance: float
    novelty: float
    clustering: float


def assign_examples(
    agents: Sequence[Model],
    dataset: Dataset,
    stage: Stage,
    ids: np.ndarray,
    rule: NearestClassRule | CommitteeRule,
) -> RoundAssignments:
    """Returns the assignments that `rule` makes for the examples `ids`."""
    match rule:
        case NearestClassRule():
            return _assign_by_nearest_class(agents, dataset, stage, ids, rule)
        case CommitteeRule():
            return _assign_by_committee(agents, dataset, stage, ids, rule)
        case _:
            assert_never(rule)


def _calibrate_thresholds(rule: NearestClassRule, impostor_scores: np.ndarray) -> _Thresholds:
    if rule.threshold is None:
        default_far = _OPEN_SET_FAR if rule.open_set else _CLOSED_SET_FAR
        far = default_far if rule.far is None else rule.far
        acceptance = float(np.quantile(impostor_scores, 1 - far))
        clustering = float(np.quantile(impostor_scores, _CLUSTERING_QUANTILE))
    else:
        acceptance = clustering = rule.threshold
    novelty = -np.inf
    if rule.open_set:
        novelty = min(np.quantile(impostor_scores, _NOVELTY_QUANTILE), acceptance)
    return _Thresholds(acceptance, novelty, clustering)


def _build_removed_index(
    embeddings: np.ndarray, class_index: NearestClassIndex, threshold: float
) -> NearestClassIndex:
    """Returns an index with one class per removed image, given their `embeddings`.

    It omits an image that was mislabelled as the removed identity: one that is accepted for a
    remaining class, and is less similar to every other removed image than to that class.
    """
    scores, mask = class_index.find_nearest(embeddings)[0], np.ones(len(embeddings), bool)
    for row in np.flatnonzero(scores > threshold):
        cosines_to_removed = np.delete(np.vecdot(embeddings, embeddings[row]), row, 0)
        mask[row] = cosines_to_removed.max(initial=-1) > scores[row]
    return NearestClassIndex(list(embeddings[mask].transpose(1, 2, 0)[:, None]))


def _assign_by_nearest_class(
    agents: Sequence[Model], dataset: Dataset, stage: Stage, ids: np.ndarray, rule: NearestClassRule
) -> RoundAssignments:
    read_images = dataset.make_image_reader(agents[0].shape)
    class_index = NearestClassIndex([agent.get_class_vectors() for agent in agents])
    impostors = embed_synthetic_impostors(agents, read_images, stage.labelled_ids)
    thresholds = _calibrate_thresholds(rule, class_index.find_nearest(impostors)[0])
    logger.info(f"Labelling {len(ids)} images, with a threshold of {thresholds.acceptance:.3f}.")

    removed = embed_examples(agents, read_images, np.flatnonzero(dataset.splits == REMOVED))
    removed_index = _build_removed_index(removed, class_index, thresholds.acceptance)
    chunk_results = []
    for chunk in np.split(ids, range(_EXAMPLES_PER_CHUNK, len(ids), _EXAMPLES_PER_CHUNK)):
        embeddings = embed_examples(agents, read_images, chunk)
        scores, nearest_classes = class_index.find_nearest(embeddings)
        # An example that is closer to a removed identity than to any class stays undecided.
        removed_scores = removed_index.find_nearest(embeddings)[0]
        is_eligible = removed_scores <= np.maximum(scores, thresholds.acceptance)
        is_novel = is_eligible & (scores < thresholds.novelty)
        is_accepted = is_eligible & (scores > thresholds.acceptance)
        known_classes = np.where(is_accepted, nearest_classes, -1)
        chunk_results.append((scores, known_classes, is_novel, embeddings[is_novel]))
    scores, known_classes, is_novel, novel_embeddings = map(
        np.concatenate, zip(*chunk_results, strict=True)
    )

    cluster_indices, prototypes = cluster_online(novel_embeddings, thresholds.clustering)
    is_large = np.bincount(cluster_indices, minlength=len(prototypes)) >= _MIN_CLUSTER_SIZE
    new_identities = np.full(len(ids), -1)
    new_identities[is_novel] = np.where(is_large, is_large.cumsum() - 1, -1)[cluster_indices]
    return RoundAssignments(scores, known_classes, new_identities, prototypes[is_large])


def _assign_by_committee(
    agents: Sequence[Model], dataset: Dataset, stage: Stage, ids: np.ndarray, rule: CommitteeRule
) -> RoundAssignments:
    from semisup.labelling import cdp  # scikit-learn takes a second to import.

    read_images = dataset.make_image_reader(agents[0].shape)
    labelled_embeddings = embed_examples(agents, read_images, stage.labelled_ids)
    pool_embeddings = embed_examples(agents, read_images, ids)
    scores, clusters = cdp.cluster_pool(
        labelled_embeddings,
        stage.labels,
        pool_embeddings,
        neighbour_count=rule.neighbour_count,
        threshold=rule.threshold,
        max_cluster_size=rule.max_cluster_size,
    )
    centroids = compute_centroids(pool_embeddings[clusters >= 0], clusters[clusters >= 0])
    return RoundAssignments(scores, np.full(len(ids), -1), clusters, centroids)
