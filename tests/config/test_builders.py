import dataclasses

import jax
import jax.numpy as jnp
import pytest

from semisup import UserError, load_config
from semisup.config import builders
from tests import generated


@pytest.fixture(scope="module")
def stage():
    return builders.build_first_stage(load_config("quick"), generated.make_dataset())


@pytest.mark.parametrize(("backend", "dtype"), [("cpu", jnp.float32), ("gpu", jnp.bfloat16)])
def test_build_model_follows_backend_unless_method_requires_float32(backend, dtype, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    config = load_config("quick:vat")
    model = builders.build_model(config, 3)
    assert (model.dtype, model.cpu_kernels) == (dtype, backend == "cpu")
    assert builders.build_model(config, 3, builders.build_method(config)).dtype == jnp.float32


def test_build_stage_method_rejects_softmax_head_if_cosines_are_required(stage):
    with pytest.raises(UserError, match=r"nroll requires a cosine head; head\.name is 'softmax'"):
        builders.build_stage_method(load_config("quick:nroll"), stage)


def test_build_stage_method_rejects_empty_pool_if_it_is_used(stage):
    stage = dataclasses.replace(stage, pool_ids=stage.pool_ids[:0])
    assert builders.build_stage_method(load_config("quick:supervised"), stage).agents == 1
    with pytest.raises(UserError, match="The pool is empty"):
        builders.build_stage_method(load_config("quick:fixmatch"), stage)
