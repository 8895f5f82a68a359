"""Selects the tables and plots of a report, and writes its files."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import matplotlib

from semisup.errors import UserError
from semisup.fileio.atomic import write_text_atomically
from semisup.fileio.tables import write_table
from semisup.reporting import (
    classification_plots,
    classification_tables,
    face_plots,
    face_tables,
    image_grids,
    published,
)
from semisup.reporting.comparisons import describe_comparisons
from semisup.reporting.elements import PLOT_STYLE, Plot, Table
from semisup.reporting.groups import Group, group_by, group_runs
from semisup.reporting.run_summary import RunSummary
from semisup.reporting.templating import render_template

HTML_FILE = "report.html"
MARKDOWN_FILE = "report.md"
_MARKER_FILE = ".semisup-report"


class Report(NamedTuple):
    """The variables of the report templates.

    Attributes:
        comparisons: Sentences on each method's gain, by section heading.
        tables: The non-empty summary tables.
        caveats: How the quoted papers' protocols differ.
        run_table: A row per run.
        notes: Excluded runs, training warnings and missing plots.
    """

    comparisons: dict[str, list[str]]
    tables: list[Table]
    caveats: list[str]
    plots: list[Plot]
    run_table: Table
    notes: list[str]


def build_report(summaries: list[RunSummary], exclusion_notes: list[str]) -> Report:
    """Returns the report on `summaries`. Its notes start with `exclusion_notes`."""
    groups = group_runs(summaries)
    classifier_groups = _select_classifier_groups(groups)
    face_groups = [
        group for group in groups if not group.has_test_accuracy or group.first_run.verifications
    ]
    tables = [
        classification_tables.build_method_table(classifier_groups),
        classification_tables.build_baseline_table(classifier_groups),
        face_tables.build_verification_table(face_groups),
        face_tables.build_label_quality_table(groups),
    ]
    warnings = [
        f"{summary.run.directory.name}: {warning}"
        for summary in summaries
        for warning in summary.result["warnings"]
    ]
    with matplotlib.rc_context(PLOT_STYLE):
        metric_plots = list(_plot_metrics(groups))
        image_plots, missing_data_notes = _plot_images(groups)
    return Report(
        comparisons=describe_comparisons(classifier_groups),
        tables=[table for table in tables if table.rows],
        caveats=published.get_caveats({group.setting.data_name for group in groups}),
        plots=metric_plots + image_plots,
        run_table=classification_tables.build_run_table(groups),
        notes=exclusion_notes + warnings + missing_data_notes,
    )


def can_write_report(directory: Path) -> bool:
    """Returns whether `directory` is new, is empty or holds an earlier report."""
    if not directory.exists() or (directory / _MARKER_FILE).exists():
        return True
    return not directory.is_file() and not any(directory.iterdir())


def write_report(report: Report, output_directory: Path) -> str:
    """Writes the HTML page, the Markdown file and a CSV file per table; returns the Markdown."""
    output_directory.mkdir(parents=True, exist_ok=True)
    (output_directory / _MARKER_FILE).touch()
    for table in (*report.tables, report.run_table):
        buffer = io.StringIO()
        write_table(buffer, table.header, table.csv_rows)
        write_text_atomically(output_directory / f"{table.name}.csv", buffer.getvalue())
    pages = {name: render_template(name, report._asdict()) for name in (HTML_FILE, MARKDOWN_FILE)}
    for name, page in pages.items():
        write_text_atomically(output_directory / name, page)
    return pages[MARKDOWN_FILE]


def _select_classifier_groups(groups: list[Group]) -> list[Group]:
    return [group for group in groups if group.has_test_accuracy]


def _select_groups_with_noise_estimate(groups: list[Group]) -> list[Group]:
    return [
        group
        for group in groups
        if group.first_run.stage_summaries and "details" in group.first_run.stage_summaries[-1]
    ]


def _get_estimated_noise(group: Group) -> float:
    return group.first_run.stage_summaries[-1]["estimated_noise"]


def _plot_metrics(all_groups: list[Group]) -> Iterator[Plot]:
    """Yields the plots that need only the runs' own files."""
    for groups in group_by(all_groups, lambda group: group.setting).values():
        yield classification_plots.plot_learning_curves(groups)
        yield from face_plots.plot_benchmark_curves(groups)
        if classifier_groups := _select_classifier_groups(groups):
            yield from classification_plots.plot_confusion_matrices(classifier_groups)
        if multi_stage := [group for group in groups if len(group.first_run.stage_summaries) > 1]:
            yield face_plots.plot_round_metrics(multi_stage)
        histogram_groups = (
            _select_groups_with_noise_estimate(multi_stage)
            or _select_groups_with_noise_estimate(groups)[:1]
        )
        yield from map(face_plots.plot_similarity_histograms, histogram_groups)
        if len(histogram_groups) > 1:
            yield face_plots.plot_final_histograms(histogram_groups)
    yield from classification_plots.plot_sensitivities(_select_classifier_groups(all_groups))


def _plot_images(all_groups: list[Group]) -> tuple[list[Plot], list[str]]:
    """Returns the image grids of each data set, and a note per data set that cannot be opened."""
    plots, notes = [], []
    for data_name, groups in group_by(all_groups, lambda group: group.setting.data_name).items():
        best = max(groups, key=lambda group: group.mean_accuracy if group.has_test_accuracy else 0)
        try:
            plots.append(image_grids.plot_augmented_views(best.first_run.run))
            if candidates := _select_groups_with_noise_estimate(groups):
                plots.append(
                    image_grids.plot_label_issues(max(candidates, key=_get_estimated_noise))
                )
        except UserError:
            notes.append(f"No images of {data_name} are shown: its data is not available.")
    return plots, notes
