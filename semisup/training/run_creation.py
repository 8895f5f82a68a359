"""Creates a run from any source of initial weights, or restores one from its checkpoint.

Both functions are called on every host, with the run directory locked.
"""

import bisect
import functools
import logging
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from semisup.config.builders import build_method
from semisup.data.dataset import Dataset
from semisup.data.stage import Stage
from semisup.fileio.atomic import PathLike
from semisup.inference.model import load_agent_models
from semisup.pretrained import hub
from semisup.runs import checkpoints, init_record, lineage
from semisup.runs.directory import Run
from semisup.training import hosts, warm_start
from semisup.training.builder import BuildComponentsFn, TrainingComponents
from semisup.training.host_updates import HostUpdateRunner
from semisup.training.state import TrainState
from semisup.training.trainer import ActiveStage, get_stage_end_steps

logger = logging.getLogger(__name__)


def _init_random_state(stage: Stage, components: TrainingComponents) -> TrainState:
    return components.init_state()


class WeightSource(NamedTuple):
    """The origin of a new run's weights. The defaults describe random weights.

    Attributes:
        init_fn: Returns the state at step 0 of a stage.
        from_scratch: The weights are random.
        inherited_digests: The digests of the images whose labels the weights were trained on.
        pretrained_name: The hub name or path of pretrained weights.
        continues_training: The weights continue from the run's own labels, as between stages.
        parent: The run whose weights these are.
    """

    init_fn: Callable[[Stage, TrainingComponents], TrainState] = _init_random_state
    from_scratch: bool = True
    inherited_digests: np.ndarray = np.zeros(0, np.uint64)
    pretrained_name: str | None = None
    continues_training: bool = False
    parent: Run | None = None


def select_weight_source(
    config: ConfigDict, dataset: Dataset, parent_directory: PathLike | None
) -> WeightSource:
    """Returns the parent run's weights, else `config.model.pretrained`, else random weights."""

    def init_from_parent(stage: Stage, components: TrainingComponents) -> TrainState:
        assert parent_directory is not None
        parents = load_agent_models(parent_directory)
        return warm_start.init_from_models(components, stage.classes, parents)

    def init_from_pretrained(stage: Stage, components: TrainingComponents) -> TrainState:
        state = components.init_state()
        variables = hub.load_pretrained_backbone(
            state.agents.live, config.model.name, config.model.pretrained
        )
        return warm_start.replace_weights(state, variables)

    if parent_directory is not None:
        parent = Run.open(parent_directory)
        digests = lineage.get_inherited_digests(parent, dataset)
        return WeightSource(
            init_from_parent, from_scratch=False, inherited_digests=digests, parent=parent
        )
    if config.model.pretrained:
        return WeightSource(
            init_from_pretrained, from_scratch=False, pretrained_name=config.model.pretrained
        )
    return WeightSource()


def create_run(
    run: Run, dataset: Dataset, stage: Stage, components: TrainingComponents, source: WeightSource
) -> ActiveStage:
    """Writes the first stage, lineage and manifest of `run`, and returns that stage at step 0.

    It saves no checkpoint. Until one exists, the directory can be reused with any config.
    """

    def write_run_files() -> None:
        run.write_stage(stage, dataset)
        lineage.write_lineage(
            run,
            source.inherited_digests,
            stage,
            dataset,
            from_scratch=source.from_scratch,
            parent=source.parent,
        )
        init_record.write_init(run, source.parent.directory if source.parent else None)
        if source.pretrained_name:
            hub.write_provenance(source.pretrained_name, run.directory)
        run.write_manifest()

    state = source.init_fn(stage, components)
    hosts.run_on_primary_host(write_run_files)
    if stage.is_warm_start or source.continues_training:
        state = HostUpdateRunner(run, stage, components).run_start_updates(state)
    return ActiveStage(stage, components, state)


def restore_run(run: Run, dataset: Dataset, build_components: BuildComponentsFn) -> ActiveStage:
    """Returns the stage and state of the newest readable checkpoint, and rewrites the manifest.

    Raises:
        UserError: The stored run has a different config or different data, or no checkpoint is
            readable.
    """
    run.check_resumable()
    end_steps = get_stage_end_steps(run.config.steps, build_method(run.config))

    @functools.cache
    def restore_step(step: int) -> ActiveStage:
        stage = run.read_stage(bisect.bisect_left(end_steps, step))
        components = build_components(run.config, dataset, stage)
        abstract_state = jax.eval_shape(components.init_state)
        state = checkpoints.restore_checkpoint(run.checkpoint_directory, step, abstract_state)
        return ActiveStage(stage, components, state)

    def select_step() -> int:
        active = checkpoints.restore_newest_readable(run.checkpoint_directory, restore_step)
        step = int(active.state.step)
        if step < run.config.steps:
            run.mark_incomplete()
        checkpoints.move_damaged_checkpoints(run.checkpoint_directory, step)
        run.write_manifest()
        return step

    step = hosts.run_on_primary_host(select_step)
    if step:
        logger.info(f"Continuing from step {step} of {run.config.steps}.")
    active = restore_step(step)
    restore_step.cache_clear()
    return active
