"""The training state must keep the checkpoint keys, shapes and dtypes that 0.4.0 wrote.

Never regenerate checkpoint_keys.json: a difference means that stored runs no longer resume. Add a
line for each new method, backbone or optimiser.
"""

import json
from pathlib import Path

import jax
import numpy as np
import pytest

import semisup
from semisup.config.builders import build_first_stage
from semisup.methods import METHODS
from semisup.models.backbones.registry import BACKBONES
from semisup.presets import base
from semisup.training.builder import build_components

SNAPSHOTS = json.loads(Path(__file__).with_name("checkpoint_keys.json").read_text("utf-8"))
COMMON_OVERRIDES = {
    "method": "supervised",
    "labels_per_class": 4,
    "batch_size": 8,
    "model.name": "small",
    "model.width": 4,
    "model.blocks": 1,
}


def describe_state(state):
    """Returns a pytree's keys as nested dicts, with `dtype[shape]` at the leaves.

    Siblings with equal descriptions share one comma-separated key. Orbax stores empty nodes too.
    """
    children, structure = jax.tree.flatten_with_path(state, is_leaf=lambda node: node is not state)
    if not children:
        return "empty"
    if structure.num_nodes == 1:
        return f"{state.dtype}{list(state.shape)}"
    groups = {}
    for path, child in children:
        description = describe_state(child)
        names, _ = groups.setdefault(repr(description), ([], description))
        names.append(jax.tree_util.keystr(path, simple=True))
    return {",".join(names): description for names, description in groups.values()}


def drop_backbone(description):
    if not isinstance(description, dict):
        return description
    return {key: drop_backbone(child) for key, child in description.items() if key != "backbone"}


@pytest.fixture(scope="module")
def dataset():
    images = np.random.default_rng(0).integers(256, size=(24, 16, 16, 3), dtype=np.uint8)
    return semisup.from_arrays(images, np.arange(24) % 3, holdout=0)


@pytest.mark.parametrize("case", SNAPSHOTS)
def test_init_state_matches_snapshot(case, dataset):
    config = semisup.load_config(base.get_config(), COMMON_OVERRIDES | SNAPSHOTS[case]["overrides"])
    components = build_components(config, dataset, build_first_stage(config, dataset))
    state = jax.eval_shape(components.init_state)
    if case.startswith("backbone:"):
        description = describe_state(state.agents.live)
    elif case.startswith("optimiser:"):
        description = describe_state(state)
    else:
        description = drop_backbone(describe_state(state))
    assert description == SNAPSHOTS[case]["keys"]


def test_snapshot_covers_every_method_and_backbone():
    assert {f"method:{name}" for name in METHODS} <= SNAPSHOTS.keys()
    assert {f"backbone:{name}" for name in BACKBONES} <= SNAPSHOTS.keys()
