"""Sends SIGKILL to `prepare`, `train` and `label` at random times, and checks their outputs.

    python -m experiments.kills IMAGES NEW_IMAGES WORKDIR --config.steps=60

IMAGES has a subdirectory per identity. A command is restarted after each kill. Whenever it
completes, its output must equal that of an uninterrupted command.
"""

import argparse
import random
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np

import semisup
from experiments.commands import build_command_line
from experiments.measurement import measure_seconds
from semisup.inference.model import load_agent_models
from semisup.runs.directory import Run

_OUTPUT_PLACEHOLDER = "{}"


def _run_until_timeout(
    arguments: Sequence[object], output_directory: Path, timeout: float | None = None
) -> bool:
    """Returns whether the command completed within `timeout` seconds; if not, it was killed."""
    command_line = build_command_line(
        *(str(value).replace(_OUTPUT_PLACEHOLDER, str(output_directory)) for value in arguments)
    )
    try:
        process = subprocess.run(
            command_line, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, timeout=timeout
        )
    except subprocess.TimeoutExpired:  # `subprocess.run` has sent SIGKILL.
        return False
    if process.returncode:
        raise RuntimeError(process.stderr.decode())
    return True


def _read_outputs(directory: Path) -> list[object]:
    """Returns every CSV file, with a run's metrics and weights or a data set's images."""
    tables = {
        str(file.relative_to(directory)): file.read_bytes() for file in directory.rglob("*.csv")
    }
    if Run.exists(directory):
        results = [(directory / name).read_bytes() for name in ("result.json", "calibration.json")]
        weights = [jax.device_get(agent.variables) for agent in load_agent_models(directory)]
        return [tables, results, weights]
    dataset = semisup.open_dataset(directory)
    return [tables, [dataset.read_image(id_) for id_ in range(len(dataset))]]


def check_crash_recovery(
    arguments: Sequence[object], output_directory: Path, kill_count: int, rng: random.Random
) -> int:
    """Kills and restarts a command, and returns how often it completed with the expected output.

    Args:
        arguments: The command, in which "{}" stands for its output directory.
        output_directory: Receives the output of the uninterrupted command.
    """
    _run_until_timeout(arguments, output_directory)
    # Kill times are uniform over the duration of a second run, whose compilation cache is warm.
    trial_directory = output_directory.with_name(f"{output_directory.name}-killed")
    seconds = measure_seconds(lambda: _run_until_timeout(arguments, trial_directory))
    shutil.rmtree(trial_directory)
    remaining_kills, completion_count = kill_count, 0
    while True:
        timeout = rng.uniform(0, seconds) if remaining_kills else None
        if not _run_until_timeout(arguments, trial_directory, timeout):
            remaining_kills -= 1
            continue
        np.testing.assert_equal(_read_outputs(trial_directory), _read_outputs(output_directory))
        shutil.rmtree(trial_directory)
        completion_count += 1
        if not remaining_kills:
            return completion_count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    for name in ("images", "new_images", "workdir"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--kills", type=int, default=20, help="kills per command (default: 20)")
    arguments, train_flags = parser.parse_known_args()
    data, run = arguments.workdir / "prepare", arguments.workdir / "train"
    workdir_flag = f"--workdir={_OUTPUT_PLACEHOLDER}"
    commands = {
        "prepare": [arguments.images, _OUTPUT_PLACEHOLDER],
        "train": ["--config=faces", f"--data={data}", workdir_flag, *train_flags],
        "label": [run, arguments.new_images, workdir_flag],
    }
    for name, command_arguments in commands.items():
        completion_count = check_crash_recovery(
            [name, *command_arguments], arguments.workdir / name, arguments.kills, random.Random(0)
        )
        print(
            f"{name}: {arguments.kills} kills, {completion_count} completions, all identical.",
            flush=True,
        )


if __name__ == "__main__":
    main()
