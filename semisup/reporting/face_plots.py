"""The plots of face runs and label noise, after the figures of the GroupNet paper."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from scipy import stats

from semisup.data.names import TEST, VALIDATION
from semisup.evaluation.main_metrics import select_main_metrics
from semisup.labelling.noise import HISTOGRAM_EDGES
from semisup.reporting.elements import PLOT_STYLE, Plot, render_plot, use_plain_tick_labels
from semisup.reporting.groups import Group
from semisup.reporting.run_summary import RunSummary

_BIN_CENTRES = (HISTOGRAM_EDGES[1:] + HISTOGRAM_EDGES[:-1]) / 2
_BIN_WIDTH = HISTOGRAM_EDGES[1] - HISTOGRAM_EDGES[0]
_MAX_PANEL_COLUMNS = 4
_LINE_STYLES = ("o-", "x--", "+:", "s-.")
# The legend text of each stage summary key, by panel title.
_ROUND_PANELS = {
    "labelled images": {"labels": ""},
    "noise rate": {
        "estimated_noise": "estimated",
        "true_noise": "true",
        "estimated_noise_paper": "noisy pairs",
    },
    "AUC on held-out pairs": {"validation_auc": "validation", "test_auc": "test"},
}


def plot_roc_curves(curves: Mapping[str, Mapping[str, list[float]]], caption: str) -> Plot:
    """Returns a plot with a line per name. Each curve has the lists "far" and "tar"."""
    points = {name: (curve["far"], curve["tar"]) for name, curve in curves.items()}
    return _plot_rates(points, caption, x_label="false-accept rate", y_label="true-accept rate")


def plot_benchmark_curves(groups: list[Group]) -> Iterator[Plot]:
    """Yields each benchmark's ROC and, if it has one, CMC, for the first run of each group."""
    setting = groups[0].setting
    for benchmark in sorted({name for group in groups for name in group.first_run.verifications}):
        results = {group.name: group.first_run.verifications.get(benchmark, {}) for group in groups}
        if curves := {name: result["roc"] for name, result in results.items() if "roc" in result}:
            yield plot_roc_curves(curves, f"ROC on {benchmark}: {setting}")
        if cmc_points := {
            name: (list(map(int, result["cmc"])), list(result["cmc"].values()))
            for name, result in results.items()
            if "cmc" in result
        }:
            caption = f"CMC on {benchmark}: {setting}"
            yield _plot_rates(cmc_points, caption, x_label="rank", y_label="identification rate")


def plot_similarity_histograms(group: Group) -> Plot:
    """Returns Figures 1 and 8, the cosines of same-label pairs, for the group's first run.

    The panels are the last stage with its fitted Gaussian mixture, that stage without the likely
    label errors and, if there are several stages, all of them overlaid.
    """
    estimates = {
        f"after round {index}" if index else "initial labels": summary["details"]
        for index, summary in enumerate(group.first_run.stage_summaries)
        if "details" in summary
    }
    figure = Figure((10 if len(estimates) > 1 else 6, 2.8), layout="constrained")
    panels = figure.subplots(1, 3 if len(estimates) > 1 else 2, sharey=True)
    # These are the stored keys of `NoiseEstimate`.
    name, estimate = list(estimates.items())[-1]
    for axes, key in zip(panels, ("histogram", "cleaned"), strict=False):
        axes.stairs(np.array(estimate[key]) / _BIN_WIDTH, HISTOGRAM_EDGES, fill=True, color="0.8")
    for weight, component, colour in (
        (estimate["paper"], estimate["low"], "C3"),
        (1 - estimate["paper"], estimate["high"], "C2"),
    ):
        panels[0].plot(_BIN_CENTRES, weight * stats.norm.pdf(_BIN_CENTRES, *component), colour)
    panels[0].set(title=f"{name}: {estimate['root']:.0%} noise", xlabel="cosine")
    panels[1].set(title="without likely errors", xlabel="cosine")
    if len(estimates) > 1:
        _overlay_histograms(figure, panels[2], estimates)
        panels[2].set_title("by round")
    return render_plot(figure, f"Similarity of same-label pairs: {group.name}, {group.setting}")


def plot_final_histograms(groups: list[Group]) -> Plot:
    """Returns Figure 7: the last stage's same-label cosines of each group's first run, overlaid."""
    figure = Figure((9, 3), layout="constrained")
    estimates = {group.name: group.first_run.stage_summaries[-1]["details"] for group in groups}
    _overlay_histograms(figure, figure.subplots(), estimates)
    caption = f"Similarity of same-label pairs after the last round: {groups[0].setting}"
    return render_plot(figure, caption)


def plot_round_metrics(groups: list[Group]) -> Plot:
    """Returns Figure 6: label count, noise rate, AUC and benchmarks by round, as group means."""
    stage_metrics = [[_get_stage_metrics(run) for run in group.runs] for group in groups]
    available_keys = {key for runs in stage_metrics for run in runs for row in run for key in row}
    panels = {
        title: available_labels
        for title, labels in (_ROUND_PANELS | _get_benchmark_panels(groups)).items()
        if (available_labels := {k: v for k, v in labels.items() if k in available_keys})
    }
    column_count = min(len(panels), _MAX_PANEL_COLUMNS)
    row_count = math.ceil(len(panels) / column_count)
    figure = Figure((3.2 * column_count, 3 * row_count), layout="constrained")
    lines: dict[str, Line2D] = {}
    for panel_number, (title, labels) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(row_count, column_count, panel_number)
        for key, style in zip(labels, _LINE_STYLES, strict=False):
            for index, (group, runs) in enumerate(zip(groups, stage_metrics, strict=True)):
                values = [[row.get(key, np.nan) for row in run] for run in runs]
                label = None if index else labels[key]
                (line,) = axes.plot(np.mean(values, 0), style, color=f"C{index}", label=label)
                lines.setdefault(group.name, line)
        if any(labels.values()):
            axes.legend(frameon=False)
        axes.set(title=title, xlabel="round")
        axes.locator_params("x", integer=True)
    figure.legend(lines.values(), lines.keys(), loc="outside lower center", frameon=False)
    return render_plot(figure, f"Metrics by round: {groups[0].setting}")


def _get_stage_metrics(run: RunSummary) -> list[dict[str, Any]]:
    """Returns each stage's summary with the row logged at its last step, which has benchmarks."""
    rows_by_step = {row["step"]: row for row in run.metric_rows}
    return [rows_by_step.get(summary["step"], {}) | summary for summary in run.stage_summaries]


def _get_benchmark_panels(groups: list[Group]) -> dict[str, dict[str, str]]:
    """Returns a panel per benchmark, in the form of `_ROUND_PANELS`."""
    return {
        name: {key: key.removeprefix(f"{name}_") for key in select_main_metrics(result, name)}
        for group in groups
        for name, result in group.first_run.verifications.items()
        if name not in (VALIDATION, TEST)  # These have the keys of the held-out splits' panel.
    }


def _overlay_histograms(
    figure: Figure, axes: Axes, estimates: Mapping[str, Mapping[str, Any]]
) -> None:
    """Draws a curve of unit area for the "details" of each stage summary, by name."""
    lines = [
        axes.plot(_BIN_CENTRES, np.array(estimate["histogram"]) / _BIN_WIDTH)[0]
        for estimate in estimates.values()
    ]
    labels = [f"{name}: {estimate['root']:.0%} noise" for name, estimate in estimates.items()]
    axes.set_xlabel("cosine")
    figure.legend(lines, labels, loc="outside right center", frameon=False)


def _plot_rates(
    curves: Mapping[str, tuple[Sequence[float], Sequence[float]]],
    caption: str,
    *,
    x_label: str,
    y_label: str,
) -> Plot:
    """Returns a plot of rates in [0, 1] over a logarithmic x axis."""
    with matplotlib.rc_context(PLOT_STYLE):  # `verify --plot` draws this outside a report.
        figure = Figure((7, 3.4), layout="constrained")
        axes = figure.subplots()
        lines = [axes.semilogx(*points)[0] for points in curves.values()]
        use_plain_tick_labels(axes)
        axes.set(ylim=(0, 1.01), xlabel=x_label, ylabel=y_label)
        figure.legend(lines, curves, loc="outside right center", frameon=False)
        return render_plot(figure, caption)
