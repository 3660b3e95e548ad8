"""Times named stretches of work, on the host or on a CUDA stream."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

STAGES = ("read", "kernel", "write")
COPIES = ("host_to_device", "device_to_host", "device_to_device", "host_to_host")
COMPILE = "compile"


class Timing(NamedTuple):
    name: str
    seconds: float
    nbytes: int


class Clock(Protocol):
    def mark(self) -> Any: ...

    def between(self, start: Any, end: Any) -> float: ...


class HostClock:
    def mark(self) -> float:
        return time.perf_counter()

    def between(self, start: float, end: float) -> float:
        return end - start


class StreamClock:
    """Marks are events queued on the current stream, so making one waits for nothing."""

    def __init__(self) -> None:
        import cupy

        self._cuda = cupy.cuda

    def mark(self) -> Any:
        event = self._cuda.Event()
        event.record(self._cuda.get_current_stream())
        return event

    def between(self, start: Any, end: Any) -> float:
        return float(self._cuda.get_elapsed_time(start, end)) / 1000


HOST_CLOCK = HostClock()


class Stopwatch:
    def __init__(self) -> None:
        self._marks: list[tuple[str, int, Clock, Any, Any]] = []

    @contextmanager
    def measure(self, name: str, nbytes: int = 0, clock: Clock = HOST_CLOCK) -> Iterator[None]:
        start = clock.mark()
        yield
        self._marks.append((name, nbytes, clock, start, clock.mark()))

    def collect(self) -> list[Timing]:
        """Take the laps so far, adding up those of one name. Streams must have finished them."""
        parameters, self._marks = self._marks, []
        laps: dict[str, Timing] = {}
        for name, nbytes, clock, start, end in parameters:
            _, seconds, moved = laps.get(name, Timing(name, 0.0, 0))
            laps[name] = Timing(name, seconds + clock.between(start, end), moved + nbytes)
        return list(laps.values())
