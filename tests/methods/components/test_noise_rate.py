from types import SimpleNamespace

import numpy as np
import pytest

from semisup.methods.components.noise_rate import (
    add_noise_rate,
    compute_drop_rate,
    compute_keep_count,
)
from semisup.methods.supervised import supervised
from tests.methods.inputs import assert_close, make_context, make_task


@pytest.mark.parametrize(
    ("step", "surplus", "ramp", "warm_started", "expected"),
    [
        (0, 0, 0, False, 0.4),
        (0, 1, 0, False, 0.64),
        (0, 5, 0, False, 1),
        (4, 0, 0.1, False, 0.2),
        (50, 0, 0.1, False, 0.4),
        (4, 0, 0.1, True, 0.4),
    ],
)
def test_compute_drop_rate_applies_surplus_and_ramp(
    call, step, surplus, ramp, warm_started, expected
):
    def compute_rate(step, noise_rate):
        context = make_context(step, {"noise": noise_rate}, warm_started=warm_started)
        return compute_drop_rate(context, surplus, ramp)

    assert_close(call(compute_rate, step, np.float32(0.4)), expected)


@pytest.mark.parametrize(
    ("drop_rate", "row_count", "expected"), [(0.3, 512, 358), (0.3, 10, 7), (0.6, 500, 200)]
)
def test_compute_keep_count_loses_no_row_to_rounding(call, drop_rate, row_count, expected):
    assert call(compute_keep_count, np.float32(drop_rate), row_count=row_count) == expected


def test_add_noise_rate_logs_a_given_rate_and_never_updates_it():
    method = add_noise_rate(supervised(), 0.25)
    state = method.init(make_task())
    assert state == {"noise": 0.25}
    assert method.targets(None, None, make_context(state=state)).metrics == {"noise_rate": 0.25}
    assert method.host_updates == ()


def test_add_noise_rate_estimates_a_missing_rate_on_the_host():
    (update,) = add_noise_rate(supervised(), None).host_updates
    host = SimpleNamespace(estimate_noise_rate=lambda: 0.125)
    state = update.update_fn({"noise": 0, "other": 1}, host)
    assert state == {"noise": 0.125, "other": 1} and state["noise"].dtype == np.float32
    assert update.run_at_start
    assert [update.interval(steps) for steps in (1, 7, 150, 2000)] == [1, 3, 40, 100]
