import numpy as np
import pytest

import semisup
from semisup.inference.model import load_agent_models
from semisup.models.variables import get_head_kernel
from tests import generated


def test_load_model_restores_the_moving_average(trained_run):
    arrays, kernel_path = (
        generated.read_checkpoint_arrays(trained_run),
        "['params']['head']['kernel']",
    )
    kernel = get_head_kernel(semisup.load_model(trained_run).variables)
    np.testing.assert_array_equal(kernel, arrays[f"['agents']['ema']{kernel_path}"][0])
    assert (kernel != arrays[f"['agents']['live']{kernel_path}"][0]).any()


@pytest.mark.xdist_group("faces")
def test_load_model_returns_the_first_agent(face_workspace):
    first, second, *_ = load_agent_models(face_workspace / "run")
    assert semisup.load_model(face_workspace / "run").id == first.id != second.id
