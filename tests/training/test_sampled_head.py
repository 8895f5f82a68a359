import jax
import numpy as np
import pytest

import semisup
from semisup.config.builders import build_first_stage
from semisup.models.variables import get_head_kernel
from semisup.training.builder import build_components
from semisup.training.devices import replicate_tree
from semisup.training.sampled_head import sample_classes
from tests import generated


def run_first_step(sample_rate):
    """Returns the states before and after one step on 40 classes, and the batch's labels."""
    dataset = semisup.from_arrays(*generated.make_faces(range(40), range(2)), holdout=0)
    overrides = {"batch_size": 4, "head.sample_rate": sample_rate, "augment.on": "device"}
    config = generated.make_face_config("supervised", **overrides)
    components = build_components(config, dataset, build_first_stage(config, dataset))
    before = jax.device_get(components.init_state())
    with components.open_batches(range(1)) as batches:
        batch = next(batches)
    after = jax.device_get(components.train_step(replicate_tree(before), batch)[0])
    return before, after, batch.labelled.labels


def test_sample_classes_includes_labels_and_is_otherwise_uniform():
    labels, keys = np.array([3, 3, 4, 97, 50]), jax.random.split(jax.random.key(0), 4000)
    samples = np.asarray(jax.jit(jax.vmap(lambda key: sample_classes(key, labels, 100, 20)))(keys))
    assert (np.diff(samples) > 0).all()
    frequencies = np.bincount(samples.ravel(), minlength=100) / len(samples)
    assert (frequencies[labels] == 1).all()
    np.testing.assert_allclose(np.delete(frequencies, labels), 16 / 96, atol=0.03)


def test_sampling_all_classes_matches_full_head():
    sampled, full = (run_first_step(sample_rate)[1] for sample_rate in (0.999, 1))
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, atol=1e-6), sampled, full)


def test_unsampled_classes_are_unchanged():
    before, after, labels = run_first_step(0.25)
    old_kernel, new_kernel = (get_head_kernel(s.agents.live)[0, 0] for s in (before, after))
    updated_classes = np.flatnonzero((old_kernel != new_kernel).any(0))
    assert len(updated_classes) == 10 and set(labels) <= set(updated_classes)
    np.testing.assert_array_equal(get_head_kernel(after.agents.ema)[0, 0], new_kernel)


def test_train_rejects_sampling_if_method_needs_all_classes(tmp_path):
    config = generated.make_learning_config(**{"head.sample_rate": 0.5})
    with pytest.raises(semisup.UserError, match="fixmatch needs the whole head"):
        semisup.train(config, generated.make_dataset(), tmp_path)
