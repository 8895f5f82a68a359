"""A run's training metrics: `metrics.jsonl` and TensorBoard events."""

import json
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from tensorboardX import summary
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog

from semisup.errors import TrainingDiverged
from semisup.fileio.atomic import write_text_atomically

logger = logging.getLogger(__name__)

MetricRow = dict[str, Any]
"""One line of `metrics.jsonl`: the step, and scalars or per-class values by metric name."""

_METRICS_FILE = "metrics.jsonl"
_MAX_TENSORBOARD_CLASSES = 100


def average_step_metrics(
    dispatches: Sequence[Mapping[str, jax.Array]], last_step: int
) -> dict[str, Any]:
    """Fetches the metrics of consecutive steps, and returns their means as floats or lists.

    Args:
        dispatches: The metrics of each dispatch. A dispatch of several steps has a leading step
            axis, and a dispatch of one step has none.
        last_step: The number of completed steps after the last dispatch.

    Raises:
        TrainingDiverged: A loss was not finite. The message names the first such step.
    """
    step_metrics = [
        {name: values[index] for name, values in dispatch.items()}
        for dispatch in jax.device_get(list(dispatches))
        for index in np.ndindex(dispatch["loss"].shape)
    ]
    for step, metrics in enumerate(step_metrics, last_step - len(step_metrics) + 1):
        if not np.isfinite(metrics["loss"]):
            terms = [
                name
                for name, value in metrics.items()
                if name.endswith("_loss") and not np.isfinite(value)
            ]
            raise TrainingDiverged(f"{' and '.join(terms) or 'loss'} is not finite at step {step}")
    return {
        name: np.mean([metrics[name] for metrics in step_metrics], axis=0).tolist()
        for name in step_metrics[0]
    }


def read_metric_rows(directory: Path) -> list[MetricRow]:
    """Returns the rows logged in a run directory, without a last line that a crash truncated."""
    path = directory / _METRICS_FILE
    lines = path.read_text("utf-8").split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines]


class MetricLog:
    """Appends rows after `step`, dropping any that a killed run logged beyond its checkpoint.

    Args:
        directory: The run directory.
        step: The step that training resumes from.
        classes: The names of the entries of per-class metrics.
        diagnose: Returns warnings about the rows so far. Each distinct warning is logged once.

    Attributes:
        elapsed_seconds: The training time up to `step`.
    """

    def __init__(
        self,
        directory: Path,
        step: int,
        classes: Sequence[str],
        diagnose: Callable[[list[MetricRow]], list[str]],
    ) -> None:
        self._path, self._classes, self._diagnose = directory / _METRICS_FILE, classes, diagnose
        self._rows = [row for row in read_metric_rows(directory) if row["step"] <= step]
        self._logged_warnings: set[str] = set()
        write_text_atomically(self._path, "".join(json.dumps(row) + "\n" for row in self._rows))
        self.elapsed_seconds: float = self._rows[-1]["seconds"] if self._rows else 0.0
        # The public `SummaryWriter` writes from a thread. A full disk kills that thread, and the
        # next write then blocks forever. `EventsWriter` is synchronous, so the error propagates.
        (directory / "tensorboard").mkdir(exist_ok=True)
        self._events = EventsWriter(str(directory.resolve() / "tensorboard/events"), f".{step}")
        self._write_event(step + 1, session_log=SessionLog(status=SessionLog.START))

    def _write_event(self, step: int, **content: object) -> None:
        self._events.write_event(Event(wall_time=time.time(), step=step, **content))

    def write(self, step: int, metrics: Mapping[str, Any]) -> None:
        """Logs one row. A list with one value per class is logged by class name."""
        row: MetricRow = {"step": step}
        for name, value in metrics.items():
            if not isinstance(value, list):
                self._write_event(step, summary=summary.scalar(name, value))
            elif len(value) == len(self._classes):
                value = dict(zip(self._classes, value, strict=True))
                for label in self._classes[:_MAX_TENSORBOARD_CLASSES]:
                    self._write_event(step, summary=summary.scalar(f"{name}/{label}", value[label]))
            row[name] = value
        self._events.flush()
        with self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")
        self._rows.append(row)
        for warning in set(self._diagnose(self._rows)) - self._logged_warnings:
            self._logged_warnings.add(warning)
            logger.warning(warning)

    def close(self) -> None:
        """Flushes and closes the TensorBoard event file."""
        self._events.close()
