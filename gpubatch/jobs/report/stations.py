"""Stations by name: on a map of the input, in a table, and as series."""

import math

import numpy as np

from gpubatch.arrays import Array
from gpubatch.cf.variable import Variable
from gpubatch.jobs.report.figures import Chart, Frame, Image, Marks, View
from gpubatch.jobs.report.lines import charts_of
from gpubatch.jobs.report.pair import Pair
from gpubatch.jobs.report.scales import coordinate_of
from gpubatch.jobs.report.slices import Index, gather, is_inside, sliced, spread, tally

_MOST_MARKED, _MOST_NAMED, _MOST_CHARTED = 20_000, 12, 4
_SERIES_BYTES = 2**29  # of input chunks, since a whole series would read all of the input again
_LONGEST_SERIES = 10**5


def chosen_stations(pair: Pair, dim: str) -> Array:
    return spread(pair.after.sizes[dim], _MOST_MARKED)


def station_view(
    pair: Pair,
    dim: str,
    frame: Frame,
    pixels: Index,
    places: tuple[Array, Array],
    nearest: Index,
    is_moving: bool = False,
) -> View:
    """`places` and the `nearest` cells of the input are those of the chosen stations."""
    lone = {x: 0 for x in pair.new if x != dim}
    before, after = pair.members()
    after, chosen = sliced(after, lone), chosen_stations(pair, dim)
    old, new = gather(before, nearest), gather(after, {dim: chosen})
    named, names = spread(len(chosen), _MOST_NAMED), [""] * len(chosen)
    table = [["Station", frame.x.label, frame.y.label, "Nearest input", "Output"]]
    for k in named:
        names[k] = _name(pair, dim, int(chosen[k]))
        where = frame.x.text(places[0][k]), frame.y.text(places[1][k])
        table.append([names[k], *where, _text(old[k]), _text(new[k])])
    marks, count = Marks(*places, names), after.sizes[dim]
    images = [
        Image(frame, gather(before, pixels), is_inside(pixels), marks=marks),
        Image(frame, marks=marks._replace(values=new)),
    ]
    notes = [f"{len(named)} of {count:,} stations are named."] * (count > len(named))
    notes += [f"{len(chosen):,} of them are drawn."] * (count > len(chosen))
    charts = list[Chart]()
    if not is_moving and (along := pair.longest_shared()):
        charted = named[spread(len(named), _MOST_CHARTED)]
        before, after = pair.members(along)
        size, step = before.sizes[along], before.chunks[before.dims.index(along)]
        chunks = min(len(charted), math.prod(len(x) - 1 for x in sliced(before, {along: 0}).edges))
        affordable = step * max(1, _SERIES_BYTES // (chunks * pair.before.chunk_bytes))
        first = np.arange(min(size, affordable, _LONGEST_SERIES))
        series = {along: first[:, None]}
        old = gather(before, series | {x: cells[charted] for x, cells in nearest.items()})
        new = gather(sliced(after, lone), series | {dim: chosen[charted]})
        scale, coordinate = coordinate_of(along, size, pair.labels)
        coordinate = sliced(coordinate, {along: first} if len(first) < size else {})
        for j, k in enumerate(charted):
            curves = ((coordinate, Variable("", (along,), x[:, j])) for x in (old, new))
            charts += charts_of(names[k], scale, *curves)
        notes.append("In the series, the input is the cell nearest to the station.")
        notes += [f"They show the first {len(first):,} of {size:,} steps."] * (len(first) < size)
    tallies = dict(zip(("Input", "Output"), map(tally, pair.members()), strict=True))
    return View(pair.where(), tallies, images, charts, notes, table=table)


def _name(pair: Pair, dim: str, number: int) -> str:
    """From a coordinate of texts, best one that is called a name; or the dimension's own."""
    texts = [
        x
        for x in pair.labels.variables.values()
        if x.dims[:1] == (dim,) and x.data.dtype.kind in "OSTU"
    ]
    best = max(texts, key=lambda x: ("name" in x.name.lower(), x.name == dim), default=None)
    if best:
        parts = np.ravel(sliced(best, {dim: number}).read()).tolist()  # letters, in NetCDF-3
        return "".join(
            x.decode(errors="replace") if isinstance(x, bytes) else str(x) for x in parts
        )
    own = pair.labels.coordinate(dim)
    return f"{dim} {sliced(own, {dim: number}).read() if own else number}"


def _text(value: complex) -> str:
    return "missing" if np.isnan(value) else f"{value:.6g}"
