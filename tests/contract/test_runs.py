"""Whole-run invariants of every method: resume, device count and hidden labels."""

import dataclasses
import functools
import multiprocessing
import shutil
from concurrent.futures import ProcessPoolExecutor

import jax
import numpy as np
import pytest

from semisup.data.stage import build_initial_stage
from semisup.methods import METHODS
from semisup.models.backbones.registry import BACKBONES
from semisup.training.trainer import TrainerOptions
from semisup.workflows.train import run_training
from tests import compilation, generated
from tests.contract.backbones import TEST_BACKBONES
from tests.contract.cases import CASES, STEPS
from tests.contract.components import SharedStepBuilder

pytestmark = pytest.mark.usefixtures("registered_backbones")
STOP_STEP = 4  # In the middle of an epoch of both the labelled examples and the pool.
DEVICE_TOLERANCE = 2e-5
TIMEOUT_SECONDS = 600
# Rounding differs between device counts. Near 0, it can change ReLU's derivative from 0 to 1.
SMOOTH_ACTIVATION = {"model.name": "one_layer_gelu"}

get_dataset = functools.cache(generated.make_dataset)


class CaseRunner:
    """Runs one case several times with the same compiled step."""

    def __init__(self, name):
        self.name, self.case = name, CASES[name]
        self._options = TrainerOptions(build_components=SharedStepBuilder())

    def train(self, run, dataset=None, **overrides):
        config = self.case.make_config(**overrides)
        run_training(config, dataset or get_dataset(), run, options=self._options)
        return run

    def train_until_stop(self, run, **overrides):
        config = self.case.make_config(**overrides)
        generated.train_until_step(config, get_dataset(), run, STOP_STEP, self._options)


def initialise_four_device_process():
    jax.config.update("jax_num_cpu_devices", 4)
    BACKBONES.update(TEST_BACKBONES)


def train_on_four_devices(name, stopped_run, completed_run):
    assert jax.device_count() == 4
    runner, overrides = CaseRunner(name), SMOOTH_ACTIVATION | {"augment.on": "device"}
    runner.train_until_stop(stopped_run, **overrides)
    shutil.copytree(stopped_run, completed_run)
    runner.train(completed_run, **overrides)
    compilation.clear_caches_near_mapping_limit()


@pytest.fixture(scope="session")
def four_device_process():
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, initialise_four_device_process) as executor:
        yield executor


@pytest.fixture(
    scope="module",
    params=[pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in CASES],
)
def runner(request):
    return CaseRunner(request.param)


@pytest.fixture(scope="module")
def uninterrupted_run(runner, tmp_path_factory):
    run = runner.train(tmp_path_factory.mktemp(runner.name))
    runner.case.assert_acceptance([row.get("accepted") for row in generated.read_metric_rows(run)])
    return run


@functools.cache
def make_dataset_with_changed_hidden_labels():
    """Returns the data set with other labels for the examples whose labels training hides."""
    dataset = get_dataset()
    visible_ids = build_initial_stage(dataset, labels_per_class=4).labelled_ids
    labels = dataset.labels.copy()
    # Which labels are visible depends on the classes, so a change that alters them is reverted.
    for example_id in np.setdiff1d(np.arange(len(dataset)), visible_ids):
        labels[example_id] = (labels[example_id] + 1) % 3
        stage = build_initial_stage(dataclasses.replace(dataset, labels=labels), labels_per_class=4)
        if not np.array_equal(stage.labelled_ids, visible_ids):
            labels[example_id] = dataset.labels[example_id]
    assert (labels != dataset.labels)[dataset.splits == "train"].sum() > 20
    assert (labels != dataset.labels)[dataset.splits == "test"].all()
    return dataclasses.replace(dataset, labels=labels)


def assert_same_state(run, expected_arrays, tolerance=0):
    arrays = generated.read_checkpoint_arrays(run)
    assert arrays.keys() == expected_arrays.keys()
    assert arrays["['step']"] == STEPS
    for key, array in arrays.items():
        np.testing.assert_allclose(array, expected_arrays[key], tolerance, tolerance, err_msg=key)


def read_losses(run):
    return [(row["step"], row["loss"]) for row in generated.read_metric_rows(run)]


def test_every_method_has_a_case_with_a_reference():
    assert set(METHODS) <= {case.method for case in CASES.values() if case.reference}


def test_resume_is_bit_exact(runner, uninterrupted_run, tmp_path):
    runner.train_until_stop(tmp_path)
    runner.train(tmp_path)
    assert_same_state(tmp_path, generated.read_checkpoint_arrays(uninterrupted_run))
    assert read_losses(tmp_path) == read_losses(uninterrupted_run)


def test_four_devices_match_one_device_and_resume_on_one(runner, four_device_process, tmp_path):
    stopped_run, completed_run = tmp_path / "stopped", tmp_path / "completed"
    job = four_device_process.submit(train_on_four_devices, runner.name, stopped_run, completed_run)
    expected_run = runner.train(tmp_path / "expected", **SMOOTH_ACTIVATION)
    runner.case.assert_acceptance(
        [row.get("accepted") for row in generated.read_metric_rows(expected_run)]
    )
    expected_arrays = generated.read_checkpoint_arrays(expected_run)
    job.result(TIMEOUT_SECONDS)
    assert_same_state(completed_run, expected_arrays, DEVICE_TOLERANCE)
    np.testing.assert_allclose(
        read_losses(completed_run), read_losses(expected_run), rtol=DEVICE_TOLERANCE
    )

    runner.train(stopped_run, **SMOOTH_ACTIVATION)
    assert_same_state(stopped_run, expected_arrays, DEVICE_TOLERANCE)


def test_hidden_labels_do_not_affect_weights(runner, uninterrupted_run, tmp_path):
    runner.train(tmp_path, make_dataset_with_changed_hidden_labels())
    assert_same_state(tmp_path, generated.read_checkpoint_arrays(uninterrupted_run))
