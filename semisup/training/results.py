"""Writes the files that complete a run: calibration, benchmark metrics and the result."""

import logging
from typing import Any

import numpy as np

from semisup.data.names import TEST, VALIDATION
from semisup.inference.model_calibration import calibrate_model
from semisup.runs.directory import Run
from semisup.runs.metric_log import read_metric_rows
from semisup.training.diagnostics import diagnose_collapse, diagnose_constant_predictions
from semisup.training.held_out import HeldOutEvaluation

logger = logging.getLogger(__name__)

type RunResult = dict[str, Any]
"""The content of `result.json`."""

_PER_CLASS_METRICS = ("per_class", "confusion")


def complete_run(run: Run, evaluation: HeldOutEvaluation) -> RunResult:
    """Writes and returns the result of `run`, which marks it as complete.

    Args:
        evaluation: The evaluation of the run's last step.
    """
    model, stage = evaluation.model, evaluation.stage
    metric_rows = read_metric_rows(run.directory)
    result: RunResult = {
        "method": run.config.method,
        "step": model.step,
        "training_labels": len(stage.labelled_ids),
        "validation_labels": len(stage.validation_ids),
        "pool_images": len(stage.pool_ids),
        "warnings": diagnose_collapse(metric_rows, model.step, stage.label_counts),
    }
    test_predictions = np.zeros((0, 3), int)
    for split, outputs, metrics in (
        (VALIDATION, evaluation.validation_outputs, evaluation.validation_metrics),
        (TEST, evaluation.test_outputs, evaluation.test_metrics),
    ):
        if not metrics:
            continue
        result[split] = {k: v for k, v in metrics.items() if k not in _PER_CLASS_METRICS}
        if model.has_cosine_head:
            continue
        labels, predictions = outputs.labels, outputs.predictions
        assert predictions is not None
        for warning in diagnose_constant_predictions(labels, predictions, model.classes, split):
            logger.warning(warning)
            result["warnings"].append(warning)
        if split == TEST:
            test_predictions = np.column_stack([outputs.ids, labels, predictions])

    run.write_calibration(
        calibrate_model(model, evaluation.dataset, stage, evaluation.validation_outputs)
    )
    for name, metrics in evaluation.benchmark_metrics.items():
        run.write_verification(name, metrics)
    if summaries := run.read_stage_summaries():
        result["stages"] = [
            {key: value for key, value in summary.items() if key != "details"}
            for summary in summaries
        ]
    run.write_result(result, test_predictions)
    return result
