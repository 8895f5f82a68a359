"""Records a profiler trace of some steps, for TensorBoard or Perfetto."""

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path

import jax

from semisup.training.devices import DispatchFn
from semisup.training.state import TrainState
from semisup.training.step import InputBatch, StepMetrics


@contextlib.contextmanager
def profile_steps(step_fn: DispatchFn, directory: Path, call_count: int) -> Iterator[DispatchFn]:
    """Yields `step_fn`, with `call_count` of its calls traced into `directory`.

    The trace starts at the second call, because the first one compiles.
    """
    call_indices = itertools.count()
    with contextlib.ExitStack() as trace:

        def run_traced_step(
            state: TrainState, *batches: InputBatch
        ) -> tuple[TrainState, StepMetrics]:
            if (call_index := next(call_indices)) == 1:
                trace.enter_context(jax.profiler.trace(directory, create_perfetto_trace=True))
            result = step_fn(state, *batches)
            if call_index == call_count:
                jax.block_until_ready(result)
                trace.close()
            return result

        yield run_traced_step if call_count else step_fn
