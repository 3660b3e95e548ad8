"""Times rivals in turns, and compares what they gave."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

import gpubatch
from gpubatch.arrays import Array
from gpubatch.bench.peers import agrees
from gpubatch.timing.statistic import Statistic
from gpubatch.timing.stopwatch import HOST_CLOCK

from .settings import Settings

Turn = Callable[[], Statistic]
_MOST_UNMATCHED_GAPS = 0.01


def once(function: Callable[[], Any], before: Callable[[], Any] = lambda: None) -> Turn:
    """For a call too long for `timeit`'s untimed one, or that needs untimed work before it."""

    def turn() -> Statistic:
        before()
        times, start = Statistic(), HOST_CLOCK.mark()
        function()
        times.add(HOST_CLOCK.between(start, HOST_CLOCK.mark()))
        return times

    return turn


def repeatedly(function: Callable[[], Any], seconds: float) -> Turn:
    return partial(gpubatch.timeit, function, min_iters=1, min_time=seconds)


def race(
    turns: Mapping[Any, Turn], rounds: int, patience: Mapping[Any, float] | None = None
) -> dict[Any, float]:
    """Each side's best time. They take turns, so that a slow spell of the machine falls on all.

    A side named in `patience` sits out once it has used that many seconds.
    """
    totals = {name: Statistic() for name in turns}
    for _ in range(rounds):
        for name, turn in turns.items():
            if totals[name].total <= (patience or {}).get(name, math.inf):
                totals[name].merge(turn())
    return {name: times.min for name, times in totals.items()}


def race_calls(
    calls: dict[str, Callable[[], Any]], settings: Settings, seconds: float = 0.1
) -> dict[str, float]:
    seconds = 0 if settings.tiny else seconds
    return race({name: repeatedly(call, seconds) for name, call in calls.items()}, settings.rounds)


def same(ours: Array, theirs: Array, **tolerance: float) -> bool:
    """Stricter than `agrees`, which would excuse gpubatch for whatever it left missing."""
    if ours.shape != theirs.shape:
        return False
    unmatched = np.mean(np.isnan(ours) & ~np.isnan(theirs))
    return bool(unmatched <= _MOST_UNMATCHED_GAPS) and agrees(ours, theirs, **tolerance)
