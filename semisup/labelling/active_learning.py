"""Selecting unlabelled examples to label: the uncertain and diverse ones (Zhdanov, 2019)."""

import dataclasses

import numpy as np
from sklearn.cluster import KMeans

from semisup.data.dataset import Dataset
from semisup.data.names import TRAIN
from semisup.inference.dataset_outputs import embed_examples, split_into_chunks
from semisup.inference.model import Model

# The shortlist of uncertain examples that is clustered is this many times the requested count.
_SHORTLIST_FACTOR = 10
_MAX_CANDIDATES = 100_000


def predict_with_margins(
    model: Model, dataset: Dataset, ids: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the predicted classes `[N]`, and the margins `[N]` of the top two probabilities."""
    predictions, margins = [], []
    for images in map(dataset.make_image_reader(model.shape), split_into_chunks(ids)):
        probabilities = model.predict_probabilities(images)
        predictions.append(probabilities.argmax(1))
        margins.append(np.diff(np.partition(probabilities, -2)[:, -2:])[:, 0])
    return np.concatenate(predictions), np.concatenate(margins)


def _take_distinct(
    dataset: Dataset, ids: np.ndarray, count: int, excluded_ids: np.ndarray
) -> np.ndarray:
    """Returns the first `count` of `ids` that duplicate neither one another nor `excluded_ids`."""
    selected_ids = np.zeros(0, int)
    for chunk in split_into_chunks(ids):
        for example_id in chunk[~dataset.find_duplicates(chunk, excluded_ids)]:
            if len(selected_ids) == count:
                return selected_ids
            if not dataset.find_duplicates(np.array([example_id]), selected_ids)[0]:
                selected_ids = np.append(selected_ids, example_id)
    return selected_ids


def _order_by_diversity(
    model: Model, dataset: Dataset, ids: np.ndarray, cluster_count: int, seed: int
) -> np.ndarray:
    """Returns `ids`, with the example nearest to each k-means centre moved to the front."""
    if len(ids) <= cluster_count:
        return ids
    embeddings = embed_examples([model], dataset.make_image_reader(model.shape), ids)[:, 0]
    central_rows = KMeans(cluster_count, random_state=seed).fit_transform(embeddings).argmin(0)
    return ids[np.argsort(~np.isin(np.arange(len(ids)), central_rows), kind="stable")]


def _rank_candidates(
    model: Model, dataset: Dataset, ids: np.ndarray, count: int, seed: int
) -> np.ndarray:
    """Returns `ids` by ascending margin, but with `count` diverse, uncertain examples first."""
    # Flip averaging would double the work, and the shortlist need not be exact.
    _, margins = predict_with_margins(dataclasses.replace(model, flip=False), dataset, ids)
    ranked_ids = ids[np.argsort(margins, kind="stable")]
    shortlist, remainder = np.split(ranked_ids, [_SHORTLIST_FACTOR * count])
    return np.append(_order_by_diversity(model, dataset, shortlist, count, seed), remainder)


def select_examples(
    model: Model, dataset: Dataset, count: int, random_fraction: float, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Selects up to `count` unlabelled training examples, none a duplicate of a labelled one.

    Returns:
        The ids that were selected by uncertainty and diversity, for training, and the ids that were
        selected at random, for validation. The latter are about `random_fraction` of `count`.
    """
    candidate_mask = (dataset.splits == TRAIN) & (dataset.labels < 0)
    candidate_mask[list(dataset.corrected)] = False
    excluded_ids, subjects = np.flatnonzero(~candidate_mask), dataset.get_subject_groups()
    rng = np.random.default_rng([seed, len(excluded_ids)])
    candidate_ids = rng.permutation(np.flatnonzero(candidate_mask))

    def exclude_subjects(ids: np.ndarray) -> np.ndarray:
        return candidate_ids[~np.isin(subjects[candidate_ids], subjects[ids])]

    # A subject must not occur in both the training split and a held-out one.
    random_count = round(random_fraction * count)
    random_ids = _take_distinct(dataset, exclude_subjects(excluded_ids), random_count, excluded_ids)
    held_out_ids = np.append(random_ids, np.flatnonzero(dataset.splits != TRAIN))
    training_ids = exclude_subjects(held_out_ids)[:_MAX_CANDIDATES]
    uncertain_count = count - len(random_ids)
    if not (uncertain_count and len(training_ids)):
        return np.zeros(0, int), random_ids
    ranked_ids = _rank_candidates(model, dataset, training_ids, uncertain_count, seed)
    excluded_ids = np.append(excluded_ids, random_ids)
    return _take_distinct(dataset, ranked_ids, uncertain_count, excluded_ids), random_ids
