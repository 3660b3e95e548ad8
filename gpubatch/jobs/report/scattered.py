"""Views of paired positions: stations, warps, transforms and tracks."""

from collections.abc import Sequence

import numpy as np

from gpubatch.arrays import Array
from gpubatch.arrays.views import Computed
from gpubatch.cf.variable import Variable
from gpubatch.jobs.report.figures import Image, View
from gpubatch.jobs.report.lines import charts_of
from gpubatch.jobs.report.on_axes import across_and_up, frame_of, index_in
from gpubatch.jobs.report.pair import Pair
from gpubatch.jobs.report.scales import (
    PIXELS,
    Ruler,
    axis_scale,
    coordinate_of,
    near,
    nodes_of,
    span_of,
)
from gpubatch.jobs.report.slices import Index, gather, is_inside, sliced, spread, tally
from gpubatch.jobs.report.stations import chosen_stations, station_view

_TRIED_POINTS = 5  # along each side of a plane
_NEAREST = "The input is shown by its node nearest to each output's position."


def scattered_view(pair: Pair, is_transform: bool) -> View:
    sizes = pair.after.sizes
    long = [x for x in pair.new if sizes[x] > 1] or pair.new[-1:]
    if len(long) == 1 and len(pair.axes) == 2 and not is_transform:
        return _stations(pair, long[0])
    # In a volume, a plane that is also one of the input's is best.
    choices = [[x for x in long if x != hidden][-2:] for hidden in long] if long[2:] else [long]
    for shown in choices if len(long) > 1 else ():
        if (plane := _plane(pair, shown)) is not None:
            return _warp(pair, shown, plane, is_transform)
    return _by_nearest(pair, choices[0])


def _rulers(pair: Pair) -> list[Ruler]:
    sizes = pair.before.sizes
    return [Ruler(axis_scale(x), nodes_of(x, sizes[x.dim])) for x in pair.axes]


def _fixed(pair: Pair, shown: Sequence[str]) -> dict[str, int]:
    return pair.at | {x: pair.after.sizes[x] // 2 for x in pair.new if x not in shown}


def _places(pair: Pair, at: dict[str, int], index: Index) -> list[Array]:
    """Where some outputs are, along each axis."""
    return [axis_scale(k).placed(gather(sliced(x, at), index)) for k, x in pair.axes.items()]


def _stations(pair: Pair, dim: str) -> View:
    rulers, chosen = _rulers(pair), chosen_stations(pair, dim)
    places = _places(pair, _fixed(pair, [dim]), {dim: chosen})
    nearest = {x.dim: x.cells_at(y) for x, y in zip(rulers, places, strict=True)}
    x, y = across_and_up(rulers)
    if period := rulers[x].scale.period:
        turns = [places[x], near(places[x], 0, period), near(places[x], period / 2, period)]
        places[x] = min(turns, key=lambda turn: round(np.ptp(span_of(turn)) / period, 6))
    spans = [span_of(places[k], 0.2) for k in (x, y)]
    frame = frame_of(rulers[x].scale, rulers[y].scale, *spans)
    index = index_in(frame, rulers[x], rulers[y])
    is_moving = any(x.sizes.get(k, 1) > 1 for x in pair.axes.values() for k in pair.at)
    return station_view(pair, dim, frame, index, (places[x], places[y]), nearest, is_moving)


def _plane(pair: Pair, shown: list[str]) -> dict[str, int] | None:
    """The input's indices along all axes but two, if the output's plane lies in such a plane."""
    if len(pair.axes) < 3:
        return {} if len(pair.axes) == 2 else None
    tried = np.ix_(*(spread(pair.after.sizes[x], _TRIED_POINTS) for x in shown))
    places, found = _places(pair, _fixed(pair, shown), dict(zip(shown, tried, strict=True))), {}
    for ruler, along in zip(_rulers(pair), places, strict=True):
        cell = ruler.cells_at(along.ravel()[:1])
        if cell[0] >= 0 and np.allclose(along, ruler.place_of(cell), rtol=1e-7):
            found[ruler.dim] = int(cell[0])
    return found if len(found) == len(pair.axes) - 2 else None


def _whole(
    pair: Pair, side: Variable, shown: Sequence[str], lies: dict[str, int]
) -> tuple[Image, list[Ruler]]:
    """With its rulers across and up. `lies` is how the input's dimensions lie on the page."""
    rulers = [Ruler(*coordinate_of(x, side.sizes[x], pair.labels)) for x in shown]
    for ruler in rulers:
        ruler.scale = ruler.scale._replace(lies=lies.get(ruler.dim, ruler.scale.lies))
    x, y = (rulers[k] for k in across_and_up(rulers))
    index = index_in(frame := frame_of(x.scale, y.scale, x.span, y.span), x, y)
    return Image(frame, gather(side, index), is_inside(index)), [x, y]


def _warp(pair: Pair, shown: list[str], plane: dict[str, int], is_transform: bool) -> View:
    at = _fixed(pair, shown)
    before, after = sliced(pair.before, pair.at | plane), sliced(pair.after, at)
    rows, columns = (spread(after.sizes[x], PIXELS) for x in shown)
    border = {
        shown[0]: np.r_[0 * columns, rows, 0 * columns + rows[-1], rows[::-1]],
        shown[1]: np.r_[columns, 0 * rows + columns[-1], columns[::-1], 0 * rows],
    }
    within = {shown[0]: rows[::8, None], shown[1]: columns[::8]}
    rulers, outline, spans = [], [], []
    sampled = zip(_rulers(pair), _places(pair, at, border), _places(pair, at, within), strict=True)
    for ruler, edge, inner in (x for x in sampled if x[0].dim not in plane):
        places = np.append(edge, inner)
        if is_transform:  # its positions are indices
            ruler = Ruler(*coordinate_of(ruler.dim, before.sizes[ruler.dim], pair.source))
            places = ruler.place_of(places)
        rulers.append(ruler)
        outline.append(places[: len(edge)])
        spans.append(span_of(places, 0.02))
    x, y = across_and_up(rulers)
    frame = frame_of(rulers[x].scale, rulers[y].scale, spans[x], spans[y])
    index = index_in(frame, rulers[x], rulers[y])
    source = Image(frame, gather(before, index), is_inside(index), (outline[x], outline[y]))
    result, (_, upward) = _whole(pair, after, shown, {x.dim: x.scale.lies for x in rulers})
    if result.frame.y.runs_down and not frame.y.runs_down:  # rows that would turn a map over
        heights = np.nan_to_num(outline[y] - np.nanmean(outline[y]))
        upright = result.frame.y._replace(runs_down=bool(heights @ border[upward.dim] < 0))
        result = result._replace(frame=result.frame._replace(y=upright))
    return View(
        pair.where(at),
        {"Input": tally(before), "Output": tally(after)},
        [source, result],
        notes=["The dashed line on the input is the output's border."],
    )


def _by_nearest(pair: Pair, shown: list[str]) -> View:
    at, rulers = _fixed(pair, shown), _rulers(pair)
    source, after = sliced(pair.before, pair.at), sliced(pair.after, at)

    def nearest(index: Index) -> Array:
        places = zip(rulers, _places(pair, at, index), strict=True)
        return gather(source, {x.dim: x.cells_at(y) for x, y in places})

    view = View(pair.where(at), {"Output": tally(after)}, notes=[_NEAREST])
    if len(shown) == 2:
        image, (x, y) = _whole(pair, after, shown, {})
        values = nearest(index_in(image.frame, x, y))
        return view._replace(images=[image._replace(values=values), image])
    scale, coordinate = coordinate_of(dim := shown[0], after.shape[0], pair.labels)
    dtype = np.result_type(float, after.dtype)
    data = Computed(after.shape, dtype, lambda x: nearest({dim: np.r_[x[0]]}))
    curves = ((coordinate, x) for x in (Variable("", after.dims, data), after))
    return view._replace(charts=charts_of("", scale, *curves))
