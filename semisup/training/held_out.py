"""Evaluates the weights of one step on the held-out data, at most once per split or benchmark."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from semisup.data.dataset import Dataset
from semisup.data.names import TEST, VALIDATION
from semisup.data.stage import Stage
from semisup.evaluation.benchmarks import Benchmark
from semisup.evaluation.main_metrics import select_main_metrics
from semisup.evaluation.split_metrics import compute_split_metrics
from semisup.inference.dataset_outputs import SplitOutputs, compute_split_outputs
from semisup.inference.model import Model, build_agent_models
from semisup.inference.model_calibration import compute_validation_outputs
from semisup.runs.directory import Run
from semisup.training.state import TrainState


def build_evaluated_model(run: Run, stage: Stage, state: TrainState) -> Model:
    """Returns the model with the first agent's EMA weights."""
    variables = jax.tree.map(lambda x: np.asarray(x)[:1], state.agents.ema)
    return build_agent_models(run, stage.classes, variables, int(state.step))[0]


@dataclasses.dataclass(frozen=True)
class HeldOutEvaluation:
    """One model's outputs and metrics, each computed on first use.

    The last row of the metric log, the stage summary, the result and the calibration all read one
    instance. The metrics of a split with no labelled images are empty.
    """

    model: Model
    dataset: Dataset
    stage: Stage
    benchmarks: Sequence[Benchmark]

    @functools.cached_property
    def validation_outputs(self) -> SplitOutputs:
        return compute_validation_outputs(self.model, self.dataset, self.stage)

    @functools.cached_property
    def test_outputs(self) -> SplitOutputs:
        return compute_split_outputs(self.model, self.dataset, self.dataset.get_labelled_ids(TEST))

    @functools.cached_property
    def validation_metrics(self) -> dict[str, Any]:
        outputs = self.validation_outputs
        return compute_split_metrics(outputs) if len(outputs.ids) else {}

    @functools.cached_property
    def test_metrics(self) -> dict[str, Any]:
        outputs = self.test_outputs
        return compute_split_metrics(outputs) if len(outputs.ids) else {}

    @functools.cached_property
    def benchmark_metrics(self) -> dict[str, dict[str, Any]]:
        """The metrics of each benchmark, by name."""
        return {
            benchmark.name: benchmark.evaluate_model(self.model) for benchmark in self.benchmarks
        }


class StageEvaluator:
    """Creates the `HeldOutEvaluation`s of one stage, and reuses the latest one for its step."""

    def __init__(
        self, run: Run, dataset: Dataset, stage: Stage, benchmarks: Sequence[Benchmark]
    ) -> None:
        self._run, self._dataset, self._stage, self._benchmarks = run, dataset, stage, benchmarks
        self._latest: HeldOutEvaluation | None = None

    def get_evaluation(self, state: TrainState) -> HeldOutEvaluation:
        """Returns the evaluation of the first agent's EMA weights in `state`."""
        if self._latest is None or self._latest.model.step != int(state.step):
            model = build_evaluated_model(self._run, self._stage, state)
            self._latest = HeldOutEvaluation(model, self._dataset, self._stage, self._benchmarks)
        return self._latest

    def compute_logged_metrics(self, state: TrainState) -> dict[str, float]:
        """Returns the main validation and benchmark metrics. It never reads the test split."""
        if not (len(self._stage.validation_ids) or self._benchmarks):
            return {}
        evaluation = self.get_evaluation(state)
        row = select_main_metrics(evaluation.validation_metrics, VALIDATION)
        for name, metrics in evaluation.benchmark_metrics.items():
            row |= select_main_metrics(metrics, name)
        return row
