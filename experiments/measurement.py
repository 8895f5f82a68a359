"""Measures wall time and peak memory. The speed peer imports this: standard library only."""

import multiprocessing
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor


def measure_seconds(function: Callable[[], object]) -> float:
    """Returns the wall time of one call of `function`."""
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def get_peak_memory_gb(usage: resource.struct_rusage | None = None) -> float:
    """Returns the peak resident memory in `usage`, by default this process's. Linux only."""
    return (usage or resource.getrusage(resource.RUSAGE_SELF)).ru_maxrss * 1024 / 1e9


def call_in_subprocess[Result](function: Callable[..., Result], *arguments: object) -> Result:
    """Returns `function(*arguments)` from a new process, which has its own peak memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(function, *arguments).result()
