"""Draws with Matplotlib. Each panel is a PNG of its own, so that a narrow page can stack them."""

import base64
import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import cftime
import numpy as np
from matplotlib import colormaps, style
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FixedLocator, FuncFormatter, LogLocator, MaxNLocator

from gpubatch.arrays import Array
from gpubatch.cf import times
from gpubatch.jobs.report.figures import Chart, Envelope, Image, Marks, View
from gpubatch.jobs.report.scales import Scale, Span
from gpubatch.jobs.report.slices import real

MISSING, BEFORE, AFTER = "#b4b4b4", "#2a6fbb", "#d55e00"
SIDES = ("Input", "Output")
_WIDTH, _DPI = 4.6, 160  # inches: text can still be read when that is a phone's width
_LEAST_RANGE = 1e-3  # of the values' size, so that rounding in a constant does not fill the scale
_FEW_SAMPLES = 60  # that are each marked
# Names come from users' files, where a dollar sign is not mathematics.
_STYLE = {
    "text.parse_math": False,
    "font.size": 10,
    "axes.titlesize": 11,
    "axes.titlelocation": "left",
}
_CALENDAR_STEPS = ((366 * 86400, 1), (31 * 86400, 2), (86400, 3), (3600, 4), (60, 5), (1, 6))


class Picture(NamedTuple):
    png: str  # in base64
    description: str


class Pictures(NamedTuple):
    images: list[Picture]
    key: Picture | None  # to their colours
    charts: list[Picture]


def draw(view: View, label: str, turn: float) -> Pictures:
    """`label` says what the values are, and `turn` is a full circle if they are angles."""
    images, key = [], None
    with _plain_style():
        if view.images:
            colours, is_complex = _colours(view, turn)
            for side, image in zip(SIDES, view.images, strict=True):
                images.append(_saved(_image(image, side, colours), f"{side} of {label}"))
            what = f"magnitude of {label}" if is_complex else label
            key = _saved(_key(colours, what), f"Colours of {what}")
        charts = [_saved(_chart(x, label), f"{label} {x.title}".strip()) for x in view.charts]
    return Pictures(images, key, charts)


@contextmanager
def _plain_style() -> Iterator[None]:
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the page has each name as text too
        yield


def _saved(figure: Figure, description: str) -> Picture:
    figure.savefig(png := io.BytesIO(), format="png", dpi=_DPI, metadata={"Software": None})
    return Picture(base64.b64encode(png.getvalue()).decode(), description)


def _short(text: str, width: int = 40) -> str:
    text = "".join(x if x.isprintable() else " " for x in text)
    return text if len(text) <= width else f"{text[: width - 1]}…"


def limits_of(arrays: Sequence[Array]) -> Span:
    finite = np.concatenate([x[np.isfinite(x)] for x in arrays])
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0, 0)
    room = max(0, (_LEAST_RANGE * max(-low, high) or 1) - (high - low)) / 2 if low else 0
    return low - room, (high + room if high > low - room else 1)


def _colours(view: View, turn: float) -> tuple[ScalarMappable, bool]:
    arrays = [x.values for x in view.images if x.values is not None]
    arrays += [x.marks.values for x in view.images if x.marks and x.marks.values is not None]
    is_complex = any(x.dtype.kind == "c" for x in arrays)
    ends = [np.array([-view.reach, view.reach])] if view.reach or is_complex else []
    limits = limits_of([*map(real, arrays), *ends])
    if turn:
        limits = (-turn / 2, turn / 2) if limits[0] < 0 else (0, turn)
    ramp = colormaps["hsv" if turn else "viridis"].with_extremes(bad=MISSING)
    return ScalarMappable(Normalize(*limits), ramp), is_complex


def _painted(values: Array, colours: ScalarMappable, turn: bool) -> Array:
    low, high = colours.get_clim()
    values = (real(values) - low) % (high - low) + low if turn else real(values).clip(low, high)
    return np.asarray(colours.to_rgba(values, bytes=True))


def _image(image: Image, title: str, colours: ScalarMappable) -> Figure:
    x, y, across, up, stretch = image.frame
    shape = np.clip(stretch * np.ptp(up) / np.ptp(across), 0.4, 1.3) if stretch else 0.7
    figure = Figure((_WIDTH, (_WIDTH - 0.9) * shape + 0.85), layout="constrained")
    axes, is_cyclic = figure.add_subplot(title=title, box_aspect=shape), colours.cmap.name == "hsv"
    if image.values is not None:
        pixels = _painted(image.values, colours, is_cyclic)
        pixels[~np.asarray(image.inside)] = 255
        options: dict[str, Any] = {"origin": "lower", "aspect": "auto", "interpolation": "nearest"}
        axes.imshow(pixels, extent=(*across, *up), **options)
    if image.outline:
        axes.plot(*image.outline, color=AFTER, linestyle="--", linewidth=1.2)
    if marks := image.marks:
        fill = None if marks.values is None else _painted(marks.values, colours, is_cyclic) / 255
        _mark(axes, marks, fill, (across[0] + across[1]) / 2)
    axes.set(xlim=across, ylim=up[::-1] if y.runs_down else up)
    _label(axes.xaxis, x, across)
    _label(axes.yaxis, y, up)
    return figure


def _mark(axes: Axes, marks: Marks, fill: Array | None, middle: float) -> None:
    size = float(np.clip(6000 / len(marks.x), 2, 70))
    faces, edge = "none" if fill is None else fill, 0.8 if size > 10 else 0.2 * (fill is None)
    axes.scatter(marks.x, marks.y, size, facecolors=faces, edgecolors="black", linewidths=edge)
    box = {"facecolor": "white", "alpha": 0.75, "linewidth": 0, "pad": 1}
    for x, y, name in zip(marks.x, marks.y, marks.names, strict=False):
        if name and np.isfinite(x + y):
            side, shift = ("left", 7) if x < middle else ("right", -7)
            options: dict[str, Any] = {"ha": side, "va": "center", "size": 8, "bbox": box}
            axes.annotate(
                _short(name, 20), (x, y), (shift, 0), textcoords="offset points", **options
            )


def _key(colours: ScalarMappable, label: str) -> Figure:
    figure = Figure((_WIDTH, 1.05))
    bar = figure.colorbar(colours, figure.add_axes((0.08, 0.56, 0.84, 0.16)), location="bottom")
    bar.set_label(_short(label, 56))
    bar.locator, bar.formatter = MaxNLocator(5), FuncFormatter(lambda x, _: f"{x:.6g}")
    patches = [Patch(facecolor=x, edgecolor="black", linewidth=0.6) for x in (MISSING, "white")]
    figure.legend(
        patches, ["missing", "no cell"], loc="upper center", ncols=2, frameon=False, borderaxespad=0
    )
    return figure


def _chart(chart: Chart, label: str) -> Figure:
    """The input is repeated faintly behind the output."""
    figure = Figure((_WIDTH, 3.7), layout="constrained")
    upper, lower = figure.subplots(2, sharex=True, sharey=True)
    _curve(lower, chart.before, "#c3d7ee")
    for axes, side, curve, colour in zip(
        (upper, lower), SIDES, chart[3:], (BEFORE, AFTER), strict=True
    ):
        _curve(axes, curve, colour)
        axes.set_title(_short(": ".join(filter(None, (side, chart.title)))))
        if curve.has_gaps.any():
            gaps = curve.x[curve.has_gaps]
            options: dict[str, Any] = {"transform": axes.get_xaxis_transform(), "zorder": 0}
            axes.vlines(gaps, 0, 1, MISSING, linewidth=1.5, label="missing", **options)
            axes.legend(loc="lower right", bbox_to_anchor=(1, 0.96), frameon=False, borderpad=0)
    low, high = limits_of([x for curve in (chart.before, chart.after) for x in curve[1:3]])
    lower.set(xlim=chart.span, ylim=(low - 0.06 * (high - low), high + 0.06 * (high - low)))
    lower.yaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:.6g}"))
    figure.supylabel(_short(label), size=10)
    _label(lower.xaxis, chart.scale, chart.span)
    return figure


def _curve(axes: Axes, curve: Envelope, colour: str) -> None:
    axes.fill_between(curve.x, curve.low, curve.high, color=colour, linewidth=0)
    is_there = np.pad(np.isfinite(curve.low), 1)
    is_marked = ~(is_there[:-2] | is_there[2:]) | (len(curve.x) <= _FEW_SAMPLES)
    for edge in (curve.low, curve.high):
        axes.plot(curve.x, edge, ".-", color=colour, linewidth=1, markevery=is_marked.tolist())


def _label(axis: Axis, scale: Scale, span: Span) -> None:
    axis.set_label_text(_short(scale.label))
    if scale.timeline and scale.timeline.calendar != "durations":
        ticks, texts = _dates(scale.timeline, span)
        axis.set_ticks(ticks, texts)
        return
    axis.set_major_locator(
        MaxNLocator(
            4 if max(map(abs, span)) > 1e5 else 5,
            steps=[1, 2, 3, 5, 6, 10] if scale.period else [1, 2, 5, 10],
        )
    )
    if scale.is_log:
        steps = (1, 2, 3, 5, 7) if np.ptp(span) < 1.2 else (1, 3) if np.ptp(span) < 3 else (1,)
        ticks = np.log10(LogLocator(subs=steps, numticks=6).tick_values(*np.power(10.0, span)))
        if len(ticks := ticks[(ticks >= span[0]) & (ticks <= span[1])]) > 1:
            axis.set_major_locator(FixedLocator(ticks.tolist()))
    text = scale.text if scale.is_log or scale.timeline else "{:.9g}".format
    axis.set_major_formatter(FuncFormatter(lambda x, _: text(x)))


def _dates(line: times.Timeline, span: Span) -> tuple[Array, list[str]]:
    """A few whole years, months, days or parts of a day, in any calendar."""
    places = np.interp([0.25, 0.6, 0.95], [0, 1], span)
    seconds = np.ptp(span) * float(line.tick) / 1e9
    kept = next((count for length, count in _CALENDAR_STEPS if seconds > 4 * length), 7)
    moments = cftime.num2date(
        (line.origin + places * float(line.tick)) // 1000, times.EPOCH, line.calendar
    )
    firsts = {"month": 1, "day": 1, "hour": 0, "minute": 0, "second": 0, "microsecond": 0}
    moments = [x.replace(**dict([*firsts.items()][kept - 1 :])) for x in moments]
    if kept == 1:
        years = MaxNLocator(4, steps=[1, 2, 5, 10], integer=True).tick_values(
            first := moments[0].year, last := moments[-1].year
        )
        moments = [moments[0].replace(year=int(x)) for x in years if x and first <= x <= last]
    ticks = (1000.0 * cftime.date2num(moments, times.EPOCH, line.calendar) - line.origin) / float(
        line.tick
    )
    form = ("%Y", "%Y-%m", "%Y-%m-%d", *["%Y-%m-%d\n%H:%M"] * 2, "%H:%M:%S", "%M:%S.%f")[kept - 1]
    return ticks, [x.strftime(form) for x in moments]
