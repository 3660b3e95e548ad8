"""Times named stages of work, on the host or by a device's clock."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

STAGES = ("read", "kernel", "write")
COPIES = ("host_to_device", "device_to_host", "device_to_device", "host_to_host")
COMPILE = "compile"


class Timing(NamedTuple):
    name: str
    seconds: float
    nbytes: int


class Clock:
    """Marks moments on the host, and gives the seconds between two marks."""

    def mark(self) -> Any:
        return time.perf_counter()

    def between(self, start: Any, end: Any) -> float:
        return float(end - start)


HOST_CLOCK = Clock()
_compiling: set["Stopwatch"] = set()


def is_compiling() -> bool:
    """Whether any thread of this process is, at this moment."""
    return bool(_compiling)


class Stopwatch:
    def __init__(self) -> None:
        self._marks: list[tuple[str, int, Clock, Any, Any]] = []

    @contextmanager
    def measure(self, name: str, nbytes: int = 0, clock: Clock = HOST_CLOCK) -> Iterator[None]:
        start = clock.mark()
        if name == COMPILE:
            _compiling.add(self)
        try:
            yield
        finally:
            _compiling.discard(self)
        self._marks.append((name, nbytes, clock, start, clock.mark()))

    def collect(self) -> list[Timing]:
        """Take the timings so far, adding up those of one name. Streams must have finished them."""
        marks, self._marks = self._marks, []
        timings: dict[str, Timing] = {}
        for name, nbytes, clock, start, end in marks:
            _, seconds, moved = timings.get(name, Timing(name, 0.0, 0))
            timings[name] = Timing(name, seconds + clock.between(start, end), moved + nbytes)
        return list(timings.values())
