"""The tables and plots of face runs, on results in the stored form."""

from types import SimpleNamespace

import numpy as np
import pytest

import semisup
from semisup.evaluation.main_metrics import select_main_metrics
from semisup.labelling.noise import HISTOGRAM_EDGES
from semisup.reporting import face_plots, face_tables
from semisup.reporting.groups import Group, Setting
from semisup.runs.metric_log import MetricLog, read_metric_rows

PAIR_RESULT = {
    "accuracy": 0.9,
    "accuracy_interval": [0.8, 0.95],
    "fold_deviation": 0.01,
    "genuine_pairs": 20,
    "impostor_pairs": 30,
}


def make_benchmark_results(rate):
    return {
        "megaface": {"rank1": rate, "tar@1e-06": rate / 2, "distractors": 1000, "cleaned": False},
        "blufr": {"vr@1e-03": rate, "mean": {"vr@1e-03": 1.0}, "trials": 10},
        "lfw": PAIR_RESULT,
    }


def make_group(directory, round_count):
    """Returns NRoLL in Table V's setting. Stage i has a rank-1 rate of (i + 1) / 10."""
    directory.mkdir()
    metric_log, summaries = MetricLog(directory, 0, (), lambda rows: []), []
    for index in range(round_count + 1):
        step, results = 10 * (index + 1), make_benchmark_results((index + 1) / 10)
        rows = (select_main_metrics(result, name) for name, result in results.items())
        metric_log.write(step - 5, {"megaface_rank1": 0.0, "seconds": 1})
        metric_log.write(step, {key: value for row in rows for key, value in row.items()})
        histogram = np.eye(len(HISTOGRAM_EDGES) - 1)[index].tolist()
        details = {"root": 0.1, "paper": 0.19, "low": (0, 0.1), "high": (0.5, 0.1)}
        details |= {"histogram": histogram, "cleaned": histogram}
        summaries.append(
            {"step": step, "labels": 500, "estimated_noise_paper": 0.19, "details": details}
        )
    metric_log.close()
    overrides = {"labelled_fraction": 0.2, "options.rounds": round_count}
    summary = SimpleNamespace(
        run=SimpleNamespace(config=semisup.load_config("faces:nroll", overrides)),
        result={"test": {"auc": 0.75, "auc_interval": [0.7, 0.8], "people": 8}},
        metric_rows=read_metric_rows(directory),
        stage_summaries=summaries,
        verifications=results,
    )
    setting = Setting("msceleb", None, 0.2, 0.0, 1.0)
    return Group(setting, "nroll", {"options.rounds": round_count}, [summary])


@pytest.fixture
def groups(tmp_path, monkeypatch):
    monkeypatch.setattr(face_plots, "render_plot", lambda figure, caption: figure)
    return [make_group(tmp_path / str(round_count), round_count) for round_count in (4, 1)]


def get_first_row(table):
    return dict(zip(table.header, map(str, table.rows[0]), strict=True))


def get_peak_bins(axes):
    return [np.argmax(line.get_ydata()) for line in axes.lines]


def test_round_plot_shows_logged_megaface_and_blufr_rates_of_each_stage(groups):
    panels = {axes.get_title(): axes for axes in face_plots.plot_round_metrics(groups).axes}
    assert set(panels) == {"labelled images", "noise rate", "megaface", "blufr", "lfw"}
    curves = {line.get_label(): list(line.get_ydata()) for line in panels["megaface"].lines}
    assert curves["rank1"] == [0.1, 0.2, 0.3, 0.4, 0.5]
    assert curves["tar@1e-06"] == [0.05, 0.1, 0.15, 0.2, 0.25]
    assert list(panels["blufr"].lines[1].get_ydata()) == [0.1, 0.2]


def test_histograms_are_overlaid_by_round_and_by_config(groups):
    by_round = face_plots.plot_similarity_histograms(groups[0]).axes[-1]
    assert get_peak_bins(by_round) == [0, 1, 2, 3, 4]
    assert get_peak_bins(face_plots.plot_final_histograms(groups).axes[0]) == [4, 1]


def test_label_table_quotes_table_5_beside_the_paper_noise_definition(groups):
    row = get_first_row(face_tables.build_label_quality_table(groups))
    assert row["labels at the end"] == "500 [3.57 million]"
    assert row["noisy same-label pairs (%)"] == "19.0 [10.46]"


def test_verification_table_shows_intervals_and_sample_sizes(groups):
    table = face_tables.build_verification_table(groups)
    row = get_first_row(table)
    assert row["test AUC"] == "75.0 (70.0 to 80.0 on 8 identities)"
    assert row["lfw"] == "90.0 (80.0 to 95.0 on 50 pairs) [99.45]"
    assert row["megaface rank1"] == "50.0 (1,000 distractors, uncleaned) [85.45]"
    assert row["blufr vr@1e-03"] == "50.0 (10 trials) [99.47]"
    assert row["calfw"] == "not run [92.28]"
    assert table.csv_rows[0][table.header.index("lfw")] == "90.0 [99.45]"
