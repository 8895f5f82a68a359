"""Measures step time and data wait time, and limits how far the host runs ahead of the devices."""

import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import jax
from jax import Array

logger = logging.getLogger(__name__)

type Clock = Callable[[], float]
"""Returns monotonic time in seconds."""

# The devices always have a step queued, and the host still handles a signal promptly. On a CPU,
# every queued step holds its own scratch memory.
_MAX_QUEUED_ON_CPU, _MAX_QUEUED_ON_ACCELERATOR = 1, 3
# Training is reported as input-bound when its data wait exceeds both limits.
_INPUT_BOUND_FRACTION, _INPUT_BOUND_SECONDS = 0.25, 2.0


class _DispatchTiming(NamedTuple):
    request_time: float
    receive_time: float
    finish_time: Future[float]
    step_count: int


class StepTimer:
    """Times the dispatches of a training loop.

    Waiting for a batch costs nothing while the devices are busy. A second thread therefore records
    when each dispatch finishes, and only the wait after that time is counted.

    Args:
        elapsed_seconds: The training time of the run before this loop.
        clock: Called from both threads.
    """

    def __init__(self, elapsed_seconds: float, clock: Clock = time.perf_counter) -> None:
        self._clock = clock
        self._start_time = clock() - elapsed_seconds
        self._executor = ThreadPoolExecutor(1)
        on_cpu = jax.default_backend() == "cpu"
        self._max_queued = _MAX_QUEUED_ON_CPU if on_cpu else _MAX_QUEUED_ON_ACCELERATOR
        self._timings: list[_DispatchTiming] = []
        self._wait_interval = 0.0, 0.0
        self._has_dispatched = self._has_warned = False

    def fetch_batch[Batch](self, batches: Iterator[Batch]) -> Batch:
        """Returns the next item of `batches`, and records how long that took."""
        request_time, batch = self._clock(), next(batches)
        self._wait_interval = request_time, self._clock()
        return batch

    def record_step(self, output: Array, step_count: int = 1) -> None:
        """Records a dispatch of `step_count` steps, and blocks if too many are queued.

        Args:
            output: Any output of the dispatch. The dispatch is finished when it is ready.
        """

        def wait_until_finished() -> float:
            output.block_until_ready()
            return self._clock()

        if not self._has_dispatched:
            # The first wait and the first call are start-up time: decoding and compilation.
            now = self._clock()
            self._wait_interval, self._has_dispatched = (now, now), True
        finish_time = self._executor.submit(wait_until_finished)
        self._timings.append(_DispatchTiming(*self._wait_interval, finish_time, step_count))
        if len(self._timings) > self._max_queued:
            self._timings[-1 - self._max_queued].finish_time.result()

    def collect_metrics(self) -> dict[str, float]:
        """Returns the timing metrics of the steps since the previous call."""
        timings, self._timings = self._timings, []
        wait_seconds, idle_since = 0.0, timings[0].request_time
        for timing in timings:
            wait_seconds += max(0, timing.receive_time - max(timing.request_time, idle_since))
            idle_since = timing.finish_time.result()
        duration = idle_since - timings[0].request_time
        wait_fraction = wait_seconds / duration
        input_bound = wait_fraction > _INPUT_BOUND_FRACTION and wait_seconds > _INPUT_BOUND_SECONDS
        if input_bound and not self._has_warned:
            self._has_warned = True
            logger.warning(
                f"Training spends {wait_fraction:.0%} of its time waiting for data. Raise "
                "memory_gb so that the images are decoded once or, on an accelerator, set "
                "augment.on=device."
            )
        return {
            "seconds": idle_since - self._start_time,
            "steps_per_second": sum(timing.step_count for timing in timings) / duration,
            "data_wait_seconds": wait_seconds,
            "data_wait_share": wait_fraction,
        }

    def close(self) -> None:
        """Waits for the queued dispatches, and stops the second thread."""
        self._executor.shutdown()
