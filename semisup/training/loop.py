"""The training loop, which runs the steps of one stage."""

import contextlib
import itertools
import logging
import signal
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict
from tqdm import tqdm

from semisup.errors import TrainingDiverged, TrainingInterrupted
from semisup.runs.checkpoints import save_checkpoint
from semisup.runs.metric_log import MetricLog, average_step_metrics
from semisup.training import devices, hosts
from semisup.training.builder import TrainingComponents
from semisup.training.host_updates import HostUpdateRunner
from semisup.training.signals import capture_stop_signals
from semisup.training.state import TrainState
from semisup.training.step import StepMetrics
from semisup.training.step_timer import Clock, StepTimer

logger = logging.getLogger(__name__)

# All hosts must stop at the same step, and polling them drains the devices' queue.
_SIGNAL_POLL_INTERVAL = 20
_PROGRESS_BAR_METRICS = ("loss", "accepted", "noise_rate")


class LoopSchedule(NamedTuple):
    """When the loop stops and runs its periodic actions. All values are in steps.

    Attributes:
        total_steps: The length of the run.
        end_step: The step of the run at which this stage ends.
    """

    total_steps: int
    end_step: int
    log_interval: int
    validation_interval: int
    checkpoint_interval: int
    steps_per_dispatch: int

    @classmethod
    def from_config(cls, config: ConfigDict, end_step: int) -> "LoopSchedule":
        """Returns the schedule of a stage. Intervals that are not set scale with the run."""
        steps = config.steps
        return cls(
            total_steps=steps,
            end_step=end_step,
            log_interval=config.log_every or min(max(steps // 50, 1), 500),
            validation_interval=config.validate_every or min(max(steps // 10, 20), 5000),
            checkpoint_interval=config.checkpoint_every or min(max(steps // 10, 200), 5000),
            steps_per_dispatch=config.steps_per_dispatch,
        )

    def iterate_dispatch_sizes(self, step: int, other_intervals: list[int]) -> Iterator[int]:
        """Yields the step count of each dispatch from `step` to the end of the stage.

        It is `steps_per_dispatch`, or 1 where that many steps would skip a periodic action.
        """
        intervals = [self.log_interval, self.validation_interval, self.checkpoint_interval]
        intervals += other_intervals
        while step < self.end_step:
            max_size = min(self.end_step - step, *(n - step % n for n in intervals))
            size = self.steps_per_dispatch if max_size >= self.steps_per_dispatch else 1
            step += size
            yield size


def run_training_loop(
    state: TrainState,
    *,
    components: TrainingComponents,
    schedule: LoopSchedule,
    host_updates: HostUpdateRunner,
    validate_fn: Callable[[TrainState], dict[str, float]],
    metric_log: MetricLog | None,
    checkpoint_directory: Path,
    should_stop: Callable[[int], bool],
    clock: Clock,
) -> TrainState:
    """Trains from `state` to `schedule.end_step`, and saves and returns the state at that step.

    Args:
        validate_fn: Returns the validation metrics of a state.
        metric_log: `None` on every host but the primary one. Those neither log nor validate.
        should_stop: Called with the number of completed steps. `True` acts as SIGTERM.

    Raises:
        TrainingInterrupted: SIGTERM or SIGINT arrived. The step in progress has been saved.
        TrainingDiverged: The loss or the state is not finite. That state has not been saved.
    """
    step = start_step = int(state.step)
    state = devices.replicate_tree(state)
    pending_metrics: list[StepMetrics] = []
    components.observe_state(step, state)
    elapsed_seconds = metric_log.elapsed_seconds if metric_log else 0
    with (
        capture_stop_signals() as signals,
        components.open_batches(range(start_step, schedule.end_step)) as batches,
        contextlib.closing(StepTimer(elapsed_seconds, clock)) as timer,
        _create_progress_bar(start_step, schedule.total_steps) as progress_bar,
    ):
        sizes = schedule.iterate_dispatch_sizes(start_step, host_updates.intervals)
        batch_groups = (list(itertools.islice(batches, size)) for size in sizes)
        while step < schedule.end_step:
            batch_group = timer.fetch_batch(batch_groups)
            state, metrics = components.train_step(state, *batch_group)
            if step == start_step:  # Excludes compilation from the estimate of the remaining time.
                progress_bar.unpause()
            step += len(batch_group)
            components.observe_state(step, state)
            pending_metrics.append(metrics)
            timer.record_step(metrics["loss"], len(batch_group))
            progress_bar.update(len(batch_group))
            is_last_step = step == schedule.end_step
            if not is_last_step:
                state = host_updates.run_due_updates(state, step)

            if should_stop(step):
                signals.append(signal.SIGTERM)
            stop_signal = _poll_signals(signals, step, len(batch_group))
            should_save = stop_signal or is_last_step or step % schedule.checkpoint_interval == 0
            should_validate = is_last_step or step % schedule.validation_interval == 0
            if not (should_save or should_validate or step % schedule.log_interval == 0):
                continue
            row = average_step_metrics(pending_metrics, step) | timer.collect_metrics()
            pending_metrics.clear()
            if metric_log:
                metric_log.write(step, row | (validate_fn(state) if should_validate else {}))
            postfix = {name: row[name] for name in _PROGRESS_BAR_METRICS if name in row}
            progress_bar.set_postfix(postfix, refresh=False)
            if should_save:
                save_checkpoint(checkpoint_directory, step, _fetch_finite_state(state))
            if stop_signal and step < schedule.total_steps:
                raise TrainingInterrupted(
                    f"Stopped and saved at step {step} of {schedule.total_steps}. "
                    "Run the same command again to continue.",
                    stop_signal,
                )
    return state


def _poll_signals(signals: list[int], step: int, dispatch_size: int) -> int:
    """Returns the highest signal number that any host has received, or 0.

    With several hosts, it returns 0 unless the last dispatch crossed a polling interval.
    """
    if jax.process_count() > 1 and step % _SIGNAL_POLL_INTERVAL >= dispatch_size:
        return 0
    return hosts.all_reduce_max(int(max(signals, default=0)))


def _fetch_finite_state(state: TrainState) -> TrainState:
    """Returns a NumPy copy of `state`. Raises `TrainingDiverged` if any value is not finite."""
    state = jax.tree.map(np.array, state)
    if not all(np.isfinite(array).all() for array in jax.tree.leaves(state)):
        raise TrainingDiverged(f"the weights are not finite after step {state.step}")
    return state


def _create_progress_bar(start_step: int, total_steps: int) -> tqdm:
    """Returns a progress bar for log level INFO. It refreshes rarely if stderr is a file."""
    return tqdm(
        desc="Training",
        initial=start_step,
        total=total_steps,
        unit="step",
        smoothing=0.02,
        mininterval=0.2 if sys.stderr.isatty() else 30,
        maxinterval=60,
        disable=not logger.isEnabledFor(logging.INFO),
    )
