import contextlib
import threading
from types import SimpleNamespace

from semisup.training.step_timer import StepTimer

TIMEOUT_SECONDS = 60


class FakeDevice:
    """A clock and an output, which becomes ready when the test finishes a step."""

    def __init__(self):
        self.now = 0.0
        self._ready, self._recorded = threading.Semaphore(0), threading.Semaphore(0)
        self._test_thread = threading.current_thread()
        self.output = SimpleNamespace(
            block_until_ready=lambda: self._ready.acquire(timeout=TIMEOUT_SECONDS)
        )

    def read_clock(self):
        now = self.now
        if threading.current_thread() is not self._test_thread:
            self._recorded.release()
        return now

    def finish_step_at(self, time):
        """Returns once the timer's thread has read `time` from the clock."""
        self.now = time
        self._ready.release()
        assert self._recorded.acquire(timeout=TIMEOUT_SECONDS)


def test_data_wait_counts_only_idle_device_time():
    device = FakeDevice()

    def generate_batches():
        device.now = 10  # Start-up time.
        yield
        device.finish_step_at(17)
        device.now = 19  # The host has waited for 9 seconds, and the device for 2.
        yield

    batches = generate_batches()
    with contextlib.closing(StepTimer(100, device.read_clock)) as timer:
        for _ in range(2):
            timer.fetch_batch(batches)
            timer.record_step(device.output)
        device.finish_step_at(20)
        assert timer.collect_metrics() == {
            "seconds": 120,
            "steps_per_second": 0.2,
            "data_wait_seconds": 2,
            "data_wait_share": 0.2,
        }
