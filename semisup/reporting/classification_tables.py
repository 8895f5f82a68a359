"""The accuracy tables, laid out like Tables I and II of the expression study, and the run list."""

from semisup.metrics.classification import compute_wilson_interval
from semisup.reporting import published
from semisup.reporting.elements import (
    Cell,
    Score,
    Table,
    format_published_score,
    format_uncertainty,
)
from semisup.reporting.groups import BASELINE_METHOD, Group, Setting, get_most_accurate, group_by
from semisup.reporting.run_summary import RunSummary

_RUN_COLUMNS = (
    *("run", "data", "method", "seed", "split_seed", "steps", "seconds"),
    *("training_labels", "validation_labels", "accuracy", "low", "high", "balanced_accuracy"),
    *("test_images", "auc", "auc_low", "auc_high"),
)


def build_method_table(groups: list[Group]) -> Table:
    """Returns Table I: a row per method, and a column per data set and label count."""
    settings = list(dict.fromkeys(group.setting for group in groups))
    rows: list[list[Cell]] = []
    for name, row_groups in group_by(groups, lambda group: group.name).items():
        group_by_setting = {group.setting: group for group in row_groups}
        cells = (
            _format_accuracy(
                group_by_setting.get(setting),
                published.get_expression_accuracies(setting).get(row_groups[0].method),
            )
            for setting in settings
        )
        rows.append([name, *cells])
    title = "Test accuracy (%): mean ± standard deviation over n seeds, and its 95% interval"
    return Table("methods", title, ["method", *map(str, settings)], rows)


def build_baseline_table(groups: list[Group]) -> Table:
    """Returns Table II: both supervised baselines and the best semi-supervised method."""

    def find_baseline(setting: Setting) -> Group | None:
        baselines = [group for group in groups if group.is_baseline and group.setting == setting]
        return get_most_accurate(baselines) if baselines else None

    semi_supervised = [group for group in groups if not (group.is_baseline or group.filters_labels)]
    rows: list[list[Cell]] = []
    for setting, candidates in group_by(semi_supervised, lambda group: group.setting).items():
        best = get_most_accurate(candidates)
        fully_labelled = setting._replace(labels_per_class=None, labelled_fraction=None)
        # The study has no setting with a `labelled_fraction`, so such a row quotes no score.
        published_upper_bound = (
            None if setting.labelled_fraction else _get_published_baseline(fully_labelled)
        )
        rows.append(
            [
                str(setting),
                _format_accuracy(find_baseline(fully_labelled), published_upper_bound),
                _format_accuracy(find_baseline(setting), _get_published_baseline(setting)),
                _format_accuracy(best, published.get_best_semi_supervised_accuracy(setting)),
                best.name,
            ]
        )
    header = ["data", "supervised, all labels", "supervised", "best semi-supervised", "its method"]
    title = "Against supervised training (selecting the best by test accuracy biases it upwards)"
    return Table("against_supervised", title, header, rows)


def build_run_table(groups: list[Group]) -> Table:
    """Returns a row per run, with the unaveraged metrics behind the other tables."""
    rows = [_build_run_row(group, summary) for group in groups for summary in group.runs]
    return Table("runs", "All runs", list(_RUN_COLUMNS), rows)


def _get_published_baseline(setting: Setting) -> float | None:
    return published.get_expression_accuracies(setting).get(BASELINE_METHOD)


def _format_accuracy(group: Group | None, published_score: float | None) -> Score:
    if group is None:
        return Score("not run", format_published_score(published_score))
    text = f"{group.mean_accuracy * 100:.1f}"
    if group.accuracy_std is not None:
        text += f" ± {group.accuracy_std * 100:.1f}, n={len(group.runs)}"
    # The seeds share the test images, so more seeds do not narrow the interval.
    image_count = min(len(run.test_labels) for run in group.runs)
    interval = compute_wilson_interval(group.mean_accuracy, image_count)
    uncertainty = format_uncertainty(interval, image_count, "images")
    return Score(text, format_published_score(published_score), uncertainty)


def _build_run_row(group: Group, summary: RunSummary) -> list[Cell]:
    def round_metrics(*values: float | None) -> list[Cell]:
        return ["" if value is None else round(value, 4) for value in values]

    config, result, test = summary.run.config, summary.result, summary.result.get("test", {})
    return [
        *(summary.run.directory.name, str(group.setting), group.name),
        *(config.seed, config.split_seed, config.steps),
        round(summary.metric_rows[-1]["seconds"]) if summary.metric_rows else "",
        *(result["training_labels"], result["validation_labels"]),
        *round_metrics(test.get("accuracy"), *test.get("interval", (None, None))),
        *round_metrics(test.get("balanced_accuracy")),
        test.get("count", 0),
        *round_metrics(test.get("auc"), *test.get("auc_interval", (None, None))),
    ]
