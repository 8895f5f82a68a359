"""Stops every host of a multi-host run when one of them fails.

The other hosts are then blocked in a collective, where no exception can reach them. So the failing
host publishes its error in the coordinator's key-value store, and a thread on each host prints it
and exits the process.
"""

import contextlib
import json
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import jax
from jax._src.distributed import global_state  # JAX has no public access to the store.

from semisup.errors import TrainingDiverged, TrainingInterrupted, UserError

_FAILURE_DIRECTORY = "semisup/failure"
_ACKNOWLEDGEMENT_DIRECTORY = "semisup/acknowledged"
_POLL_SECONDS = 0.25
_ACKNOWLEDGEMENT_TIMEOUT_SECONDS = 5
_EXIT_FAILURE, _EXIT_INTERRUPTED = 2, 128 + signal.SIGINT

_monitor_lock = threading.Lock()


def _describe_expected_error(error: BaseException) -> str | None:
    return str(error) if isinstance(error, UserError | OSError) else None


@contextlib.contextmanager
def stop_all_hosts_on_error(
    describe_error: Callable[[BaseException], str | None] = _describe_expected_error,
) -> Iterator[None]:
    """Exits the process with status 2 if the block raises on any host.

    It has no effect on a single host, or inside another such block. `TrainingDiverged` and
    `TrainingInterrupted` propagate, because all hosts raise them at the same step.

    Args:
        describe_error: Returns an error's message, or `None` to report its traceback.
    """
    if global_state.num_processes == 1 or not _monitor_lock.acquire(blocking=False):
        yield
        return
    finished = threading.Event()
    monitor = threading.Thread(target=_monitor_failures, args=(finished,), daemon=True)
    monitor.start()
    try:
        yield
    except (TrainingDiverged, TrainingInterrupted):
        raise
    except (Exception, KeyboardInterrupt) as error:
        if isinstance(error, KeyboardInterrupt):
            _publish_failure("interrupted.", _EXIT_INTERRUPTED)
        else:
            _publish_failure(describe_error(error) or traceback.format_exc(), _EXIT_FAILURE)
        monitor.join()  # It returns only if the coordinator is unreachable.
        raise
    finally:
        finished.set()
        monitor.join()
        _monitor_lock.release()


def _get_client() -> Any:
    assert global_state.client is not None, "join_hosts has not been called"
    return global_state.client


def _publish_failure(message: str, exit_status: int) -> None:
    """Stores the failure, unless another host was first: later ones are its consequences."""
    record = json.dumps([f"host {global_state.process_id} stopped: {message}", exit_status])
    with contextlib.suppress(jax.errors.JaxRuntimeError):
        _get_client().key_value_set(f"{_FAILURE_DIRECTORY}/first", record)


def _monitor_failures(finished: threading.Event) -> None:
    """Polls the store until `finished` is set, and exits the process on a published failure."""
    while not finished.wait(_POLL_SECONDS):
        for _, record in _get_client().key_value_dir_get(_FAILURE_DIRECTORY):
            message, exit_status = json.loads(record)
            try:
                print(f"semisup: {message}", file=sys.stderr, flush=True)
                sys.stdout.flush()
                _acknowledge_failure()
            finally:
                os._exit(exit_status)


def _acknowledge_failure() -> None:
    """Host 0 runs the coordinator and exits last, since JAX aborts a host that loses it."""
    client, index = _get_client(), global_state.process_id
    client.key_value_set(f"{_ACKNOWLEDGEMENT_DIRECTORY}/{index}", "1")
    deadline = time.monotonic() + _ACKNOWLEDGEMENT_TIMEOUT_SECONDS
    while index == 0 and time.monotonic() < deadline:
        host_count = len(client.key_value_dir_get(_ACKNOWLEDGEMENT_DIRECTORY))
        time.sleep(2 * _POLL_SECONDS)  # An acknowledging host needs this time to exit.
        if host_count == global_state.num_processes:
            return
