"""Curves along one axis. Every sample counts, so no peak or gap is lost between pixels."""

import numpy as np

from gpubatch.arrays import Array
from gpubatch.cf.variable import Variable
from gpubatch.jobs.report.figures import Chart, Envelope
from gpubatch.jobs.report.scales import PIXELS, Scale, Span, near, span_of
from gpubatch.jobs.report.slices import numbers, tiles

type Curve = tuple[Variable, Variable]  # its coordinate and its values


def charts_of(title: str, scale: Scale, before: Curve, after: Curve) -> list[Chart]:
    """Over the output's extent. Complex values get a chart for each part."""
    around = [before[0]] if scale.period else [before[0], after[0]]  # a lone position
    span = _span(scale, after[0]) or _span(scale, *around) or (0, 1)
    sides = [_envelopes(scale, span, *curve) for curve in (before, after)]
    parts = ["real part", "imaginary part"] if after[1].dtype.kind == "c" else [""]
    return [
        Chart(", ".join(filter(None, (title, part))), scale, span, sides[0][k], sides[1][k])
        for k, part in enumerate(parts)
    ]


def _span(scale: Scale, *coordinates: Variable) -> Span | None:
    ends: list[float] = []
    for _, tile in (x for coordinate in coordinates for x in tiles(coordinate)):
        places = (found := scale.placed(tile))[np.isfinite(found)]
        ends += [places.min(), places.max()] if places.size else []
    return span_of(np.array(ends), 0.02) if len(set(ends)) > 1 else None


def _envelopes(scale: Scale, span: Span, coordinate: Variable, values: Variable) -> list[Envelope]:
    """Two more columns hold the nearest sample beyond each end, for a line to reach."""
    size, middle = PIXELS + 2, (span[0] + span[1]) / 2
    low, high = np.full((2, 2, size), np.nan)
    sums, counts, gaps = np.zeros((3, size))
    for region, tile in tiles(values):
        x = near(scale.placed(coordinate.read(region)), middle, scale.period)
        x, y = x[is_placed := np.isfinite(x)], numbers(tile)[is_placed]
        parts = np.where(np.isfinite(y), [y.real, y.imag], np.nan)
        share = (x - span[0]) / (span[1] - span[0])
        column = np.floor(share * PIXELS).clip(-1, PIXELS).astype(np.intp) + 1
        for end in (0, size - 1):
            if len(beyond := np.flatnonzero(column == end)):
                k = beyond[abs(x[beyond] - middle).argmin()]
                if not counts[end] or abs(x[k] - middle) < abs(sums[end] - middle):
                    sums[end], counts[end] = x[k], 1
                    low[:, end] = high[:, end] = parts[:, k]
        is_within = (column > 0) & (column <= PIXELS)
        column, x, parts = column[is_within], x[is_within], parts[:, is_within]
        sums += np.bincount(column, x, size)
        counts += np.bincount(column, None, size)
        gaps += np.bincount(column, np.isnan(parts[0]), size)
        for k in range(1 + (y.dtype.kind == "c")):
            np.fmin.at(low[k], column, parts[k])
            np.fmax.at(high[k], column, parts[k])
    used: Array = counts > 0
    places = sums[used] / counts[used]
    return [Envelope(places, low[k, used], high[k, used], gaps[used] > 0) for k in range(2)]
