"""Inputs that nobody tuned for: is any slower than the usual tool, or far from the plain case?"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from gpubatch.arrays import Array
from gpubatch.timing.statistic import Statistic
from gpubatch.timing.wording import duration, size

from . import wide_features
from .entries import Contest, through_approx, through_interp, through_run
from .racing import once, race, same
from .settings import Settings
from .stores import scratch
from .tables import Row, ratio, verdict
from .usual_tools import is_installed, tolerance
from .variations import PLAIN, VARIATIONS, Shape, Variation

MOST_COST = 3  # times the plain case's
_PATIENCE = 0.5  # seconds of the usual tool, after which it gets no more rounds
_SHORTEST_TURN = 0.02  # one call of microseconds says little
_COLUMNS = ("Variation", "gpubatch", "Speed over usual", "Time over plain", "Flags", "Results")


def rows(settings: Settings) -> Iterator[Row]:
    with scratch(settings.folder) as folder:
        entries = {
            "approx numpy": partial(through_approx, lazy=False),
            "approx dask": partial(through_approx, lazy=True),
            "interp": through_interp,
            "run": partial(through_run, folder=settings.folder, target=folder / "out.zarr"),
        }
        for entry, build in entries.items():
            shapes = {"small": (4, 8, 19, 36), "large": (30 if entry == "run" else 8, 32, 181, 360)}
            for scale, shape in ({"tiny": (3, 4, 9, 12)} if settings.tiny else shapes).items():
                names = [
                    name
                    for name, variation in VARIATIONS.items()
                    if _applies(variation, entry) and settings.wants(f"{entry}, {scale}: {name}")
                ]
                if names:
                    yield from _table(f"{entry}, {scale}", build, shape, names, settings)
    yield from wide_features.rows(settings)


def _applies(variation: Variation, entry: str) -> bool:
    if variation.needs_store:
        return entry == "run"
    return variation.data.variables == "one" or not entry.startswith("approx")


def _table(
    title: str, build: Callable[..., Contest], shape: Shape, names: list[str], settings: Settings
) -> Iterator[Row]:
    title += f": {' x '.join(map(str, shape))}, {size(4 * math.prod(shape))} as float32"
    plain = None
    for name in dict.fromkeys([PLAIN, *names]):
        variation = VARIATIONS[name]
        try:
            ours, usual, agreed = _measure(build(variation, shape), variation.method, settings)
        except Exception as error:  # one row must not cost the minutes of the others
            reason = " ".join(f"**FAILED: {type(error).__name__}: {error}**".split())
            yield Row(
                title, dict(zip(_COLUMNS, (name, "", "", "", "", reason), strict=True)), False
            )
            continue
        plain = ours if name == PLAIN else plain
        flags = ["**slower**"] if usual and ours > usual else []
        flags += [f"**over {MOST_COST}x**"] if plain and ours > MOST_COST * plain else []
        results = verdict([] if agreed else ["usual tool"]) if usual else "not compared"
        cells = (name, duration(ours), ratio(usual, ours), ratio(ours, plain), ", ".join(flags))
        yield Row(title, dict(zip(_COLUMNS, (*cells, results), strict=True)), agreed)


def _measure(contest: Contest, method: str, settings: Settings) -> tuple[float, float | None, bool]:
    """Our time, the usual tool's, and whether the results agree."""
    calls = {"ours": contest.ours}
    if settings.usual and is_installed(method):
        calls["usual"] = contest.usual
    samples: dict[str, Array] = {}

    def turn(side: str) -> Statistic:
        times, results = Statistic(), list[Any]()
        call = once(lambda: results.append(calls[side]()), contest.clear)
        while not times.count or (times.total < _SHORTEST_TURN and not settings.tiny):
            results.clear()
            times.merge(call())
        if side not in samples:
            samples[side] = contest.sample(*results)
        return times

    for side in () if settings.tiny else calls:
        turn(side)  # it may import or compile
    best = race(
        {side: partial(turn, side) for side in calls}, settings.rounds, {"usual": _PATIENCE}
    )
    agreed = "usual" not in calls or same(samples["ours"], samples["usual"], **tolerance(method))
    return best["ours"], best.get("usual"), agreed
