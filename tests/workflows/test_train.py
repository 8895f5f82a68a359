import dataclasses
import json
import shutil
import subprocess
import sys

import jax
import pytest

import semisup
from semisup.runs.directory import lock_run_directory
from tests import generated

# Trains two runs and predicts in a new process, where TensorFlow and TFDS cannot be imported.
ISOLATED_PROGRAM = """
import json, sys
from pathlib import Path

sys.modules["tensorflow"] = sys.modules["tensorflow_datasets"] = None
import semisup.training.allocator
report = {"allocator_imports": sorted({"numpy", "jax"} & set(sys.modules)), "mapping_counts": []}

import semisup
from tests import generated

directory, images, maps = Path(sys.argv[1]), sys.argv[2], Path("/proc/self/maps")
for seed in range(2):
    overrides = {"steps": 8, "augment.on": "device", "seed": seed}
    config = generated.make_learning_config("supervised", **overrides)
    semisup.train(config, generated.make_dataset(), directory / str(seed))
    if maps.exists():
        report["mapping_counts"].append(len(maps.read_text().splitlines()))
report["prediction_count"] = len(semisup.predict(directory / "0", images))
print(json.dumps(report))
"""


@pytest.fixture
def run_copy(trained_run, tmp_path):
    return shutil.copytree(trained_run, tmp_path / "copy")


@pytest.fixture
def forbid_compilation():
    """Makes tracing raise. Every program is traced before it is compiled."""
    with jax.no_tracing(True):
        with pytest.raises(RuntimeError, match="no_tracing"):
            jax.jit(lambda x: x + 1)(1)
        yield


@pytest.fixture(scope="module")
def isolated_report(image_directory, tmp_path_factory):
    arguments = tmp_path_factory.mktemp("isolated"), image_directory / "test"
    command = [sys.executable, "-c", ISOLATED_PROGRAM, *arguments]
    process = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


def test_train_learns_and_logs(trained_run):
    result = json.loads((trained_run / "result.json").read_text())
    assert result["test"]["accuracy"] > 0.9
    assert (result["training_labels"], result["pool_images"]) == (15, 60)
    row = generated.read_metric_rows(trained_run)[-1]
    assert row["step"] == 120
    assert list(row["pseudo_labels"]) == list(generated.CLASSES)
    assert sum(row["pseudo_labels"].values()) == pytest.approx(row["accepted"])
    assert 0 <= row["data_wait_share"] < 1  # test_loop.py checks exact values with a fake clock.
    (event_file,) = (trained_run / "tensorboard").iterdir()
    assert b"pseudo_labels/rows" in event_file.read_bytes()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [({"seed": 1}, "seed was 0 and is now 1"), ({"options.weight": 3}, "options.weight was")],
)
def test_resume_rejects_changed_config(
    run_copy, prepared_data, forbid_compilation, overrides, message
):
    with pytest.raises(semisup.UserError, match=f"{message}.*init"):
        semisup.train(generated.make_learning_config(**overrides), prepared_data, run_copy)


@pytest.mark.parametrize(("field", "description"), [("labels", "labels"), ("digests", "images")])
def test_resume_rejects_changed_data(
    run_copy, prepared_data, forbid_compilation, field, description
):
    dataset = semisup.open_dataset(prepared_data)
    values = getattr(dataset, field).copy()
    values[0] += 1
    with pytest.raises(semisup.UserError, match=f"its {description} differ.*init"):
        semisup.train(None, dataclasses.replace(dataset, **{field: values}), run_copy)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"model.name": "resnet-18"}, "Did you mean 'resnet18'"),
        ({"optimiser.name": "lion"}, "adamw, muon, sgd"),
        ({"options.teacher": "mean"}, "Unknown teacher 'mean'"),
        ({"options.min_accepted": 2}, "min_accepted.*max_accepted"),
    ],
)
def test_invalid_config_raises_before_directory_is_created(
    prepared_data, tmp_path, forbid_compilation, overrides, message
):
    with pytest.raises(semisup.UserError, match=message):
        semisup.train(generated.make_learning_config(**overrides), prepared_data, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_resume_requires_a_run(tmp_path):
    with pytest.raises(semisup.UserError, match="has no run to resume"):
        semisup.train(None, None, tmp_path)


def test_completed_run_is_unchanged(run_copy, trained_run):
    expected = json.loads((trained_run / "result.json").read_text())
    assert semisup.train(None, None, run_copy) == expected
    assert generated.read_metric_rows(run_copy) == generated.read_metric_rows(trained_run)


def test_train_rejects_non_empty_directory(prepared_data, tmp_path):
    (tmp_path / ".lock").touch()
    with pytest.raises(semisup.UserError, match=r"is not empty and has no run\.json"):
        semisup.train(generated.make_learning_config(), prepared_data, tmp_path)


def test_train_rejects_locked_run(run_copy):
    with lock_run_directory(run_copy), pytest.raises(semisup.UserError, match="Another process"):
        semisup.train(None, None, run_copy)


@pytest.mark.xdist_group("isolated_training")
class TestInNewProcess:
    def test_allocator_imports_neither_numpy_nor_jax(self, isolated_report):
        assert isolated_report["allocator_imports"] == []

    def test_arrays_and_image_files_need_no_tensorflow(self, isolated_report):
        assert isolated_report["prediction_count"] == 35

    @pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
    def test_train_releases_compiled_programs(self, isolated_report):
        first_count, second_count = isolated_report["mapping_counts"]
        assert second_count - first_count < 150
