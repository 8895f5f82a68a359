"""The training loop: checkpoints, divergence, host updates, timing and dispatch."""

import contextlib
import itertools
import shutil
from collections import Counter
from unittest import mock

import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import pytest

import semisup
from semisup.config.builders import build_first_stage, build_method
from semisup.data.dataset import Dataset
from semisup.methods.interface import HostUpdate, Traits
from semisup.training.builder import build_components
from semisup.training.trainer import TrainerOptions
from semisup.workflows.train import run_training
from tests import generated

NON_FINITE_METHOD = """
import jax.numpy as jnp
from semisup.methods.supervised import supervised

def non_finite(quantity="loss"):
    def compute_loss(network, batch, targets, context):
        loss = supervised().loss(network, batch, targets, context)
        labelled, is_faulty_step = loss.terms["labelled"], context.step == 5
        if quantity == "loss":
            injected = jnp.where(is_faulty_step, jnp.nan, 0.0)
        else:  # A finite value with an infinite gradient.
            injected = jnp.sqrt(labelled * 0 + jnp.where(is_faulty_step, 0.0, 1.0))
        return loss._replace(terms={"labelled": labelled, "injected": injected})
    return supervised()._replace(loss=compute_loss)
"""


def make_config(method="supervised", **overrides):
    overrides = {"steps": 15, "augment.on": "device", "validation_fraction": 0.2} | overrides
    return generated.make_learning_config(method, **overrides)


@pytest.fixture(scope="module")
def build_shared_components():
    """Builds components for `make_config()` that share one compiled initialiser and step."""
    config, dataset = make_config(), generated.make_dataset()
    shared = build_components(config, dataset, build_first_stage(config, dataset))

    def build(*arguments):
        components = build_components(*arguments)
        return components._replace(init_state=shared.init_state, train_step=shared.train_step)

    return build


@pytest.mark.parametrize(
    ("quantity", "message"),
    [("loss", "injected_loss is not finite at step 6"), ("gradient", "not finite after step 6")],
)
def test_non_finite_step_is_reported_and_not_saved(tmp_path, quantity, message):
    method_file = tmp_path / "non_finite.py"
    method_file.write_text(NON_FINITE_METHOD)
    config = make_config(str(method_file), checkpoint_every=3, **{"options.quantity": quantity})
    with pytest.raises(semisup.TrainingDiverged, match=f"{message}.*step 3 is kept"):
        run_training(config, generated.make_dataset(), tmp_path / "run")
    arrays = generated.read_checkpoint_arrays(tmp_path / "run")
    assert arrays["['step']"] == 3
    assert all(np.isfinite(array).all() for array in arrays.values())


def test_resume_after_full_disk_is_bit_exact(build_shared_components, tmp_path):
    config, dataset = make_config(checkpoint_every=3), generated.make_dataset()
    options = TrainerOptions(build_components=build_shared_components)
    uninterrupted, crashed = tmp_path / "uninterrupted", tmp_path / "crashed"
    run_training(config, dataset, uninterrupted, options=options)

    save = ocp.CheckpointManager.save

    def save_until_disk_is_full(manager, step, **keywords):
        if step > 3:
            raise ValueError("RESOURCE_EXHAUSTED: No space left on device")
        return save(manager, step, **keywords)

    with (
        mock.patch.object(ocp.CheckpointManager, "save", save_until_disk_is_full),
        pytest.raises(semisup.UserError, match=r"step 6.*the disk is full"),
    ):
        run_training(config, dataset, crashed, options=options)
    with (crashed / "metrics.jsonl").open("a") as file:
        file.write('{"step": 7, "lo')

    config.validate_every = 1  # Validating more often must not change the weights.
    result = run_training(config, dataset, crashed, options=options)
    np.testing.assert_equal(*map(generated.read_checkpoint_arrays, (crashed, uninterrupted)))
    metric_rows = generated.read_metric_rows(crashed)
    assert [row["step"] for row in metric_rows] == list(range(1, 16))
    metrics = semisup.evaluate(crashed, dataset, "validation")
    assert metrics["count"] == result["validation_labels"] == 9
    assert metrics["accuracy"] == metric_rows[-1]["validation_accuracy"]


def test_resume_from_damaged_last_checkpoint_is_bit_exact(
    build_shared_components, tmp_path, caplog
):
    config, dataset = make_config(checkpoint_every=10), generated.make_dataset()
    options = TrainerOptions(build_components=build_shared_components)
    expected_result = run_training(config, dataset, tmp_path, options=options)
    expected_arrays = generated.read_checkpoint_arrays(tmp_path)
    for path in (tmp_path / "checkpoints/15").rglob("d/*"):
        path.write_bytes(path.read_bytes()[:100])
    assert semisup.load_model(tmp_path).step == 10
    assert "Using the checkpoint of step 10 instead" in caplog.text

    generated.train_until_step(config, dataset, tmp_path, 12, options)
    assert not (tmp_path / "result.json").exists()
    assert run_training(config, dataset, tmp_path, options=options) == expected_result
    np.testing.assert_equal(generated.read_checkpoint_arrays(tmp_path), expected_arrays)
    assert (tmp_path / "damaged_checkpoints/15.1").is_dir()

    for step in (12, 15):
        shutil.rmtree(tmp_path / f"checkpoints/{step}/default")
    with pytest.raises(semisup.UserError, match=r"15 is damaged.*No earlier one is readable"):
        run_training(config, dataset, tmp_path, options=options)
    assert sorted(path.name for path in (tmp_path / "checkpoints").iterdir()) == ["12", "15"]


def test_resume_accepts_only_the_original_init(build_shared_components, tmp_path):
    config, dataset = make_config(), generated.make_dataset()
    options = TrainerOptions(build_components=build_shared_components)
    parent, child = tmp_path / "parent", tmp_path / "child"
    generated.train_until_step(config, dataset, parent, 1, options)
    with pytest.raises(semisup.UserError, match="was started without `init`"):
        run_training(config, dataset, parent, init="missing", options=options)

    expected = run_training(config, dataset, child, init=parent, options=options)
    with pytest.raises(semisup.UserError, match=r"started with `init=.*parent`.* from missing"):
        run_training(config, dataset, child, init="missing", options=options)
    shutil.rmtree(parent)
    assert run_training(config, dataset, child, init=parent, options=options) == expected


def test_slow_input_is_measured_and_reported(build_shared_components, tmp_path, caplog):
    ticks = itertools.count()  # Each reading of the clock takes one second.

    def delay_batches(batches):
        for batch in batches:
            for _ in range(5):
                next(ticks)
            yield batch

    def build_slow_components(*arguments):
        components = build_shared_components(*arguments)

        @contextlib.contextmanager
        def open_batches(steps):
            with components.open_batches(steps) as batches:
                yield delay_batches(batches)

        return components._replace(open_batches=open_batches)

    options = TrainerOptions(build_components=build_slow_components, clock=ticks.__next__)
    run_training(make_config(log_every=1), generated.make_dataset(), tmp_path, options=options)
    first_row, *rows = generated.read_metric_rows(tmp_path)
    assert first_row["data_wait_share"] == 0  # The first wait is start-up time.
    assert all(0 < row["data_wait_share"] < 1 for row in rows)
    assert [(r["data_wait_seconds"], r["data_wait_share"]) for r in rows] == [(6, 6 / 7)] * 14
    assert caplog.text.count("waiting for data") == 1


def test_held_out_images_are_read_once_at_the_last_step(build_shared_components, tmp_path):
    config, dataset = make_config(), generated.make_dataset()
    read_pixels, read_counts = Dataset.read_pixels, Counter()

    def count_reads(dataset, ids, shape):
        read_counts.update(ids.tolist())
        return read_pixels(dataset, ids, shape)

    def build_summarised_components(*arguments):
        components = build_shared_components(*arguments)
        method = components.method._replace(traits=Traits(uses_noise_rate=True))
        return components._replace(method=method)

    options = TrainerOptions(build_components=build_summarised_components)
    with mock.patch.object(Dataset, "read_pixels", count_reads):
        result = run_training(config, dataset, tmp_path, options=options)
    held_out_ids = (
        *build_first_stage(config, dataset).validation_ids,
        *dataset.get_labelled_ids("test"),
    )
    assert [read_counts[example_id] for example_id in held_out_ids] == [1] * (9 + 12)
    assert (
        result["validation"]["accuracy"]
        == result["stages"][0]["validation_accuracy"]
        == generated.read_metric_rows(tmp_path)[-1]["validation_accuracy"]
    )


def test_host_updates_run_in_order_at_their_own_intervals(tmp_path):
    def make_update(digit, interval):
        def append_digit(state, context):
            return {"digits": np.int32(state["digits"] * 10 + digit)}

        return HostUpdate(lambda total_steps: interval, append_digit)

    def build_updated_components(config, dataset, stage):
        method = build_method(config)._replace(
            init=lambda task: {"digits": jnp.int32(0)},
            host_updates=(make_update(1, interval=2), make_update(2, interval=3)),
        )
        return build_components(config, dataset, stage, method)

    options = TrainerOptions(build_components=build_updated_components)
    run_training(make_config(steps=8), generated.make_dataset(), tmp_path, options=options)
    # Steps 2, 3, 4, 6 and 6. No update runs after step 8, the last one.
    assert generated.read_checkpoint_arrays(tmp_path)["['method']['digits']"] == 12112


def test_steps_per_dispatch_and_profiler_do_not_change_losses(build_shared_components, tmp_path):
    options = TrainerOptions(build_components=build_shared_components)
    metric_rows = {}
    for name, overrides in {
        "single": {},
        "scanned": {"steps_per_dispatch": 3, "profile_steps": 1},
    }.items():
        config = make_config(log_every=7, **overrides)
        run_training(config, generated.make_dataset(), tmp_path / name, options=options)
        metric_rows[name] = generated.read_metric_rows(tmp_path / name)
    assert [row["step"] for row in metric_rows["scanned"]] == [7, 14, 15]
    losses = ([row["loss"] for row in rows] for rows in metric_rows.values())
    np.testing.assert_allclose(*losses, rtol=1e-4)
    assert list((tmp_path / "scanned/profile").rglob("*.xplane.pb"))
