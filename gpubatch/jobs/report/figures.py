"""What is drawn, as plain arrays."""

from collections.abc import Sequence
from typing import NamedTuple

from gpubatch.arrays import Array
from gpubatch.jobs.report.scales import Scale, Span
from gpubatch.jobs.report.slices import Tally


class Frame(NamedTuple):
    x: Scale
    y: Scale
    across: Span
    up: Span
    stretch: float | None = None  # the length on the page of a unit of y, in units of x


class Marks(NamedTuple):
    x: Array
    y: Array
    names: Sequence[str]
    values: Array | None = None  # that colour them


class Image(NamedTuple):
    frame: Frame
    values: Array | None = None  # a row for each of the frame's pixels, from the lowest
    inside: Array | None = None  # whether a cell is there
    outline: tuple[Array, Array] | None = None
    marks: Marks | None = None


class Envelope(NamedTuple):
    """The samples in each pixel's column that has any. NaN where all of them are missing."""

    x: Array
    low: Array
    high: Array
    has_gaps: Array


class Chart(NamedTuple):
    title: str
    scale: Scale
    span: Span
    before: Envelope
    after: Envelope


class Totals(NamedTuple):
    units: str
    measure: str | None  # the units of a tally's weight, if the method is a mean


class View(NamedTuple):
    at: str
    tallies: dict[str, Tally]  # by the name of their row
    images: Sequence[Image] = ()  # before and after
    charts: Sequence[Chart] = ()
    notes: Sequence[str] = ()
    totals: Totals | None = None
    per: str = ""  # what the drawn values are divided by
    reach: float = 0  # that the colours must have, on both sides of zero
    table: Sequence[Sequence[str]] = ()  # with its headings first
