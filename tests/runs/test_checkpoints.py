import shutil
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest

from semisup import UserError
from semisup.runs import checkpoints


def make_state(value):
    def make_variables(offset):
        # A backbone without BatchNorm has an empty collection.
        return {"params": {"kernel": np.full((2, 3), value + offset, "f4")}, "batch_stats": {}}

    agents = {"live": make_variables(0), "ema": make_variables(0.5), "optimiser": np.zeros(7)}
    return {"stage": np.array(1, np.int32), "agents": agents}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("run") / "checkpoints"
    for step in (2, 4):
        checkpoints.save_checkpoint(directory, step, make_state(step))
    return directory


def test_restore_checkpoint_returns_the_saved_pytree(directory):
    assert checkpoints.get_latest_step(directory) == 4
    restored = checkpoints.restore_checkpoint(directory, 2, make_state(0))
    np.testing.assert_equal(restored, make_state(2))


def test_restore_ema_weights_reads_only_the_ema_and_the_stage(directory, monkeypatch):
    restored_shapes, restore = [], ocp.PyTreeCheckpointHandler.restore

    def record_restore(*args, **kwargs):
        tree = restore(*args, **kwargs)
        restored_shapes.extend(leaf.shape for leaf in jax.tree.leaves(tree))
        return tree

    monkeypatch.setattr(ocp.PyTreeCheckpointHandler, "restore", record_restore)
    weights = checkpoints.restore_ema_weights(directory)
    np.testing.assert_equal(weights.variables, make_state(4)["agents"]["ema"])
    assert (weights.step, weights.stage_index) == (4, 1)
    assert sorted(restored_shapes) == [(), (2, 3)]


def test_restore_ema_weights_rejects_run_without_checkpoint(tmp_path):
    with pytest.raises(UserError, match="has no checkpoint yet"):
        checkpoints.restore_ema_weights(tmp_path / "checkpoints")


def truncate_file(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("damage_file", [truncate_file, Path.unlink])
def test_damage_to_any_file_restores_an_intact_state(
    directory, tmp_path, caplog, capfd, damage_file
):
    restored_steps = set()
    for index, path in enumerate(path for path in (directory / "4").rglob("*") if path.is_file()):
        copy = shutil.copytree(directory, tmp_path / str(index))
        damage_file(copy / path.relative_to(directory))
        caplog.clear()
        weights = checkpoints.restore_ema_weights(copy)
        np.testing.assert_equal(weights.variables, make_state(weights.step)["agents"]["ema"])
        assert ("Using the checkpoint of step 2" in caplog.text) == (weights.step == 2)
        assert checkpoints.get_latest_step(copy) == 4
        restored_steps.add(weights.step)
    assert 2 in restored_steps
    assert "Traceback" not in capfd.readouterr().err


def test_changed_array_bytes_are_detected(tmp_path):
    # Random bytes are stored uncompressed, so Orbax reads the changed ones without an error.
    state = {"weights": np.random.default_rng(0).integers(0, 256, 20_000, np.uint8)}
    checkpoints.save_checkpoint(tmp_path, 1, state)
    path = max(tmp_path.rglob("d/*"), key=lambda path: path.stat().st_size)
    with path.open("r+b") as file:
        file.seek(10_000)
        file.write(bytes(8))
    with pytest.raises(UserError, match=r"does not match its checksum.*No earlier one is readable"):
        checkpoints.restore_newest_readable(
            tmp_path, lambda step: checkpoints.restore_checkpoint(tmp_path, step, state)
        )


@pytest.mark.parametrize("damaged_step", [2, 4])
def test_save_succeeds_after_either_checkpoint_is_damaged(directory, tmp_path, damaged_step):
    copy = shutil.copytree(directory, tmp_path / "checkpoints")
    for path in (copy / str(damaged_step)).rglob("*"):
        if path.is_file():
            truncate_file(path)
    checkpoints.move_damaged_checkpoints(copy, checkpoints.restore_ema_weights(copy).step)
    assert (tmp_path / "damaged_checkpoints/4.1").exists() == (damaged_step == 4)
    checkpoints.save_checkpoint(copy, 6, make_state(6))
    assert checkpoints.restore_ema_weights(copy).step == 6
