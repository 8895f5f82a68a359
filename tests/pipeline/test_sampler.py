import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from semisup.data.stage import Stage
from semisup.pipeline.sampler import sample_balanced_indices, sample_indices


@given(st.integers(1, 30), st.integers(1, 40), st.integers(0, 5))
def test_sample_indices_takes_every_example_once_per_epoch(count, batch_size, seed):
    batches = [sample_indices((seed,), step, batch_size, count) for step in range(count)]
    epochs = np.concatenate(batches).reshape(batch_size, count)
    np.testing.assert_array_equal(np.sort(epochs), np.tile(np.arange(count), (batch_size, 1)))
    if count > 9 and batch_size > 1:
        assert (epochs[0] != epochs[1]).any()


def test_sample_balanced_indices_equalises_classes_and_covers_every_example():
    class_sizes = (90, 50, 30, 15, 10, 4, 1)
    labels = np.random.default_rng(0).permutation(np.repeat(np.arange(7), class_sizes))
    ids = np.arange(200)
    groups = Stage(0, tuple("abcdefg"), ids, labels, ids, ids[:0]).indices_by_class
    batches = [sample_balanced_indices((0,), step, 21, groups) for step in range(400)]
    assert all(np.bincount(labels[batch]).tolist() == [3] * 7 for batch in batches)
    assert set(np.concatenate(batches)) == set(range(200))
