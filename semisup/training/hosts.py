"""Multi-host training. Host 0 is the primary host, which evaluates and writes the run directory."""

import contextlib
import os
import pickle
from collections.abc import Callable, Iterator

import jax
import numpy as np
from jax.experimental import multihost_utils

from semisup.errors import UserError


def join_hosts(
    coordinator: str | None = None, count: int | None = None, index: int | None = None
) -> None:
    """Connects this process to the other hosts. Call it on every host, before JAX is used.

    With no arguments, JAX reads all three from Slurm, Open MPI or the TPU's metadata service.

    Args:
        coordinator: `ADDRESS:PORT` of host 0, which listens on that address only.
        count: The number of hosts.
        index: The index of this host, from 0.

    Raises:
        UserError: Only some of the arguments are given, or `index` is out of range.
    """
    # JAX's own handler would intercept SIGTERM, and training would not stop.
    jax.config.update("jax_enable_preemption_service", False)
    if (coordinator, count, index) == (None, None, None):
        jax.distributed.initialize()
    elif coordinator and count and index is not None and 0 <= index < count:
        jax.distributed.initialize(
            coordinator,
            count,
            index,
            cluster_detection_method="deactivate",
            coordinator_bind_address=coordinator,
        )
    else:
        raise UserError(
            "`coordinator` must be ADDRESS:PORT, and `index` must be from 0 to the host count − 1; "
            f"got coordinator {coordinator!r} and host {index} of {count}."
        )
    # The first collective connects the hosts, with a timeout of 30 seconds on CPUs. They are in
    # step now, and may not be after loading the data.
    with _redirect_native_stdout_to_stderr():  # Gloo prints a line when it connects.
        all_reduce_max(0)


@contextlib.contextmanager
def _redirect_native_stdout_to_stderr() -> Iterator[None]:
    stdout_descriptor = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(stdout_descriptor, 1)
        os.close(stdout_descriptor)


def is_primary_host() -> bool:
    """Returns whether this process is host 0."""
    return jax.process_index() == 0


def get_host_shard() -> tuple[int, int]:
    """Returns this host's index and the host count."""
    return jax.process_index(), jax.process_count()


def all_reduce_max(value: int) -> int:
    """Returns the maximum of `value` over all hosts."""
    if jax.process_count() == 1:
        return value
    return int(multihost_utils.process_allgather(np.int32(value)).max())


def run_on_primary_host[Result](fn: Callable[[], Result]) -> Result:
    """Calls `fn` on the primary host only, and returns its result on all hosts.

    Call it inside `stop_all_hosts_on_error`, or the other hosts keep waiting if `fn` raises.
    """
    if jax.process_count() == 1:
        return fn()
    payload = pickle.dumps(fn()) if is_primary_host() else b""
    padded = np.frombuffer(payload.ljust(all_reduce_max(len(payload))), np.uint8)
    return pickle.loads(multihost_utils.broadcast_one_to_all(padded).astype(np.uint8).tobytes())
