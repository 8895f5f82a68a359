"""Low-dimensional tasks that plain supervised training fails, encoded as images.

A task's features are the first pixels of its images, and all other pixels are constant. Each
task is constructed so that one mechanism is needed to solve it.
"""

import contextlib
import functools
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

import semisup
from semisup.data.dataset import Dataset
from semisup.pipeline.batches import AugmentedBatch, AugmentedExamples

_PIXELS_PER_UNIT = 32
# The standard deviation of the noise that each kind of view adds to the spurious features.
_VIEW_NOISE = {"weak": 0.6, "strong": 1.2}


class SyntheticTask(NamedTuple):
    """Training data, and the queries on which a trained model is scored.

    Attributes:
        match_classes: The model names the query classes itself, so its classes are matched one to
            one with `query_labels` before scoring.
    """

    dataset: Dataset
    query_images: np.ndarray
    query_labels: np.ndarray
    match_classes: bool = False

    def compute_accuracy(self, run):
        names = np.array([result.label for result in semisup.predict(run, self.query_images)])
        if not self.match_classes:
            return np.mean(names == self.query_labels.astype(str))
        predictions = np.unique(names, return_inverse=True)[1]
        counts = np.zeros((predictions.max() + 1, self.query_labels.max() + 1))
        np.add.at(counts, (predictions, self.query_labels), 1)
        return counts[linear_sum_assignment(counts, maximize=True)].sum() / len(names)


def _quantise(pixels):
    return pixels.round().clip(0, 255).astype(np.uint8)


def _encode_features(*blocks, side=8):
    """Returns images `[N, side, side, 1]` that start with the feature `blocks`, each `[N, D]`."""
    features = np.hstack(blocks)
    features = np.pad(features, ((0, 0), (0, side * side - features.shape[1])))
    return _quantise(127.5 + _PIXELS_PER_UNIT * features).reshape(-1, side, side, 1)


def _make_class_features(count, rng):
    """Returns `count` labels of 3 classes, and features `[count, 3]` that separate them."""
    labels = np.arange(count) % 3
    return labels, 2 * (np.eye(3)[labels] - 1 / 3) + rng.normal(0, 0.15, (count, 3))


@functools.cache
def make_spurious_feature_task(seed=0):
    """Features 3 to 5 predict the class in the labelled examples, and are noise in all others.

    Only an unlabelled loss shows that they must be ignored.
    """
    rng = np.random.default_rng(seed)
    labels, features = _make_class_features(12, rng)
    labelled = _encode_features(features, 2.6 * (np.eye(3)[labels] - 1 / 3))
    other_labels, features = _make_class_features(600, rng)
    pool, queries = np.split(_encode_features(features, rng.normal(0, 1.2, (600, 3))), 2)
    dataset = semisup.from_arrays(labelled, labels, unlabelled=pool, holdout=0)
    return SyntheticTask(dataset, queries, other_labels[300:])


@functools.cache
def make_label_noise_task(seed=0):
    """35% of the labels are wrong, and a linear model has the capacity to memorise them.

    The queries are the training images with their true labels, so memorisation scores 0.65.
    """
    rng = np.random.default_rng(seed)
    true_labels = np.arange(126) % 6
    features = rng.normal(0, 0.8, (6, 256))[true_labels] + rng.normal(0, 0.5, (126, 256))
    images, pool = np.split(_encode_features(features, side=16), [120])
    labels = true_labels[:120].copy()
    labels[78:] = (labels[78:] + rng.integers(1, 6, 42)) % 6
    dataset = semisup.from_arrays(images, labels, unlabelled=pool, holdout=0)
    return SyntheticTask(dataset, images, true_labels[:120])


@functools.cache
def make_domain_shift_task(seed=0):
    """The labelled examples have only features 0 to 2, and the queries only features 3 to 5.

    The pool has both, so a model learns the queries' features only from pseudo-labels.
    """
    rng = np.random.default_rng(seed)
    labels, features = _make_class_features(12, rng)
    labelled = _encode_features(features)
    source, target = (_make_class_features(90, rng)[1] for _ in range(2))
    pool = _encode_features(source * rng.uniform(0.3, 1, (90, 1)), target)
    query_labels, features = _make_class_features(90, rng)
    queries = _encode_features(np.zeros_like(features), features)
    dataset = semisup.from_arrays(labelled, labels, unlabelled=pool, holdout=0)
    return SyntheticTask(dataset, queries, query_labels)


@functools.cache
def make_new_identity_task(seed=0):
    """The pool and the queries show 12 identities, and the labelled examples 6 others.

    Only clustering the pool can give the queries' identities classes of their own.
    """
    rng = np.random.default_rng(seed)
    centres = rng.normal(0, 1, (18, 64))

    def make_images(identities):
        return _encode_features(centres[identities] + rng.normal(0, 0.2, (len(identities), 64)))

    labels, new_identities = np.arange(36) % 6, np.arange(72) % 12
    pool, queries = (make_images(6 + new_identities) for _ in range(2))
    dataset = semisup.from_arrays(make_images(labels), labels, unlabelled=pool, holdout=0)
    return SyntheticTask(dataset, queries, new_identities, match_classes=True)


def open_batches(config, stage, method, read_images, steps):
    """Replaces the input pipeline, whose image augmentations have no meaning for these features.

    Labelled views are unchanged. Unlabelled views have noise added to features 3 to 5.
    """

    def make_view(images, kind, rng):
        noise = np.zeros(images.shape)
        noise[:, 0, 3:6] = rng.normal(0, _VIEW_NOISE[kind], (len(images), 3, 1))
        return _quantise(images + _PIXELS_PER_UNIT * noise)

    def make_batch(step):
        rng = np.random.default_rng([config.seed, step])
        indices = rng.integers(len(stage.labelled_ids), size=config.batch_size)
        ids = stage.labelled_ids[indices].astype(np.int32)
        views = dict.fromkeys(method.labelled_views, read_images(ids))
        labelled = AugmentedExamples(ids, views, stage.labels[indices])
        if not method.unlabelled_views:
            return AugmentedBatch(labelled)
        ids = rng.choice(stage.pool_ids, config.batch_size * config.unlabelled_ratio)
        images, kinds = read_images(ids), method.unlabelled_views
        views = {name: make_view(images, kind, rng) for name, kind in kinds.items()}
        return AugmentedBatch(labelled, AugmentedExamples(ids.astype(np.int32), views))

    return contextlib.closing(make_batch(step) for step in steps)
