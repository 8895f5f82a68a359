"""The config and the initial weights of the run that `label` creates."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from semisup.config.builders import build_method
from semisup.config.loading import load_config
from semisup.errors import UserError
from semisup.inference.completed_run import CompletedRun
from semisup.runs.lineage import is_from_scratch
from semisup.training.trainer import get_stage_end_steps


def should_warm_start(parent: CompletedRun, overrides: Mapping[str, Any]) -> bool:
    """Returns whether training from scratch would lose pretrained weights or training time.

    Otherwise training from scratch is better, because further steps on the same labels memorise
    the wrong ones.
    """
    config = build_successor_config(parent, overrides, warm=False)
    return config.steps < parent.run.config.steps or not is_from_scratch(parent.run)


def build_successor_config(
    parent: CompletedRun, overrides: Mapping[str, Any], warm: bool
) -> ConfigDict:
    """Returns the parent's config without rounds, with `overrides` applied last.

    Args:
        warm: Train for the length of one of the parent's stages, with every ramp disabled.
    """
    config = load_config(parent.run.config)
    parent_method = build_method(config)
    stage_length = config.steps // len(get_stage_end_steps(config.steps, parent_method))
    method_name = parent_method.traits.method_without_rounds or config.method
    config = load_config(config, {"method": overrides.get("method", method_name)})

    image_size, _, channels = parent.run.image_shape
    settings = {"steps": stage_length, "head.ramp": 0.0} if warm else {}
    settings |= {"image_size": image_size, "channels": channels}
    disabled_options = ("rounds", "ramp", "warmup") if warm else ("rounds",)
    settings |= {f"options.{key}": 0 for key in disabled_options if key in config.options}
    config = load_config(config, settings | dict(overrides))
    if (round_count := len(get_stage_end_steps(config.steps, build_method(config))) - 1) > 0:
        raise UserError(
            f"label runs one round itself, so the next run must have no rounds; got {round_count}. "
            "Set options.rounds=0, or use a method without rounds."
        )
    return config
