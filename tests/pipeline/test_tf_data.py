import dataclasses
import os

import jax
import pytest

from semisup import UserError
from semisup.config.builders import build_first_stage, build_method
from semisup.data.tf_imports import import_tensorflow
from semisup.pipeline.batches import RawBatch
from semisup.pipeline.builder import build_input_pipeline
from semisup.pipeline.tf_data import prefetch_batches
from tests import generated


def build_pipeline():
    config, dataset = generated.make_learning_config("supervised"), generated.make_dataset()
    stage = build_first_stage(config, dataset)
    return build_input_pipeline(config, dataset, stage, build_method(config))


def test_step_augments_if_jax_has_no_cpu_backend(monkeypatch):
    def get_local_devices(backend):
        raise RuntimeError(f"Unknown backend {backend}. Available backends are ['cuda']")

    monkeypatch.setattr(jax, "local_devices", get_local_devices)
    pipeline = dataclasses.replace(build_pipeline(), in_memory=False)
    with pipeline.open_batches(range(2)) as batches:
        assert [type(batch) for batch in batches] == [RawBatch, RawBatch]


def test_reader_error_passes_through_tf_data_unchanged():
    source, requests = build_pipeline().source, []

    def read_images(ids):
        requests.append(ids)
        if len(requests) > 1:
            raise UserError("The images are damaged.")
        return source.read_images(ids)

    failing_source = dataclasses.replace(source, read_images=read_images)
    with pytest.raises(UserError, match=r"^The images are damaged\.$"):
        list(prefetch_batches(failing_source, range(3), augment=False))


@pytest.mark.parametrize(("level", "expected"), [("1", "3"), ("0", "0")])
def test_tensorflow_log_level_replaces_only_the_default_of_jax(monkeypatch, level, expected):
    monkeypatch.setenv("TF_CPP_MIN_LOG_LEVEL", level)
    import_tensorflow.__wrapped__()
    assert os.environ["TF_CPP_MIN_LOG_LEVEL"] == expected
