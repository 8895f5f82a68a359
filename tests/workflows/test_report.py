import base64
import csv
import dataclasses
import io
import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image
from scipy import stats

import semisup
from semisup.cli import main
from semisup.data.stage import build_initial_stage
from semisup.metrics.classification import compute_classification_metrics
from semisup.reporting.comparisons import describe_comparisons
from semisup.reporting.groups import group_runs
from semisup.reporting.run_summary import load_run_summaries
from semisup.runs.directory import Run
from tests import generated

TEST_IMAGE_COUNT = 400


@pytest.fixture(scope="module")
def dataset():
    class_names = np.array(["<b>$^$", "=2+2", "x|y"])
    images, labels = generated.make_arrays(780, side=8)
    test_images, test_labels = generated.make_arrays(TEST_IMAGE_COUNT, seed=1, side=8)
    return semisup.from_arrays(
        images, class_names[labels], test=(test_images, class_names[test_labels])
    )


@pytest.fixture
def write_run(dataset, tmp_path):
    """Writes a completed run that classifies the first `correct_count` test images correctly."""

    def write(
        method, correct_count, seed=0, labels_per_class=250, data_name="fer2013", **overrides
    ):
        overrides |= {"labels_per_class": labels_per_class, "seed": seed, "split_seed": seed}
        directory = tmp_path / "runs" / f"run{len(list(tmp_path.glob('runs/*')))}"
        directory.mkdir(parents=True)
        config = semisup.load_config(f"quick:{method}", overrides)
        run = Run.plan(directory, config, dataclasses.replace(dataset, name=data_name))
        run.write_manifest()
        stage = build_initial_stage(dataset, labels_per_class=labels_per_class, split_seed=seed)
        run.write_stage(stage, dataset)
        (directory / "metrics.jsonl").write_text('{"step": 9, "seconds": 3, "labelled_loss": 1}\n')
        ids = dataset.get_labelled_ids("test")
        labels = dataset.labels[ids]
        predictions = (labels + (np.arange(TEST_IMAGE_COUNT) >= correct_count)) % 3
        result = {"step": 9, "training_labels": 1, "validation_labels": 0, "warnings": []}
        result["test"] = compute_classification_metrics(labels, predictions, dataset.classes)
        run.write_result(result, np.column_stack([ids, labels, predictions]))
        return directory

    return write


def build_markdown(tmp_path):
    return semisup.report(tmp_path / "runs", tmp_path / "out")


def describe_gains(tmp_path):
    """Returns the report's comparison sentences, without drawing its plots."""
    summaries, _ = load_run_summaries([tmp_path / "runs"])
    (sentences,) = describe_comparisons(group_runs(summaries)).values()
    return "\n".join(sentences)


def test_tables_show_mean_interval_count_and_published_score(write_run, tmp_path):
    for seed, correct_count in enumerate((240, 248, 256)):
        write_run("fixmatch", correct_count, seed)
        write_run("supervised", 200, seed)
    write_run("supervised", 300, labels_per_class=None)
    write_run("vat", 100, labels_per_class=10)
    text = build_markdown(tmp_path)
    interval = stats.binomtest(248, TEST_IMAGE_COUNT).proportion_ci(method="wilson")
    cell = f"62.0 ± 2.0, n=3 ({interval.low * 100:.1f} to {interval.high * 100:.1f} on 400 images)"
    assert f"| fixmatch | not run [47.88] | {cell} [62.20] | not run |" in text
    assert "| 75.0 (70.5 to 79.0 on 400 images) [64.57] |" in text
    assert f"<td>{cell} [62.20]</td>" in (tmp_path / "out/report.html").read_text()
    expected_cells = '75.0 [64.57],"50.0 ± 0.0, n=3 [53.58]","62.0 ± 2.0, n=3 [62.20]",fixmatch'
    assert expected_cells in (tmp_path / "out/against_supervised.csv").read_text()
    low, high = stats.ttest_1samp([10, 12, 14], 0).confidence_interval()
    assert (
        f"helped: +12.0 points against supervised (95% interval {low:+.1f} to {high:+.1f}" in text
    )
    assert "vat: train `supervised` on the same labels" in text
    with (tmp_path / "out/runs.csv").open() as file:
        accuracies = sorted(float(row["accuracy"]) for row in csv.DictReader(file))
    assert accuracies == [0.25, 0.5, 0.5, 0.5, 0.6, 0.62, 0.64, 0.75]


@pytest.mark.parametrize(
    ("correct_count", "seed", "expected"),
    [
        (200, 0, "made no clear difference: +0.0 points"),
        (202, 0, "made no clear difference: +0.5 points"),
        (170, 0, "hurt: -7.5 points"),
        (300, 1, "train `supervised` on the same labels"),
    ],
)
def test_comparison_uses_best_baseline_on_same_labels(
    write_run, tmp_path, correct_count, seed, expected
):
    write_run("supervised", 100, steps=10)
    write_run("supervised", 200)
    write_run("uda", correct_count, seed)
    assert expected in describe_gains(tmp_path)


def test_method_family_comes_from_traits_and_needs_no_method_file(write_run, tmp_path):
    write_run("supervised", 200)
    write_run("co_teaching", 300)
    config_file = write_run("fixmatch", 250) / "config.json"
    config = json.loads(config_file.read_text()) | {"method": "deleted.py:custom"}
    config_file.write_text(json.dumps(config))
    text = build_markdown(tmp_path)
    assert "co_teaching: filtering noisy labels helped: +25.0 points" in text
    assert "deleted.py:custom: the unlabelled images helped: +12.5 points" in text
    assert "[62.20] | deleted.py:custom |" in text  # The best semi-supervised method.


def test_html_is_self_contained_and_escapes_names(write_run, tmp_path):
    for threshold, correct_count in ((0.8, 200), (0.9, 220)):
        write_run("uda", correct_count, data_name="=<script>|", **{"options.threshold": threshold})
    (write_run("vat", 1) / "result.json").unlink()
    assert "=\\<script>\\|, 250" in build_markdown(tmp_path)
    page = (tmp_path / "out/report.html").read_text()
    assert "<script>" not in page
    assert "run2 is excluded: it is incomplete" in page
    assert "Sensitivity of uda to options.threshold" in page
    sources = re.findall(r'(?:src|href)="([^,"]*),?([^"]*)"', page)
    assert [prefix for prefix, _ in sources] == ["data:image/png;base64"] * 3
    assert all(Image.open(io.BytesIO(base64.b64decode(png))).width > 300 for _, png in sources)
    assert ",\"'=<script>|, 250" in (tmp_path / "out/runs.csv").read_text()


def test_report_shows_views_and_overwrites_only_reports(trained_run, tmp_path, capsys):
    run = shutil.copytree(trained_run, tmp_path / "run")
    for _ in range(2):
        assert main(["report", str(run), "--out", str(tmp_path / "out")]) == 0
    expected_caption = f"Weak and strong views: {Run.open(run).data_name}"
    assert expected_caption in (tmp_path / "out/report.html").read_text()
    assert capsys.readouterr().out == 2 * (tmp_path / "out/report.md").read_text()
    with pytest.raises(semisup.UserError, match="is not a report"):
        semisup.report(run, tmp_path)
    with pytest.raises(semisup.UserError, match="no run in"):
        semisup.report(tmp_path / "out", tmp_path / "out")
