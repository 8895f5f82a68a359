"""Runs `semisup` commands as a user does, and reads and writes their tables."""

import contextlib
import csv
import io
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, NoReturn

from experiments.measurement import get_peak_memory_gb
from semisup import cli
from semisup.cli.execution import run_command
from semisup.fileio.tables import write_table
from semisup.training.allocator import keep_freed_memory


class TimedCommand(NamedTuple):
    """A process's standard output, its wall time from start to exit, and its peak memory."""

    output: str
    seconds: float
    peak_gb: float


def run_script(main: Callable[[list[str]], object]) -> NoReturn:
    """Calls `main(argv)` with the allocator, logging and exit statuses of a `semisup` command."""
    keep_freed_memory()
    sys.exit(run_command(lambda: main(sys.argv[1:])))


def build_command_line(*arguments: object) -> list[str]:
    """Returns the command line of `semisup ARGUMENTS` under this interpreter."""
    return [sys.executable, "-m", "semisup", *map(str, arguments)]


def capture_command(*arguments: object) -> str:
    """Runs a command in this process, and returns its standard output."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        if exit_status := cli.main(list(map(str, arguments))):
            raise RuntimeError(f"semisup {arguments[0]} exited with status {exit_status}.")
    return output.getvalue()


def time_command(*arguments: object, use_compilation_cache: bool = True) -> TimedCommand:
    """Runs a command in a new process, and returns its output, wall time and peak memory."""
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": str(use_compilation_cache)}
    with tempfile.TemporaryFile("w+", encoding="utf-8") as output:
        start_time = time.perf_counter()
        process = subprocess.Popen(build_command_line(*arguments), stdout=output, env=environment)
        _, wait_status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start_time
        process.returncode = os.waitstatus_to_exitcode(wait_status)
        if process.returncode:
            raise RuntimeError(f"semisup {arguments[0]} exited with status {process.returncode}.")
        output.seek(0)
        return TimedCommand(output.read(), round(seconds, 2), round(get_peak_memory_gb(usage), 2))


def parse_csv(text: str) -> list[dict[str, str]]:
    """Returns the rows of a CSV table, each by column name."""
    return list(csv.DictReader(io.StringIO(text)))


def write_label_table(file: Path, columns: Sequence[str], rows: Iterable[Sequence[str]]) -> Path:
    """Writes a table for `prepare --labels` or `relabel`, and returns `file`."""
    with file.open("w", encoding="utf-8", newline="") as output:
        write_table(output, columns, rows)
    return file
