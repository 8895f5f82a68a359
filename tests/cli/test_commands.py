"""The commands, end to end."""

import csv
import importlib.metadata
import io
import json
import re
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import semisup
from semisup.cli import main
from tests import generated

COMMAND_LINE = [sys.executable, "-m", "semisup"]
LEARNING_FLAGS = [f"--config.{key}={value}" for key, value in generated.LEARNING_OVERRIDES.items()]
TIMEOUT_SECONDS = 600


def run_subprocess(*arguments, cwd=None):
    """Runs a command in a new process, and returns its standard output."""
    process = subprocess.run(
        [*COMMAND_LINE, *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=cwd,
        timeout=TIMEOUT_SECONDS,
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


@pytest.fixture
def run_in_process(capsys):
    """Runs a command in this process, and returns its standard output."""

    def run(*arguments):
        exit_status = main(list(map(str, arguments)))
        output, error_output = capsys.readouterr()
        assert exit_status == 0, error_output
        return output

    return run


def wait_for_first_metric_row(process, run_directory):
    metric_log, deadline = run_directory / "metrics.jsonl", time.monotonic() + TIMEOUT_SECONDS
    while process.poll() is None and not (metric_log.exists() and metric_log.stat().st_size):
        assert time.monotonic() < deadline, "train logged no metrics"
        time.sleep(0.02)


def test_moved_run_predicts_in_new_process_without_its_data(
    image_directory, tmp_path, monkeypatch, run_in_process
):
    monkeypatch.chdir(tmp_path)
    summary = json.loads(run_in_process("prepare", image_directory, "data"))
    assert summary["classes"] == list(generated.CLASSES)
    output = run_in_process(
        "train", "--config=quick:fixmatch", "--data=data", "--workdir=run", *LEARNING_FLAGS
    )
    accuracy = json.loads(output)["test"]["accuracy"]
    assert json.loads(run_in_process("evaluate", "run", "data"))["accuracy"] == accuracy > 0.9

    shutil.rmtree(tmp_path / "data")
    (tmp_path / "run").rename(tmp_path / "moved")
    output = run_subprocess("predict", "moved", image_directory / "test", "--top", 2, cwd=tmp_path)
    header, *rows = csv.reader(io.StringIO(output))
    assert ",".join(header) == "path,label,confidence,class_1,probability_1,class_2,probability_2"
    assert len(rows) == 35
    assert np.mean([row[0].split("/")[-2] == row[1] for row in rows]) == accuracy


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT], ids=["term", "int"])
def test_train_saves_on_signal_and_resume_is_bit_exact(
    signal_number, prepared_data, trained_run, tmp_path, run_in_process
):
    # Saving at every step keeps the run going for long enough to be signalled.
    arguments = ["train", f"--data={prepared_data}", f"--workdir={tmp_path}", *LEARNING_FLAGS]
    process = subprocess.Popen(
        [*COMMAND_LINE, *arguments, "--config.checkpoint_every=1"],
        stderr=subprocess.PIPE,
        text=True,
    )
    try:
        wait_for_first_metric_row(process, tmp_path)
        process.send_signal(signal_number)
        _, error_output = process.communicate(timeout=TIMEOUT_SECONDS)
    finally:
        process.kill()
    assert process.returncode == 128 + signal_number, error_output
    saved_step = int(re.search(r"saved at step (\d+) of 120", error_output)[1])
    assert generated.read_checkpoint_arrays(tmp_path)["['step']"] == saved_step

    run_in_process("train", f"--workdir={tmp_path}", "--config.checkpoint_every", "200")
    np.testing.assert_equal(
        generated.read_checkpoint_arrays(tmp_path), generated.read_checkpoint_arrays(trained_run)
    )


def test_predict_escapes_formula_in_file_name(
    trained_run, image_directory, tmp_path, monkeypatch, run_in_process
):
    monkeypatch.chdir(tmp_path)
    shutil.copy(image_directory / "test/rows/01.png", "=1+1.png")
    output = run_in_process("predict", trained_run, "=1+1.png")
    assert output.startswith("path,label,confidence\n'=1+1.png,rows,")


def test_predict_prints_blank_cells_for_unreadable_image(
    trained_run, image_directory, tmp_path, run_in_process
):
    (unreadable := tmp_path / "empty.png").touch()
    readable = image_directory / "test/rows/01.png"
    output = run_in_process("predict", trained_run, readable, unreadable, "--top", 2)
    header, first_row, second_row = csv.reader(io.StringIO(output))
    assert len(first_row) == len(header) == 7 and all(first_row)
    assert second_row == [str(unreadable), *[""] * 6]


def test_demo_gains_from_unlabelled_images_and_from_label_filtering(tmp_path, monkeypatch):
    for name in ("XLA_FLAGS", "JAX_DISABLE_MOST_OPTIMIZATIONS"):  # Compile as users do.
        monkeypatch.delenv(name)
    output = run_subprocess("demo", "--workdir", tmp_path)
    matches = re.findall(r"(\w+) +accuracy ([\d.]+)", output)
    accuracies = {name: float(accuracy) for name, accuracy in matches}
    assert accuracies["fixmatch"] > accuracies["supervised"] > 0.6
    assert accuracies["groupnet"] > accuracies["trusting"] + 0.03
    for pair in (("supervised", "fixmatch"), ("trusting", "groupnet")):
        assert len({(tmp_path / name / "stages/000.csv").read_text() for name in pair}) == 1
    detected_count, injected_count = map(
        int, re.search(r"(\d+) of the (\d+) wrong", output).groups()
    )
    assert detected_count > 0.85 * injected_count > 0


def test_help_does_not_import_numerical_libraries():
    program = (
        "import contextlib, sys, semisup.cli\n"
        "with contextlib.suppress(SystemExit): semisup.cli.main(['--help'])\n"
        "print({'jax', 'numpy', 'tensorflow'} & set(sys.modules))"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", program], text=True, timeout=TIMEOUT_SECONDS
    )
    assert output.startswith("usage: semisup") and output.endswith("\nset()\n")


@pytest.mark.parametrize("name", semisup.__all__)
def test_exported_name_resolves_to_documented_callable(name):
    exported = getattr(semisup, name)
    assert callable(exported) and exported.__name__ == name and exported.__doc__


def test_version_flag_prints_package_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"semisup {importlib.metadata.version('semisup')}\n"
