"""Learning curves, confusion matrices and hyperparameter sensitivity plots."""

import functools
from collections.abc import Iterator

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from semisup.metrics.classification import compute_classification_metrics
from semisup.reporting.elements import Plot, render_plot, use_plain_tick_labels
from semisup.reporting.groups import Group, get_most_accurate, group_by

_CURVE_TITLES = {
    "validation_accuracy": "validation accuracy",
    "validation_auc": "validation AUC",
    "labelled_loss": "labelled loss",
    "accepted": "fraction of pseudo-labels accepted",
    "noise_rate": "noise rate",
}
_MAX_CONFUSION_CLASSES = 20
_MIN_LOG_SCALE_RATIO = 20


def plot_learning_curves(groups: list[Group]) -> Plot:
    """Returns a panel per logged metric, with each group's mean. `groups` have one setting."""
    logged_keys = {key for group in groups for row in group.first_run.metric_rows for key in row}
    keys = [key for key in _CURVE_TITLES if key in logged_keys]
    figure = Figure((3.6 * len(keys) + 1.8, 3.4), layout="constrained")
    lines = {}
    for axes, key in zip(figure.subplots(1, len(keys), squeeze=False)[0], keys, strict=True):
        for index, group in enumerate(groups):
            rows = [row for run in group.runs for row in run.metric_rows if key in row]
            rows_by_step = sorted(group_by(rows, lambda row: row["step"]).items())
            if rows_by_step:
                (lines[group.name],) = axes.plot(
                    [step / group.first_run.result["step"] for step, _ in rows_by_step],
                    [np.mean([row[key] for row in step_rows]) for _, step_rows in rows_by_step],
                    color="black" if group.is_baseline else colormaps["tab10"](index % 10),
                    linestyle=("-", "--", ":")[index // 10 % 3],
                )
        axes.set(xlabel="fraction of training steps", title=_CURVE_TITLES[key])
    figure.legend(lines.values(), lines.keys(), loc="outside right center", frameon=False)
    return render_plot(figure, f"Learning curves: {groups[0].setting}")


def plot_confusion_matrices(groups: list[Group]) -> Iterator[Plot]:
    """Yields one plot of a setting's best baseline and best other group, unless it is too large."""
    classes = groups[0].first_run.run.classes
    if len(classes) > _MAX_CONFUSION_CLASSES:
        return
    families = group_by(groups, lambda group: group.is_baseline).values()
    best_groups = [get_most_accurate(family) for family in families]
    side = 2 + 0.35 * len(classes)
    figure = Figure((side * len(best_groups), side), layout="constrained")
    panels = figure.subplots(1, len(best_groups), squeeze=False)[0]
    for axes, group in zip(panels, best_groups, strict=True):
        metrics = (
            compute_classification_metrics(run.test_labels, run.test_predictions, classes)
            for run in group.runs
        )
        counts = np.sum([run_metrics["confusion"] for run_metrics in metrics], 0)
        percentages = 100 * counts / np.maximum(counts.sum(1, keepdims=True), 1)
        axes.imshow(percentages, cmap="Blues", vmin=0, vmax=100)
        for (row, column), percentage in np.ndenumerate(percentages):
            colour = "white" if percentage > 55 else "black"
            axes.text(column, row, f"{percentage:.0f}", ha="center", va="center", color=colour)
        axes.set_xticks(range(len(classes)), classes, rotation=45, ha="right")
        axes.set_yticks(range(len(classes)), classes)
        axes.set(title=group.name, xlabel="predicted", ylabel="true")
    caption = f"Confusion on the test split (% of each true class): {groups[0].setting}"
    yield render_plot(figure, caption)


def plot_sensitivities(groups: list[Group]) -> Iterator[Plot]:
    """Yields test accuracy against each numeric config key that was swept for a method."""
    for method, method_groups in group_by(groups, lambda group: group.method).items():
        for key in dict.fromkeys(key for group in method_groups for key in group.variant):
            # `isinstance` would accept booleans too.
            swept = [
                group for group in method_groups if type(group.variant.get(key)) in (int, float)
            ]
            if swept:
                yield _plot_sensitivity(method, key, swept)


def _plot_sensitivity(method: str, key: str, groups: list[Group]) -> Plot:
    figure = Figure((5, 3.2), layout="constrained")
    axes = figure.subplots()
    for label, series in group_by(groups, functools.partial(_format_series_label, key)).items():
        points = sorted(
            (group.variant[key], 100 * group.mean_accuracy, 100 * (group.accuracy_std or 0))
            for group in series
        )
        axes.errorbar(*zip(*points, strict=True), marker="o", capsize=3, label=label)
    values = [group.variant[key] for group in groups]
    use_log_scale = min(values) > 0 and max(values) / min(values) >= _MIN_LOG_SCALE_RATIO
    axes.set(xlabel=key, ylabel="test accuracy (%)", xscale="log" if use_log_scale else "linear")
    use_plain_tick_labels(axes)
    axes.legend(frameon=False)
    return render_plot(figure, f"Sensitivity of {method} to {key}")


def _format_series_label(swept_key: str, group: Group) -> str:
    fixed_values = [f"{key}={value}" for key, value in group.variant.items() if key != swept_key]
    return ", ".join([str(group.setting), *fixed_values])
