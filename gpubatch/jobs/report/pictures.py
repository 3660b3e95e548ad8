"""Draws one slice of a variable before and after, on one scale."""

import base64
import io
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from PIL import Image

from gpubatch.arrays import Array
from gpubatch.arrays.views import Selected
from gpubatch.cf.variable import Dataset, Variable

_MOST_PIXELS, _FEWEST_PIXELS = 800, 100  # along a side
_LINE_BOX = (600, 300)
# Dark to light, so that it reads in grey and without full colour vision.
_RAMP = np.array([(30, 20, 80), (40, 100, 160), (50, 170, 150), (190, 215, 90), (255, 245, 170)])


class Picture(NamedTuple):
    caption: str
    image: str = ""  # a PNG in base64
    line: str = ""  # an SVG path


class Comparison(NamedTuple):
    name: str
    at: str
    before: Picture
    after: Picture
    scale: str


class _Slice(NamedTuple):
    values: Array
    labels: Array | None  # along the first dimension shown
    caption: str


def compare(name: str, batch: list[str], source: Dataset, result: Dataset) -> Comparison:
    """Draw a variable before and after, at the first index of each batch dimension."""
    slices = [_first_slice(x.variables[name], batch, x) for x in (source, result)]
    finite = np.concatenate([x.values[np.isfinite(x.values)] for x in slices])
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    before, after = (
        (_image if x.values.ndim == 2 else _line)(x, (x.values - low) / (high - low or 1))
        for x in slices
    )
    variable = source.variables[name]
    what = "magnitude from" if variable.data.dtype.kind == "c" else "from"
    units = variable.attrs.get("units", "")
    scale = f"One scale, {what} {low:.6g} to {high:.6g} {units}".rstrip()
    at = ", ".join(f"{dim}[0]" for dim in batch)
    return Comparison(name, at, before, after, f"{scale}. Missing values are blank.")


def _first_slice(variable: Variable, batch: list[str], dataset: Dataset) -> _Slice:
    sizes = {dim: size for dim, size in variable.sizes.items() if dim not in batch}
    shown = ([dim for dim, size in sizes.items() if size > 1] or list(sizes))[-2:]
    # One step keeps the shape true, unless that would leave too little of a short side.
    step = max((-(-sizes[dim] // _MOST_PIXELS) for dim in shown), default=1)
    picks = {x: np.arange(0, sizes[x], min(step, sizes[x] // _FEWEST_PIXELS or 1)) for x in shown}
    choices = [picks.get(dim, 0) for dim in variable.dims]
    sample = replace(variable, dims=tuple(shown), data=Selected(variable.data, choices))
    values = np.atleast_1d(sample.read())
    values = (np.abs(values) if values.dtype.kind == "c" else values).astype(np.float64)
    coordinate = dataset.coordinate(shown[0]) if shown else None
    has_labels = coordinate is not None and coordinate.data.dtype.kind in "iuf"
    labels = None
    if coordinate and has_labels:
        picked = replace(coordinate, data=Selected(coordinate.data, [picks[shown[0]]]))
        labels = picked.read().astype(float)
    caption = " by ".join(f"{sizes[dim]} {dim}" for dim in shown) or "one value"
    return _Slice(values, labels, caption)


def _image(piece: _Slice, level: Array) -> Picture:
    if piece.labels is not None and piece.labels[-1] > piece.labels[0]:
        level = level[::-1]  # coordinates rise up the page
    stops = np.linspace(0, 1, len(_RAMP))
    colours = [np.interp(np.nan_to_num(level), stops, channel) for channel in _RAMP.T]
    pixels = np.stack([*colours, 255 * np.isfinite(level)], axis=-1).astype(np.uint8)
    png = io.BytesIO()
    Image.fromarray(pixels).save(png, "PNG")
    return Picture(piece.caption, image=base64.b64encode(png.getvalue()).decode())


def _line(piece: _Slice, level: Array) -> Picture:
    usable = piece.labels is not None and np.isfinite(piece.labels).all()
    x = piece.labels if piece.labels is not None and usable else np.arange(len(level))
    across = _LINE_BOX[0] * (x - x.min()) / (np.ptp(x) or 1)
    path, pen = [], "M"
    for point in np.argsort(x):
        drawn = np.isfinite(level[point])
        if drawn:  # the h0 makes a lone point show
            path.append(f"{pen}{across[point]:.1f} {_LINE_BOX[1] * (1 - level[point]):.1f}h0")
        pen = "L" if drawn else "M"
    return Picture(f"{piece.caption}, from {x.min():g} to {x.max():g}", line="".join(path))
