"""Times a function fairly: warm, forced, and waited for."""

import sys
from collections.abc import Callable
from typing import Any

from gpubatch.timing.statistic import Statistic
from gpubatch.timing.stopwatch import HOST_CLOCK


def timeit(
    function: Callable[..., Any], *args: Any, min_iters: int = 10, min_time: float = 1.0
) -> Statistic:
    """Time `function(*args)`, after one untimed call.

    Dask results are computed and CuPy's device is waited for, both inside the timing.

    Parameters
    ----------
    function : callable
        What to time.
    *args
        Its arguments.
    min_iters : int, default 10
        The fewest timed calls.
    min_time : float, default 1.0
        Calls go on until they also add up to this many seconds.

    Returns
    -------
    Statistic
        Its `min`, `mean` and `max` are in seconds, and `count` is the number of timed calls.
    """
    if min_iters < 1 or not 0 <= min_time < float("inf"):
        raise ValueError(f"need min_iters >= 1 and min_time >= 0, not {min_iters} and {min_time}")
    warm = function(*args)
    force = _forcer(warm)
    force(warm)
    del warm
    wait = _device_waiter()
    wait()

    times = Statistic()
    while times.count < min_iters or times.total < min_time:
        start = HOST_CLOCK.mark()
        force(function(*args))
        wait()
        times.add(HOST_CLOCK.between(start, HOST_CLOCK.mark()))
    return times


def _forcer(result: Any) -> Callable[[Any], Any]:
    """A function that computes results like this one: searching each would cost too much."""
    if "dask" in sys.modules:
        from dask.base import compute, unpack_collections

        if unpack_collections(result)[0]:
            return compute
    return lambda _result: None


def _device_waiter() -> Callable[[], Any]:
    cupy = sys.modules.get("cupy")
    try:
        if cupy is not None:
            cupy.cuda.runtime.deviceSynchronize()
            return cupy.cuda.runtime.deviceSynchronize  # type: ignore[no-any-return]
    except RuntimeError as error:
        # Other libraries import CuPy where there is no GPU; any other error is the function's.
        if not any(cause in str(error) for cause in ("InsufficientDriver", "NoDevice")):
            raise
    return lambda: None
