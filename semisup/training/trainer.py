"""Runs the stages of a run: train, summarise, label part of the pool, start the next stage."""

import contextlib
import dataclasses
import functools
import logging
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from semisup.data.dataset import Dataset
from semisup.data.stage import Stage
from semisup.errors import TrainingDiverged, UserError
from semisup.evaluation.benchmarks import Benchmark
from semisup.inference.model import Model, build_agent_models
from semisup.labelling import rounds
from semisup.methods.interface import Method
from semisup.runs.checkpoints import get_latest_step
from semisup.runs.directory import Run
from semisup.runs.metric_log import MetricLog
from semisup.training import builder, devices, hosts, profiling, warm_start
from semisup.training.builder import BuildComponentsFn, TrainingComponents
from semisup.training.diagnostics import diagnose_collapse
from semisup.training.held_out import StageEvaluator
from semisup.training.host_updates import HostUpdateRunner
from semisup.training.loop import LoopSchedule, run_training_loop
from semisup.training.results import RunResult, complete_run
from semisup.training.stage_metrics import summarise_stage
from semisup.training.state import TrainState
from semisup.training.step_timer import Clock

logger = logging.getLogger(__name__)


class TrainerOptions(NamedTuple):
    """Dependencies of training that are not config values. The defaults suit every command.

    Attributes:
        should_stop: Called with the number of completed steps after every dispatch. `True` acts
            as SIGTERM.
        build_components: Called for every stage. A memoising version lets runs share compiled
            programs.
        clock: The clock of the timing metrics.
    """

    should_stop: Callable[[int], bool] = lambda step: False
    build_components: BuildComponentsFn = builder.build_components
    clock: Clock = time.perf_counter


class ActiveStage(NamedTuple):
    """A stage with its components and the current training state."""

    stage: Stage
    components: TrainingComponents
    state: TrainState


def get_stage_end_steps(total_steps: int, method: Method) -> list[int]:
    """Returns the step at which each stage ends. The stages have equal lengths."""
    stage_count = 1 + (method.rounds.round_count if method.rounds else 0)
    if total_steps < stage_count:
        raise UserError(
            f"steps must be at least the number of stages, {stage_count}; got {total_steps}."
        )
    return [total_steps * (index + 1) // stage_count for index in range(stage_count)]


@dataclasses.dataclass(frozen=True)
class Trainer:
    """Runs the training stages of one run. The caller holds the lock of the run directory.

    Attributes:
        dataset: The data, with leaked held-out labels masked.
        benchmarks: They are evaluated with the validation split.
    """

    run: Run
    dataset: Dataset
    benchmarks: Sequence[Benchmark]
    options: TrainerOptions

    def run_stages(self, active: ActiveStage) -> RunResult:
        """Trains from any step of any stage to the end of the run, and returns the result.

        A round is a function of the checkpoint before it, so an interrupted round is repeated.
        """
        total_steps = self.run.config.steps
        end_steps = get_stage_end_steps(total_steps, active.components.method)
        for end_step in end_steps[active.stage.index :]:
            evaluator = StageEvaluator(self.run, self.dataset, active.stage, self.benchmarks)
            if active.state.step < end_step:
                active = active._replace(state=self._train_stage(active, end_step, evaluator))
            hosts.run_on_primary_host(functools.partial(self._write_summary, active, evaluator))
            if end_step < total_steps:
                label_pool = functools.partial(self._run_round, active)
                active = self.start_stage(active, *hosts.run_on_primary_host(label_pool))
        return hosts.run_on_primary_host(
            lambda: complete_run(self.run, evaluator.get_evaluation(active.state))
        )

    def start_stage(
        self, previous: ActiveStage, stage: Stage, new_class_vectors: np.ndarray
    ) -> ActiveStage:
        """Writes `stage`, and returns it with the state that continues from `previous`.

        Args:
            new_class_vectors: Unit vectors `[K, agents, D]` for the classes that `stage` adds.
        """
        hosts.run_on_primary_host(lambda: self.run.write_stage(stage, self.dataset))
        components = self.options.build_components(self.run.config, self.dataset, stage)
        agent_count = components.method.agents
        state = warm_start.transfer_to_stage(
            previous.state, previous.stage.classes, stage, agent_count, new_class_vectors
        )
        state = HostUpdateRunner(self.run, stage, components).run_start_updates(state)
        return ActiveStage(stage, components, state)

    def _train_stage(
        self, active: ActiveStage, end_step: int, evaluator: StageEvaluator
    ) -> TrainState:
        run, config, (stage, components, state) = self.run, self.run.config, active
        logger.info(
            f"Training {config.method} on {devices.describe_devices()}: {len(stage.classes)} "
            f"classes, {len(stage.labelled_ids)} labels, a pool of {len(stage.pool_ids)} images "
            f"of {'×'.join(map(str, run.image_shape))}, and {len(stage.validation_ids)} "
            "validation labels."
        )
        profiled_count = config.profile_steps if hosts.is_primary_host() else 0
        profiler = profiling.profile_steps(
            components.train_step, run.directory / "profile", profiled_count
        )
        try:
            with self._open_metric_log(active) as metric_log, profiler as train_step:
                return run_training_loop(
                    state,
                    components=components._replace(train_step=train_step),
                    schedule=LoopSchedule.from_config(config, end_step),
                    host_updates=HostUpdateRunner(run, stage, components),
                    validate_fn=evaluator.compute_logged_metrics,
                    metric_log=metric_log,
                    checkpoint_directory=run.checkpoint_directory,
                    should_stop=self.options.should_stop,
                    clock=self.options.clock,
                )
        except TrainingDiverged as error:
            step = get_latest_step(run.checkpoint_directory)
            saved = (
                "Nothing was saved" if step is None else f"The checkpoint of step {step} is kept"
            )
            raise TrainingDiverged(
                f"Training stopped: {error}. {saved}; try a lower optimiser.learning_rate."
            ) from None

    def _open_metric_log(
        self, active: ActiveStage
    ) -> contextlib.AbstractContextManager[MetricLog | None]:
        if not hosts.is_primary_host():
            return contextlib.nullcontext()
        stage, step = active.stage, int(active.state.step)
        diagnose = functools.partial(
            diagnose_collapse, total_steps=self.run.config.steps, label_counts=stage.label_counts
        )
        return contextlib.closing(MetricLog(self.run.directory, step, stage.classes, diagnose))

    def _write_summary(self, active: ActiveStage, evaluator: StageEvaluator) -> None:
        """Writes the stage's summary, if the run estimates label noise or has rounds."""
        stage, components, state = active
        method, has_pseudo_labels = components.method, len(stage.pseudo_label_records.ids) > 0
        if method.traits.uses_noise_rate or method.rounds or has_pseudo_labels:
            agents, evaluation = self._build_ema_models(active), evaluator.get_evaluation(state)
            summary = summarise_stage(agents, evaluation, components.read_images)
            self.run.write_stage_summary(stage.index, summary)

    def _run_round(self, active: ActiveStage) -> tuple[Stage, np.ndarray]:
        """Labels part of the pool. Returns the next stage and the vectors of its new classes."""
        stage, method_rounds = active.stage, active.components.method.rounds
        assert method_rounds is not None
        ids = rounds.select_round_ids(stage, method_rounds, self.run.config.split_seed)
        next_stage, new_class_vectors = rounds.run_labelling_round(
            self._build_ema_models(active), self.dataset, stage, ids, method_rounds
        )
        return dataclasses.replace(next_stage, index=stage.index + 1), new_class_vectors

    def _build_ema_models(self, active: ActiveStage) -> list[Model]:
        stage, _, state = active
        return build_agent_models(self.run, stage.classes, state.agents.ema, int(state.step))
