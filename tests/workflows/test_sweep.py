import csv
import io
from unittest import mock

import pytest

import semisup
from semisup.cli import main
from semisup.runs.directory import Run
from tests import generated

OVERRIDES = generated.TINY_OVERRIDES | {"steps": 4, "image_size": 16, "augment.on": "device"}


def test_shards_cover_the_grid_and_completed_runs_are_skipped(prepared_data, tmp_path, capsys):
    def run_sweep(*flags, expected_status=0):
        command = ["sweep", "--config=quick:supervised", f"--data={prepared_data}"]
        command += [f"--workdir={tmp_path}"]
        command += [f"--config.{key}={value}" for key, value in OVERRIDES.items()]
        command += ["--grid", "labels_per_class=2,3", "seed+split_seed=0,7", *flags]
        assert main(command) == expected_status
        return [row["run"] for row in csv.DictReader(io.StringIO(capsys.readouterr().out))]

    names = [f"labels_per_class={n},seed+split_seed={seed}" for n in (2, 3) for seed in (0, 7)]
    assert run_sweep("--shard=1/3") == [names[0], names[3]]
    config = Run.open(tmp_path / names[3]).config
    assert (config.labels_per_class, config.seed, config.split_seed) == (3, 7, 7)

    (tmp_path / names[0] / "result.json").unlink()  # Simulates an interruption before evaluation.
    with mock.patch("semisup.workflows.sweep.train", wraps=semisup.train) as train:
        assert run_sweep() == names
    assert [call.args[2].name for call in train.call_args_list] == names[:3]

    assert run_sweep("--config.batch_size=4", expected_status=2) == []
    assert run_sweep("--shard=0/3", expected_status=2) == []


def test_invalid_grid_point_raises_before_any_run(prepared_data, tmp_path):
    with pytest.raises(semisup.UserError, match="Unknown teacher 'best'"):
        semisup.sweep("quick", prepared_data, tmp_path, {"options.teacher": ["ema", "best"]})
    assert not list(tmp_path.iterdir())


def test_sweep_continues_after_diverged_run(prepared_data, tmp_path):
    overrides = {key: value for key, value in OVERRIDES.items() if key != "optimiser.learning_rate"}
    grid = {"optimiser.learning_rate": [1e30, 0.05]}
    results = semisup.sweep("quick:supervised", prepared_data, tmp_path, grid, overrides=overrides)
    diverged, completed = results.values()
    assert diverged is None
    assert completed["step"] == 4
