"""Generated images that a tiny network can learn, configs for them, and helpers for runs."""

import json

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from PIL import Image

import semisup
from semisup.training.trainer import TrainerOptions
from semisup.workflows.train import run_training

CLASSES = ("checks", "columns", "rows")
TINY_OVERRIDES = {
    "model.width": 4,
    "model.blocks": 1,
    "batch_size": 8,
    "unlabelled_ratio": 2,
    "gather_sizes": 2,
    "augment.layers": 1,
    "augment.operations": "brightness,rotate",
    "optimiser.name": "sgd",
    "optimiser.learning_rate": 0.05,
    "optimiser.weight_decay": 5e-4,
}
LEARNING_OVERRIDES = TINY_OVERRIDES | {
    "steps": 120,
    "model.width": 8,
    "image_size": 16,
    "labels_per_class": 5,
}
FACE_OVERRIDES = {
    "steps": 150,
    "batch_size": 32,
    "gather_sizes": 1,
    "model.width": 12,
    "model.blocks": 1,
    "model.embedding": 48,
    "augment.labelled_strong": 0.0,
    "optimiser.name": "adamw",
}


def make_learning_config(method="fixmatch", **overrides):
    return semisup.load_config(f"quick:{method}", LEARNING_OVERRIDES | overrides)


def make_face_config(method="groupnet", **overrides):
    return semisup.load_config(f"faces:{method}", FACE_OVERRIDES | overrides)


def make_image(label, rng, side=16, channels=1):
    """Returns a noisy uint8 image `[side, side, channels]` of the pattern `CLASSES[label % 3]`."""
    y, x = np.mgrid[:side, :side] * 4 // side % 2
    pattern = (x ^ y, x, y)[label % 3][..., None]
    return (60 + 120 * pattern + rng.integers(-50, 50, (side, side, channels))).astype(np.uint8)


def make_arrays(count, seed=0, side=16, channels=1):
    """Returns images `[count, side, side, channels]` and their labels, which cycle 0, 1, 2."""
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % 3
    return np.stack([make_image(label, rng, side, channels) for label in labels]), labels


def make_dataset(count=45):
    """Returns an in-memory data set with `count` training images and 12 test images."""
    return semisup.from_arrays(*make_arrays(count), test=make_arrays(12, seed=1))


def write_image(path, seed, label=0, side=16):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(make_image(label, np.random.default_rng(seed), side, 3)).save(path)


def write_class_directories(directory, counts, seed=0):
    """Writes `counts[label]` colour images per class, in mixed sizes and file formats."""
    for label, count in enumerate(counts):
        for index in range(count):
            path = directory / CLASSES[label] / f"{index:02d}.{'png' if index % 2 else 'jpg'}"
            write_image(path, (seed, label, index), label, side=20 + index % 5)


def make_face(identity, photo_index):
    """Returns a uint8 image `[24, 24]`: a symmetric pattern per identity, plus noise per photo."""
    left_half = np.random.default_rng([7, identity]).integers(40, 216, (6, 3))
    pattern = np.kron(np.hstack([left_half, left_half[:, ::-1]]), np.ones((4, 4)))
    noise = np.random.default_rng([8, identity, photo_index]).integers(-40, 40, (24, 24))
    return (pattern + noise).astype(np.uint8)


def make_faces(identities, photo_indices):
    """Returns the images and the class names (`P<identity>`) of every identity's photos."""
    pairs = [(identity, index) for identity in identities for index in photo_indices]
    images = np.stack([make_face(*pair) for pair in pairs])
    return images, [f"P{identity}" for identity, _ in pairs]


def write_faces(directory, identities, photo_indices, get_label=lambda identity, index: identity):
    """Writes files with LFW's naming scheme, in the class directory that `get_label` returns."""
    for identity in identities:
        for index in photo_indices:
            path = directory / f"P{get_label(identity, index)}" / f"P{identity}_{index:04d}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(make_face(identity, index)).save(path)


def train_until_step(config, data, run, stop_step, options=None):
    """Trains until `stop_step` steps of the run are complete, then stops as SIGTERM would."""
    options = (options or TrainerOptions())._replace(should_stop=lambda step: step == stop_step)
    with pytest.raises(semisup.TrainingInterrupted, match=f"step {stop_step} of"):
        run_training(config, data, run, options=options)


def read_checkpoint_arrays(run):
    """Returns every array of the run's latest checkpoint, keyed by its pytree path."""
    options = ocp.CheckpointManagerOptions(create=False)
    with ocp.CheckpointManager((run / "checkpoints").resolve(), options=options) as manager:
        state = manager.restore(manager.latest_step(), args=ocp.args.StandardRestore())
    return {jax.tree_util.keystr(path): array for path, array in jax.tree.leaves_with_path(state)}


def read_metric_rows(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
