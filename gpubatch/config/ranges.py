"""Evenly spaced nodes and positions."""

import math
from decimal import Decimal
from typing import Annotated, Any, Self

import numpy as np
from pydantic import ConfigDict, PlainValidator, PositiveInt, model_validator

from gpubatch.arrays import Array
from gpubatch.config.time_text import parse_duration, parse_time
from gpubatch.config.values import NumberOrTime, Section, parse_finite, text_like

MAX_POSITIONS = 10**8
_LANDS = Decimal("1e-9")  # of a step: near enough to `stop` to count as landing on it
_End = Annotated[Any, PlainValidator(lambda x: parse_time(x) or parse_finite(x), NumberOrTime)]
_Step = Annotated[
    Any,
    PlainValidator(
        lambda x: parse_duration(x) or parse_finite(x), float | text_like(r"\d ?[A-Za-z]+$")
    ),
]


class Spacing(Section):
    """Nodes, as many as the axis has."""

    start: _End
    """The first node: a number, or a time such as 2020-01-31 18:00."""
    step: _Step
    """From each node to the next: a number, or a duration such as 6h."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if isinstance(self.start, str) != isinstance(self.step, str):
            raise ValueError("a start that is a time goes with a step such as 6h")
        return self

    def take(self, count: int) -> Array:
        return _steps(self.start, self.step, count)


class Range(Section):
    """Of numbers, or of times, which only a calendar can turn into numbers."""

    model_config = ConfigDict(
        json_schema_extra={"oneOf": [{"required": ["step"]}, {"required": ["num"]}]}
    )

    start: _End
    """The first position: a number, or a time such as 2020-01-31 18:00."""
    stop: _End
    """Included if a step lands on it, and never passed."""
    step: _Step = None
    """From each position to the next: a number, or a duration such as 6h."""
    num: PositiveInt | None = None
    """How many positions, both ends included; in place of `step`."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.step is None) == (self.num is None):
            raise ValueError("a range needs either 'step' or 'num', and not both")
        kinds = {isinstance(x, str) for x in (self.start, self.stop, self.step) if x is not None}
        if len(kinds) > 1:
            raise ValueError("a range of times needs times at both ends, and a step such as 6h")
        if self.is_of_times:
            return self
        if self.step is not None and (self.step == 0 or (self.stop - self.start) * self.step < 0):
            raise ValueError(f"a step of {self.step} never gets from {self.start} to {self.stop}")
        if self.count() > MAX_POSITIONS:
            raise ValueError(f"a range may have at most {MAX_POSITIONS:,} positions")
        return self

    @property
    def is_of_times(self) -> bool:
        return isinstance(self.start, str)

    def count(self) -> int:
        if self.num is not None:
            return self.num
        start, stop, step = (Decimal(repr(x)) for x in (self.start, self.stop, self.step))
        return math.floor((stop - start) / step + _LANDS) + 1

    def positions(self) -> Array:
        if self.step is None:
            return np.linspace(self.start, self.stop, self.count())
        positions = _steps(self.start, self.step, self.count())
        if (positions[-1].item() - self.stop) / self.step > 0:
            positions = positions.astype(np.result_type(positions, self.stop))
            positions[-1] = self.stop
        return positions


def _steps(start: float, step: float, count: int) -> Array:
    steps = start + step * np.arange(count)
    if steps.dtype.kind != "f":
        return steps
    # Three steps of 0.1 should be labelled 0.3, or nobody can select them by label.
    decimals = max(-int(Decimal(repr(x)).as_tuple().exponent) for x in (start, step))
    largest = max(abs(start), abs(start + step * count))
    return steps.round(decimals) if 0 < decimals < 15 and largest < 10 ** (14 - decimals) else steps
