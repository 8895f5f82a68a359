import jax
import numpy as np
import pytest

import semisup
from semisup.config.builders import build_first_stage
from semisup.data.stage import build_initial_stage
from semisup.models.variables import get_backbone_params, get_head_kernel
from semisup.training.builder import build_components
from semisup.training.run_creation import select_weight_source
from semisup.training.state import get_first_agent
from semisup.training.warm_start import remap_head_classes
from tests import generated


def test_init_copies_backbone_and_matches_head_rows_by_name(trained_run):
    images, labels = generated.make_arrays(30, channels=3)
    dataset = semisup.from_arrays(images, np.array(["Rows", "arcs", "checks"])[labels])
    stage = build_initial_stage(dataset)
    assert stage.classes == ("arcs", "checks", "Rows")

    def init_state(**overrides):
        config = generated.make_learning_config("supervised", **overrides)
        source = select_weight_source(config, dataset, trained_run)
        return source.init_fn(stage, build_components(config, dataset, stage))

    variables = get_first_agent(init_state().agents.ema)
    parent_variables = jax.device_get(semisup.load_model(trained_run).variables)
    np.testing.assert_equal(get_backbone_params(variables), get_backbone_params(parent_variables))
    np.testing.assert_equal(variables["batch_stats"], parent_variables["batch_stats"])
    np.testing.assert_array_equal(
        get_head_kernel(variables)[:, 1:], get_head_kernel(parent_variables)[:, [0, 2]]
    )
    with pytest.raises(semisup.UserError, match="different backbone"):
        init_state(**{"model.width": 4})


@pytest.mark.parametrize(("optimiser", "head_array_count"), [("sgd", 3), ("adamw", 4), ("muon", 4)])
def test_remap_head_classes_reorders_weights_and_optimiser_state(optimiser, head_array_count):
    dataset = semisup.from_arrays(*generated.make_faces(range(3), range(2)), holdout=0)
    config = generated.make_face_config(**{"optimiser.name": optimiser})
    components = build_components(config, dataset, build_first_stage(config, dataset))
    rng = np.random.default_rng(0)
    state = jax.tree.map(lambda x: rng.random(x.shape), jax.eval_shape(components.init_state))
    remapped = remap_head_classes(state, ("b", "c", "d"), ("a", "D", "b", "e"))
    pairs = zip(jax.tree.leaves(state), jax.tree.leaves(remapped), strict=True)
    changed = [(old, new) for old, new in pairs if old is not new]
    assert len(changed) == head_array_count
    for old, new in changed:
        np.testing.assert_array_equal(new, old[..., [0, 2, 0, 0]] * [0, 1, 1, 0])
