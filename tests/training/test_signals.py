import logging
import signal
import threading

from semisup.training import signals


def test_signal_is_acknowledged_without_the_main_thread(monkeypatch):
    acknowledged, logging_threads = threading.Event(), []

    def record_warning(message):
        logging_threads.append(threading.current_thread())
        acknowledged.set()

    monkeypatch.setattr(logging.getLogger(signals.__name__), "warning", record_warning)
    with signals.capture_stop_signals() as received:
        signal.raise_signal(signal.SIGINT)
        assert acknowledged.wait(60)
    assert received == [signal.SIGINT]
    assert threading.main_thread() not in logging_threads
    assert signal.set_wakeup_fd(-1) == -1
