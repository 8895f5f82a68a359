import jax
import numpy as np
import pytest

from semisup.methods.components.mixup import apply_mixup, split_by_view
from semisup.methods.interface import Batch
from tests.methods.inputs import assert_close, make_context, make_examples, map_over_devices

# Row i has input 10 × one_hot(i) and target one_hot(i), so the targets show the coefficients.
IDENTITY = np.eye(6, dtype=np.float32)


def mix_shard(labelled_inputs, labels, unlabelled_inputs):
    labelled = make_examples(len(labels), image=labelled_inputs).replace(labels=labels)
    batch = Batch(labelled, make_examples(len(unlabelled_inputs), weak=unlabelled_inputs))
    context = make_context(label_fractions=[1 / 6] * 6)
    return apply_mixup(batch, ["weak"], unlabelled_inputs / 10, 2.0, context)


def mix_on_devices(device_count):
    arrays = 10 * IDENTITY[:2], np.arange(2), 10 * IDENTITY[2:]
    shards = [array.reshape(device_count, -1, *array.shape[1:]) for array in arrays]
    return jax.device_get(jax.jit(map_over_devices(mix_shard))(*shards))


def test_apply_mixup_blends_inputs_and_targets_alike_on_any_device_count():
    (inputs,), (targets,) = mix_on_devices(1)
    assert_close(inputs, 10 * targets)
    assert_close(targets.sum(1), np.ones(6))
    assert 0.5 <= targets.diagonal().min() < 1
    assert ((targets > 0).sum(1) <= 2).all() and ((targets > 0).sum(0) <= 2).all()
    assert_close(mix_on_devices(2).targets, targets[np.array([[0, 2, 3], [1, 4, 5]])])


def test_split_by_view_returns_the_labelled_rows_then_each_view():
    rows = np.arange(5)[:, None]
    pairs = split_by_view(rows, -rows, Batch(make_examples(1), make_examples(2)))
    assert [logits.ravel().tolist() for logits, _ in pairs] == [[0], [1, 2], [3, 4]]
    assert [targets.ravel().tolist() for _, targets in pairs] == [[0], [-1, -2], [-3, -4]]


def test_mixup_functions_reject_invalid_shapes():
    batch = Batch(make_examples(1, [0]), make_examples(2))
    with pytest.raises(AssertionError):
        apply_mixup(batch, [], np.ones((2, 3)), 1.0, make_context())
    with pytest.raises(AssertionError):
        split_by_view(np.ones((3, 2)), np.ones((3, 1)), batch)
