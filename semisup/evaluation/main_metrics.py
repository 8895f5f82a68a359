"""Selects the scalars that summarise an evaluation in logs, stage summaries and reports."""

from collections.abc import Mapping
from typing import Any

_MAIN_METRICS = ("accuracy", "balanced_accuracy", "auc")


def select_protocol_rates(metrics: Mapping[str, Any]) -> dict[str, float]:
    """Returns the rates of BLUFR or MegaFace in `metrics`, such as "rank1" and "vr@1e-03"."""
    return {name: value for name, value in metrics.items() if "@" in name or name == "rank1"}


def select_main_metrics(metrics: Mapping[str, Any], prefix: str) -> dict[str, float]:
    """Returns the accuracies, AUC and protocol rates, with keys such as `{prefix}_accuracy`."""
    names = [name for name in _MAIN_METRICS if name in metrics]
    return {f"{prefix}_{name}": metrics[name] for name in (*names, *select_protocol_rates(metrics))}
