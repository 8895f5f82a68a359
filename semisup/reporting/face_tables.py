"""The tables of face runs, laid out like Tables II to VIII of the GroupNet paper."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from semisup.evaluation.main_metrics import select_protocol_rates
from semisup.reporting import published
from semisup.reporting.elements import (
    Cell,
    Score,
    Table,
    format_published_score,
    format_uncertainty,
)
from semisup.reporting.groups import Group
from semisup.reporting.run_summary import RunSummary

_GROUP_COLUMNS = ("data", "method", "seeds")
# The columns of labels.csv, by stage summary key.
_LABEL_COLUMNS = {
    "labels": "labels at the end",
    "true_noise": "true noise (%)",
    "estimated_noise": "estimated noise (%)",
    "audit_auroc": "audit AUROC (%)",
    "precision": "added labels right (%)",
    "coverage": "known people's images labelled (%)",
    "strangers_absorbed": "strangers absorbed (%)",
    "new_people": "new people",
    "purity": "their purity (%)",
    "estimated_noise_paper": "noisy same-label pairs (%)",
}


class _Measurement(NamedTuple):
    """One run's rate, with its 95% interval if it has one, and the `sample_size` in `unit`."""

    rate: float
    interval: Sequence[float] | None
    sample_size: int
    unit: str


def build_verification_table(groups: list[Group]) -> Table:
    """Returns a row per group, and a column per metric that was computed or that the paper has."""
    published_scores = [
        published.get_face_scores(group.setting.data_name, group.first_run.run.config)
        for group in groups
    ]
    metrics = [[_get_verification_metrics(run) for run in group.runs] for group in groups]
    names = {name for runs in metrics for run in runs for name in run}.union(*published_scores)
    published_names = [name for name in published.get_face_metric_names() if name in names]
    columns = [*sorted(names - set(published_names)), *published_names]
    rows = []
    for group, runs, scores in zip(groups, metrics, published_scores, strict=True):
        cells = (
            _average_measurements([run[name] for run in runs if name in run], scores.get(name))
            for name in columns
        )
        rows.append([*_get_group_cells(group), *cells])
    title = "Verification (%): mean ± standard deviation over the seeds, and its 95% interval"
    return Table("verification", title, [*_GROUP_COLUMNS, *columns], rows)


def build_label_quality_table(groups: list[Group]) -> Table:
    """Returns the last stage's label counts and noise, for the groups with stage summaries.

    The columns that compare with true labels need hidden labels or injected noise. The paper's
    noise rate is the fraction of noisy same-label pairs, so Table V is quoted in that column.
    """
    groups = [group for group in groups if all(run.stage_summaries for run in group.runs)]
    metrics = [[run.stage_summaries[-1] for run in group.runs] for group in groups]
    keys = {key for runs in metrics for run in runs for key in run}
    columns = {key: title for key, title in _LABEL_COLUMNS.items() if key in keys}
    rows = []
    for group, runs in zip(groups, metrics, strict=True):
        scores = published.get_label_statistics(group.setting.data_name, group.first_run.run.config)
        cells = (
            Score(
                _format_mean([run[key] for run in runs if key in run], title.endswith("(%)")),
                scores.get(key, ""),
            )
            for key, title in columns.items()
        )
        rows.append([*_get_group_cells(group), *cells])
    header = [*_GROUP_COLUMNS, *columns.values()]
    return Table("labels", "Labels at the end of training", header, rows)


def _get_verification_metrics(summary: RunSummary) -> dict[str, _Measurement]:
    """Returns the AUC over all pairs of each held-out split, and each benchmark's main metrics."""
    metrics = {
        f"{split} AUC": _get_auc(summary.result[split])
        for split in ("validation", "test")
        if "auc" in summary.result.get(split, ())
    }
    for benchmark, result in summary.verifications.items():
        if "fold_deviation" in result:
            pair_count = result["genuine_pairs"] + result["impostor_pairs"]
            interval = result["accuracy_interval"]
            metrics[benchmark] = _Measurement(result["accuracy"], interval, pair_count, "pairs")
        elif "auc" in result:
            metrics[f"{benchmark} AUC"] = _get_auc(result)
        for key, rate in select_protocol_rates(result).items():
            metrics[f"{benchmark} {key}"] = _Measurement(rate, None, *_get_protocol_size(result))
    return metrics


def _get_auc(result: Mapping[str, Any]) -> _Measurement:
    return _Measurement(result["auc"], result["auc_interval"], result["people"], "identities")


def _get_protocol_size(result: Mapping[str, Any]) -> tuple[int, str]:
    """Returns the sample size and its unit for BLUFR or MegaFace, which define no interval."""
    if "trials" in result:
        return result["trials"], "trials"
    return result["distractors"], "distractors, " + (
        "cleaned" if result["cleaned"] else "uncleaned"
    )


def _average_measurements(measurements: list[_Measurement], published_score: float | None) -> Score:
    """Returns the cell for one measurement per seed. The interval's bounds are averaged too."""
    uncertainty = ""
    if measurements:
        _, interval, sample_size, unit = min(measurements, key=lambda x: x.sample_size)
        uncertainty = f"{sample_size:,} {unit}"
        if interval is not None:
            bounds = np.mean([x.interval for x in measurements if x.interval is not None], 0)
            uncertainty = format_uncertainty(bounds, sample_size, unit)
    text = _format_mean([measurement.rate for measurement in measurements], as_percent=True)
    return Score(text, format_published_score(published_score), uncertainty)


def _get_group_cells(group: Group) -> list[Cell]:
    return [str(group.setting), group.name, len(group.runs)]


def _format_mean(run_values: Sequence[float], as_percent: bool) -> str:
    """Returns "mean ± standard deviation" of `run_values`; "" if there are none."""
    scale, decimals = (100, 1) if as_percent else (1, 0)
    values = np.array(run_values) * scale
    text = f"{values.mean():.{decimals}f}" if len(values) else ""
    if len(values) > 1:
        text += f" ± {values.std(ddof=1):.{decimals}f}"
    return text
