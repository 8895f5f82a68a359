"""Error messages and exit statuses."""

import argparse
import errno
import os
import signal
from unittest import mock

import pytest

from semisup.cli import main
from semisup.cli.execution import replace_parameters_with_flags, run_command
from semisup.errors import TrainingDiverged, TrainingInterrupted, UserError


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("prepare nowhere out", "nowhere does not exist"),
        ("prepare {images} out --holdout 20", "--holdout must be in [0, 1); got 20"),
        ("train --data {data} --workdir out --config.stpes=3", "Did you mean 'steps'"),
        ("train --data {data} --workdir out --steps=3", "--config.KEY=VALUE"),
        ("train --data {images} --workdir out", "`semisup prepare`"),
        ("train --workdir out", "needs --config and --data"),
        ("evaluate {data}", "is not a run"),
        ("predict {run} nowhere.png", "nowhere.png does not exist"),
        ("predict {run} {images} --top 0", "--top must be at least 1"),
    ],
)
def test_user_error_prints_one_line_and_writes_nothing(
    command_line,
    expected_message,
    image_directory,
    prepared_data,
    trained_run,
    tmp_path,
    monkeypatch,
    capsys,
):
    monkeypatch.chdir(tmp_path)
    argv = command_line.format(images=image_directory, data=prepared_data, run=trained_run).split()
    assert main(argv) == 2
    output, error_output = capsys.readouterr()
    assert (output, error_output.count("\n")) == ("", 1)
    assert expected_message in error_output
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "error",
    [
        OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)),
        OSError("Not enough disk space. Needed: Unknown size"),
        RuntimeError("Failed to finalize writing: write() failed: No space left on device"),
    ],
)
def test_full_disk_is_reported_and_leaves_no_files(error, image_directory, tmp_path, capsys):
    with mock.patch("semisup.data.store.write_images", side_effect=error):
        assert main(["prepare", str(image_directory), str(tmp_path / "data")]) == 2
    assert capsys.readouterr().err.startswith("semisup: The disk is full.")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("error", "expected_status"),
    [
        (None, 0),
        (TrainingDiverged("diverged"), 1),
        (UserError("invalid"), 2),
        (PermissionError("denied"), 2),
        (KeyboardInterrupt(), 130),
        (TrainingInterrupted("stopped", signal.SIGTERM), 143),
    ],
)
def test_run_command_maps_error_to_exit_status(error, expected_status):
    assert run_command(mock.Mock(side_effect=error)) == expected_status


def test_run_command_propagates_unexpected_error():
    with pytest.raises(RuntimeError, match="unexpected"):
        run_command(mock.Mock(side_effect=RuntimeError("unexpected")))


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Set `path_column` or `init`.", "Set --path-column or --init."),
        ("`init=runs/a_b`", "--init=runs/a_b"),
        ("`align=True`, `align=False`", "--align, --no-align"),
        ("`open_set=False`", "--closed"),
        ("`steps`, `index`, init", "`steps`, `index`, init"),
        ("`semisup train --init RUN`", "`semisup train --init RUN`"),
    ],
)
def test_replace_parameters_with_flags_changes_only_known_parameters(message, expected):
    parser = argparse.ArgumentParser()
    for flag in ("--path-column", "--init", "--closed"):
        parser.add_argument(flag)
    parser.add_argument("--align", action=argparse.BooleanOptionalAction)
    assert replace_parameters_with_flags(message, parser) == expected
