"""Collects SIGTERM and SIGINT, so that training can save a checkpoint before it stops."""

import contextlib
import logging
import signal
import socket
import threading
from collections.abc import Iterator

logger = logging.getLogger(__name__)

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


@contextlib.contextmanager
def capture_stop_signals() -> Iterator[list[int]]:
    """Yields a list that collects SIGTERM and SIGINT. Only the main thread can set handlers."""
    signals: list[int] = []
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.enter_context(_acknowledge_stop_signals())
            for signum in _STOP_SIGNALS:
                previous = signal.signal(signum, lambda signum, frame: signals.append(signum))
                stack.callback(signal.signal, signum, previous or signal.SIG_DFL)
        yield signals


@contextlib.contextmanager
def _acknowledge_stop_signals() -> Iterator[None]:
    """Logs each stop signal from a thread: a Python handler cannot run while XLA compiles."""
    reader, writer = socket.socketpair()

    def log_signals() -> None:
        while received := reader.recv(1):
            if received[0] in _STOP_SIGNALS:
                logger.warning(
                    f"Received {signal.Signals(received[0]).name}. Training will save and stop "
                    "after the step in progress, which may still be compiling."
                )

    with reader, writer:
        writer.setblocking(False)
        thread = threading.Thread(target=log_signals, daemon=True)
        thread.start()
        previous_descriptor = signal.set_wakeup_fd(writer.fileno())
        try:
            yield
        finally:
            signal.set_wakeup_fd(previous_descriptor)
            writer.shutdown(socket.SHUT_WR)
            thread.join()
