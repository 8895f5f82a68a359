"""Summarises a JAX profiler trace by kernel."""

import collections
import tempfile
from collections.abc import Callable
from pathlib import Path

import jax


def profile_kernels(run_steps: Callable[[int], object], step_count: int) -> dict[str, float]:
    """Returns each GPU kernel's milliseconds per step, slowest first. Empty on a CPU."""
    milliseconds: collections.Counter[str] = collections.Counter()
    with tempfile.TemporaryDirectory() as directory:
        with jax.profiler.trace(directory):
            run_steps(step_count)
        (trace_path,) = Path(directory).rglob("*.xplane.pb")
        for plane in jax.profiler.ProfileData.from_file(str(trace_path)).planes:
            if plane.name.startswith("/device:GPU"):
                streams = (line for line in plane.lines if line.name.startswith("Stream"))
                for event in (event for stream in streams for event in stream.events):
                    milliseconds[event.name] += event.duration_ns / 1e6 / step_count
    return dict(milliseconds.most_common())
