"""On a clock that only the timed function moves, so that no test depends on the machine's speed."""

import dask
import dask.array as da
import numpy as np
import pytest

import gpubatch
from gpubatch.timing import stopwatch


class Clock:
    now, sleeps = 0.0, 0

    def sleep(self, seconds):
        self.now += seconds
        self.sleeps += 1


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(stopwatch.HOST_CLOCK, "mark", lambda: clock.now)
    return clock


@pytest.mark.parametrize(
    ("min_iters", "min_time", "count"), [(1, 0, 1), (10, 0, 10), (10, 0.998, 200), (300, 0.1, 300)]
)
def test_five_milliseconds_however_many_rounds(clock, min_iters, min_time, count):
    times = gpubatch.timeit(clock.sleep, 0.005, min_iters=min_iters, min_time=min_time)
    assert (times.min, times.mean, times.max) == pytest.approx((0.005,) * 3)
    assert (times.count, clock.sleeps) == (count, count + 1)


def test_the_first_call_is_not_timed(clock):
    delays = iter([60, 1, 2, 6])
    times = gpubatch.timeit(lambda: clock.sleep(next(delays)), min_iters=3, min_time=0)
    assert (times.min, times.mean, times.max) == (1, 3, 6)


def test_lazy_results_are_forced_inside_the_timing(clock):
    def lazy():
        block = dask.delayed(lambda: clock.sleep(2) or np.zeros(1))()
        return {"result": da.from_delayed(block, (1,), float)}

    assert gpubatch.timeit(lazy, min_iters=2, min_time=0).mean == 2


def test_the_device_is_waited_for_inside_the_timing(clock, standin_cupy):
    stream = standin_cupy.cuda.get_current_stream()
    assert gpubatch.timeit(stream.enqueue, lambda: clock.sleep(3), min_iters=2).max == 3


def test_no_rounds_is_refused():
    with pytest.raises(ValueError, match="min_iters"):
        gpubatch.timeit(print, min_iters=0)
