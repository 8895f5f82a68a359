import dataclasses

import jax
import numpy as np
import pytest

import semisup
from semisup.augment.policies import Policy
from semisup.data.images import ImageShape
from semisup.data.stage import build_initial_stage
from semisup.pipeline.batches import BatchSource, build_in_memory_reader
from semisup.pipeline.tf_data import prefetch_batches
from tests import generated

SHAPE = ImageShape(16, 16, 3)


@pytest.fixture(scope="module")
def source(prepared_data):
    dataset = semisup.open_dataset(prepared_data)
    stage = build_initial_stage(dataset, labels_per_class=3)
    views = {"labelled": {"image": "labelled"}, "unlabelled": {"a": "weak", "b": "strong"}}
    read_images = build_in_memory_reader(dataset, stage.pool_ids, SHAPE)
    batch_sizes = {"labelled": 8, "unlabelled": 24}
    return BatchSource(stage, read_images, batch_sizes, views, Policy(labelled_strong=0.5), seed=3)


def split_batch(batch, shard_count):
    return [
        jax.tree.map(lambda rows, index=index: np.split(rows, shard_count)[index], batch)
        for index in range(shard_count)
    ]


def test_host_and_device_augmentation_are_equal(source):
    augment_on_device = jax.jit(lambda raw: source.augment_batch(raw, vectorise=True))
    host_batches = list(prefetch_batches(source, range(2, 9), augment=True))
    assert len(host_batches) == 7
    for step, expected in enumerate(host_batches, 2):
        shards = map(augment_on_device, split_batch(source.read_batch(step), 4))
        result = jax.tree.map(lambda *rows: np.concatenate(rows), *shards)
        np.testing.assert_equal(result, expected)


def test_streamed_batches_equal_in_memory_batches(source, prepared_data):
    read_images = semisup.open_dataset(prepared_data).make_image_reader(SHAPE)
    streamed = dataclasses.replace(source, read_images=read_images)
    np.testing.assert_equal(
        list(prefetch_batches(streamed, range(5), augment=False)),
        list(map(source.read_batch, range(5))),
    )


def test_read_batch_returns_the_host_shard(source):
    hosts = [dataclasses.replace(source, host_shard=(index, 2)) for index in range(2)]
    expected = split_batch(source.read_batch(1), 2)
    np.testing.assert_equal([host.read_batch(1) for host in hosts], expected)


def test_read_batch_varies_with_seed_stage_step_and_view(source):
    next_stage = dataclasses.replace(source, stage=dataclasses.replace(source.stage, index=1))
    other_seed = dataclasses.replace(source, seed=4)
    first = source.read_batch(0).unlabelled
    for other in (source.read_batch(1), next_stage.read_batch(0), other_seed.read_batch(0)):
        assert (other.unlabelled.ids != first.ids).any()
        assert (other.unlabelled.uniforms["a"] != first.uniforms["a"]).all()
    assert (first.uniforms["a"] != first.uniforms["b"]).all()
    assert first.labels is None


def test_streaming_and_device_augmentation_train_equal_weights(
    trained_run, prepared_data, tmp_path
):
    config = generated.make_learning_config(memory_gb=0, **{"augment.on": "device"})
    semisup.train(config, prepared_data, tmp_path)
    result = generated.read_checkpoint_arrays(tmp_path)
    for key, expected in generated.read_checkpoint_arrays(trained_run).items():
        np.testing.assert_allclose(result[key], expected, atol=1e-4, err_msg=key)
