"""Multi-host training, with two processes on loopback."""

import json
import signal
import socket
import subprocess
import sys
import time

import jax
import numpy as np
import pytest

from semisup.augment.policies import Policy
from semisup.cli import main
from semisup.data.stage import build_initial_stage
from semisup.pipeline.batches import BatchSource
from tests import generated

TIMEOUT_SECONDS = 600
FAILURE_TIMEOUT_SECONDS = 30
# Host 1 raises while host 0 waits for it in a collective.
FAILING_PROGRAM = """
import sys
from semisup.training import host_failure, hosts

hosts.join_hosts(sys.argv[1], count=2, index=int(sys.argv[2]))
with host_failure.stop_all_hosts_on_error():
    if not hosts.is_primary_host():
        raise OSError("injected")
    hosts.all_reduce_max(1)
"""
# GELU replaces ReLU, whose gradient at 0 can flip with a rounding difference.
PROGRAM = (
    "import sys, flax.linen as nn, semisup.cli; nn.relu = nn.gelu; sys.exit(semisup.cli.main())"
)
OVERRIDES = generated.TINY_OVERRIDES | {
    "method": "nroll",
    "steps": 44,
    "image_size": 8,
    "labels_per_class": 5,
    "log_every": 1,
    "checkpoint_every": 2,
    "gather_sizes": 1,
    "augment.on": "device",
    "optimiser.learning_rate": 0.005,
    "head.name": "arc",
    "head.scale": 4,
    "head.easy": False,
    "options.noise_rate": 0.25,
    "options.agents": 2,
    "options.rounds": 1,
}


@pytest.fixture
def start_training(prepared_data):
    """Starts `semisup train` in a subprocess, which is killed at the end of the test."""
    processes = []

    def start(run, *flags):
        command = [sys.executable, "-c", PROGRAM, "train", f"--data={prepared_data}"]
        command += [f"--workdir={run}", *flags]
        command += [f"--config.{key}={value}" for key, value in OVERRIDES.items()]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        processes.append(process)
        return process

    yield start
    for process in processes:
        with process:
            process.kill()


def get_free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


def start_two_hosts(start_training, run, *flags):
    coordinator = f"--coordinator={get_free_address()}"
    return [start_training(run, coordinator, f"--host={index}/2", *flags) for index in range(2)]


def wait_for_step(run, step, processes):
    metric_log, deadline = run / "metrics.jsonl", time.monotonic() + TIMEOUT_SECONDS
    while not (metric_log.exists() and metric_log.read_text().count("\n") >= step):
        assert all(process.poll() is None for process in processes)
        if time.monotonic() > deadline:
            pytest.fail(f"Step {step} was not logged within {TIMEOUT_SECONDS} seconds.")
        time.sleep(0.01)


def test_two_hosts_stop_together_resume_after_error_or_kill_and_match_one_host(
    start_training, tmp_path, capfd
):
    reference_run, run = tmp_path / "one_host", tmp_path / "two_hosts"
    reference_process = start_training(reference_run)
    hosts = start_two_hosts(start_training, run, "--config.profile_steps=1")
    wait_for_step(run, 2, hosts)
    hosts[1].send_signal(signal.SIGTERM)
    assert [host.wait(TIMEOUT_SECONDS) for host in hosts] == [143, 143]
    assert generated.read_checkpoint_arrays(run)["['step']"] == 20
    assert len(list((run / "profile").rglob("perfetto_trace.json.gz"))) == 1

    hosts = start_two_hosts(start_training, run)
    wait_for_step(run, 27, hosts)  # In the second stage.
    # A link to a directory makes the primary host's next write of the log raise `OSError`.
    (tmp_path / "backup").hardlink_to(run / "metrics.jsonl")
    (tmp_path / "link").symlink_to(tmp_path)
    (tmp_path / "link").replace(run / "metrics.jsonl")
    assert [host.wait(FAILURE_TIMEOUT_SECONDS) for host in hosts] == [2, 2]
    error_output = capfd.readouterr().err
    assert error_output.count("semisup: host 0 stopped: [Errno 21] Is a directory") == 2
    assert "Traceback" not in error_output
    (tmp_path / "backup").replace(run / "metrics.jsonl")

    hosts = start_two_hosts(start_training, run)
    wait_for_step(run, 35, hosts)
    for host in hosts:
        host.kill()
    assert [host.wait(TIMEOUT_SECONDS) for host in hosts] == [-9, -9]

    result, expected = (
        json.loads(process.communicate(timeout=TIMEOUT_SECONDS)[0])
        for process in (start_training(run), reference_process)
    )
    assert result["training_labels"] == expected["training_labels"]
    assert [row["step"] for row in generated.read_metric_rows(run)] == list(range(1, 45))
    arrays = generated.read_checkpoint_arrays(run)
    for key, expected_array in generated.read_checkpoint_arrays(reference_run).items():
        np.testing.assert_allclose(arrays[key], expected_array, 1e-4, 1e-4, err_msg=key)


def test_error_on_secondary_host_stops_both_hosts(capfd):
    command = [sys.executable, "-c", FAILING_PROGRAM, get_free_address()]
    hosts = [subprocess.Popen([*command, i], stderr=subprocess.PIPE, text=True) for i in "01"]
    try:
        for host, timeout in zip(
            hosts[::-1], (TIMEOUT_SECONDS, FAILURE_TIMEOUT_SECONDS), strict=True
        ):
            assert "semisup: host 1 stopped: injected\n" in host.communicate(timeout=timeout)[1]
            assert host.returncode == 2
        assert capfd.readouterr().out == ""
    finally:
        for host in hosts:
            host.kill()


def test_each_host_reads_only_its_shard():
    dataset, read_sizes = generated.make_dataset(), []

    def read_images(ids):
        read_sizes.append(len(ids))
        return dataset.images[ids]

    def read_batch(host_shard):
        batch_sizes = {"labelled": 8, "unlabelled": 16}
        views = {name: {"image": "weak"} for name in batch_sizes}
        stage = build_initial_stage(dataset)
        source = BatchSource(
            stage, read_images, batch_sizes, views, Policy(), seed=0, host_shard=host_shard
        )
        return source.read_batch(3)

    first_shard, second_shard, full_batch = map(read_batch, ((0, 2), (1, 2), (0, 1)))
    assert read_sizes == [4, 8, 4, 8, 8, 16]
    concatenated = jax.tree.map(lambda *xs: np.concatenate(xs), first_shard, second_shard)
    np.testing.assert_equal(concatenated, full_batch)


@pytest.mark.parametrize(
    "flags", ["--host=2/2 --coordinator=127.0.0.1:1", "--host=0/2", "--host=x"]
)
def test_train_rejects_invalid_host_flags(flags, tmp_path, capsys):
    assert main(["train", f"--workdir={tmp_path}", *flags.split()]) == 2
    assert "--coordinator" in capsys.readouterr().err
