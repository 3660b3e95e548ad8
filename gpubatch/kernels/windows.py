"""Which stored nodes stand behind a stretch of a ruler."""

from collections.abc import Iterator
from typing import NamedTuple

from gpubatch.kernels.ruler import Ruler


class Stretch(NamedTuple):
    stored: slice
    local: slice  # counted from the start of the window


def stretches(ruler: Ruler, start: int, stop: int) -> Iterator[Stretch]:
    """There is more than one only where the window goes round a period."""
    at = start
    while at < stop:
        stored = (at + ruler.shift) % ruler.cycle
        count = min(stop - at, ruler.cycle - stored)
        yield Stretch(slice(stored, stored + count), slice(at - start, at - start + count))
        at += count


def is_in_stored_order(ruler: Ruler) -> bool:
    return ruler.shift == 0 and ruler.size == ruler.cycle
