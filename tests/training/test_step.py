import jax
import numpy as np
import pytest

from semisup.collectives import AXIS
from semisup.data.stage import build_initial_stage
from semisup.methods.interface import Requirements
from semisup.training.builder import build_components
from semisup.training.devices import replicate_tree
from semisup.training.row_gathering import get_gather_sizes
from tests import generated


@pytest.fixture(scope="module")
def components():
    dataset = generated.make_dataset()
    overrides = {"ema_span": 10 / 120, "augment.on": "device"}
    config = generated.make_learning_config("supervised", **overrides)
    return build_components(config, dataset, build_initial_stage(dataset))


@pytest.mark.parametrize(("step", "decay"), [(0, 0.1), (110, 0.9)])
def test_ema_decay_warms_up_to_ema_span(components, step, decay):
    before = components.init_state()._replace(step=np.int32(step))
    with components.open_batches(range(1)) as batches:
        after, _ = components.train_step(replicate_tree(before), next(batches))
    trees = jax.device_get((before.agents.ema, after.agents.live, after.agents.ema))
    for old_ema, live, new_ema in zip(*map(jax.tree.leaves, trees), strict=True):
        np.testing.assert_allclose(new_ema, decay * old_ema + (1 - decay) * live, atol=1e-6)
        assert (live != old_ema).any()


@pytest.mark.parametrize(
    ("device_count", "row_count", "requirements", "expected"),
    [
        (1, 56, Requirements(), [14, 28, 42, 56]),
        (1, 96, Requirements(keep_fraction_range=(0.5, 0.5)), [48]),
        # One device can hold more than the mean number of kept rows.
        (4, 24, Requirements(keep_fraction_range=(0.5, 0.5)), [12, 18, 24]),
        (1, 2, Requirements(keep_fraction_range=(0, 0)), [1]),
        (1, 56, Requirements(keep_all_or_none=True), [0, 56]),
    ],
)
def test_get_gather_sizes(device_count, row_count, requirements, expected):
    def get_sizes(_):
        return np.array(get_gather_sizes(row_count, 4, requirements))

    assert jax.vmap(get_sizes, axis_name=AXIS)(np.ones(device_count))[0].tolist() == expected
