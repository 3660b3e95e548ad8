"""Which stored nodes stand behind a stretch of a ruler."""

from collections.abc import Iterator
from typing import NamedTuple

from gpubatch.operators.axis_table import AxisTable


class SliceMap(NamedTuple):
    stored: slice
    local: slice  # counted from the start of the window


def stretches(table: AxisTable, start: int, stop: int) -> Iterator[SliceMap]:
    """There is more than one only where the window goes round a period."""
    at = start
    while at < stop:
        stored = (at + table.shift) % table.cycle
        count = min(stop - at, table.cycle - stored)
        yield SliceMap(slice(stored, stored + count), slice(at - start, at - start + count))
        at += count


def is_in_stored_order(table: AxisTable) -> bool:
    return table.shift == 0 and table.size == table.cycle
