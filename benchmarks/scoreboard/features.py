"""Grids, transforms and formats, each with about as many values as a plain regrid."""

import importlib
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from . import grid_inputs
from .formats import deflated, globe
from .stores import smooth
from .turning import turn_of


class Size(NamedTuple):
    fields: int
    rows: int  # of a field, which is twice as wide

    @property
    def cells(self) -> int:
        return 2 * self.rows**2


class Feature(NamedTuple):
    data: Callable[[Size], xr.Dataset]
    keys: Callable[[Size], dict[str, Any]]  # of a job, and of `interp`
    input: str = ".zarr"
    output: str = ".zarr"
    stored: dict[str, Any] | None = None  # the job's other keys of `output`

    @property
    def needs_store(self) -> bool:
        return (self.input, self.output, self.stored) != (".zarr", ".zarr", None)


def _graticule(size: Size) -> xr.Dataset:
    return globe(size.fields, 180 / size.rows)


def _ocean(size: Size) -> xr.Dataset:
    return grid_inputs.ocean(size.fields, round(math.sqrt(size.cells / 1.5)))


def _with_land(size: Size) -> xr.Dataset:
    data = _ocean(size)
    return data.assign(values=data["values"].where(np.sin(data.lon / 20) < 0.5))


def _currents(size: Size) -> xr.Dataset:
    data = _ocean(size._replace(fields=max(1, size.fields // 2)))
    return data.assign(v=data["values"] / 2)


def _levels(size: Size) -> xr.Dataset:
    rows = round(math.sqrt(size.cells / 1.5))
    return grid_inputs.model_levels(max(1, size.fields // 8), rows, 8)


def _mesh(size: Size) -> xr.Dataset:
    return grid_inputs.triangles(size.fields, round(math.log(size.cells / 16, 4)))


def _healpix(size: Size) -> xr.Dataset:
    level = _level(size.cells)
    mapping = {"grid_mapping_name": "healpix", "refinement_level": level}
    values = grid_inputs.repeating(size.fields, smooth((12, 4**level)).ravel())
    return xr.Dataset(
        {
            "values": (("time", "cell"), values, {"grid_mapping": "crs"}),
            "crs": ((), 0, mapping | {"indexing_scheme": "nested"}),
        }
    )


def _level(cells: float) -> int:
    return round(math.log(cells / 12, 4))


def _scenes(size: Size) -> xr.Dataset:
    return grid_inputs.scenes(size.fields, math.isqrt(size.cells))


def _stack(size: Size, dtype: str = "f4") -> xr.Dataset:
    values = smooth((size.fields, size.rows, 2 * size.rows)).astype(dtype)
    return xr.Dataset({"values": (tuple("zyx"), values)}).chunk(z=1)


def _drifting(size: Size) -> xr.Dataset:
    shifts = np.random.default_rng(0).uniform(-2, 2, (size.fields, 2, 1))
    matrices = np.concatenate([np.broadcast_to(np.eye(2), (size.fields, 2, 2)), shifts], 2)
    return _stack(size).assign(drift=(("z", "row", "column"), matrices))


def _displaced(size: Size) -> xr.Dataset:
    moves = np.random.default_rng(0).uniform(-2, 2, (6, 9, 2))
    return _stack(size).assign(moves=(("j", "i", "component"), moves))


def _onto(to: Callable[[Size], Any], method: str = "linear", **more: Any) -> Any:
    """Every target has about half as many cells as its source."""
    return lambda size: {"grid": {"to": to(size), **more}, "method": method}


def _degrees(size: Size) -> dict[str, float]:
    return {"resolution": 180 / round(size.rows / math.sqrt(2))}


def _mollweide(size: Size) -> dict[str, Any]:
    return {"crs": "ESRI:54009", "resolution": 2.5e7 / size.rows}


def _turned(axes: str, method: str = "linear", **keys: Any) -> Any:
    def turned(size: Size) -> dict[str, Any]:
        matrix = turn_of((size.fields, size.rows, 2 * size.rows)[-len(axes) :]).tolist()
        return {"transform": {"axes": [*axes], "matrix": matrix}, "method": method, **keys}

    return turned


def _given(method: str = "linear", **keys: Any) -> Any:
    return lambda _: {"method": method, **keys}


def _with(keys: Any, **more: Any) -> Any:
    return lambda size: keys(size) | more


_TO_DEGREES = partial(_onto, _degrees)
_SHRUNK = {x: {"to": {"factor": 0.4}} for x in "yx"}
_SHEAR = {"axes": [*"zyx"], "matrix": [[1, 0, 0], [0, 1, 0], [-1.5, 0, 1]], "shape": "fit"}
_MOVED = {"axes": [*"yx"], "matrix": [[1, 0], [0, 1]], "displacement": "moves"}
_GRID_METHODS = ("linear", "nearest", "conservative")

PLAIN = "plain"
FEATURES = {
    PLAIN: Feature(_graticule, _TO_DEGREES()),
    "graticule, conservative": Feature(_graticule, _TO_DEGREES("conservative")),
    **{
        f"{name}, {method}": Feature(data, _TO_DEGREES(method))
        for name, data in {"curvilinear": _ocean, "mesh": _mesh, "HEALPix": _healpix}.items()
        for method in _GRID_METHODS
    },
    "curvilinear, cubic": Feature(_ocean, _TO_DEGREES("cubic")),
    "curvilinear, land skipped": Feature(
        _with_land, _with(_TO_DEGREES("conservative"), missing="skip")
    ),
    "curvilinear, vectors": Feature(_currents, _TO_DEGREES(vectors=[["values", "v"]])),
    "levels and a grid": Feature(
        _levels, _with(_TO_DEGREES(), axes={"lev": {"from": "lev", "to": [85e3, 7e4, 5e4, 2e4]}})
    ),
    **{
        f"{name}, {method}": Feature(data, _onto(to, method))
        for name, (data, to) in {
            "UTM": (_scenes, lambda _: {"resolution": 0.0005}),
            "onto HEALPix": (_graticule, lambda x: {"healpix": _level(x.cells / 2)}),
            "onto Mollweide": (_graticule, _mollweide),
        }.items()
        for method in ("linear", "conservative")
    },
    **{
        f"turned {name}, {method}": Feature(_stack, _turned(axes, method))
        for name, axes in {"images": "yx", "volume": "zyx"}.items()
        for method in ("linear", "nearest", "spline")
    },
    "turned images, lanczos": Feature(_stack, _turned("yx", "lanczos")),
    "turned images, clamped": Feature(_stack, _turned("yx", off_grid="clamp")),
    "deskewed": Feature(partial(_stack, dtype="u2"), _given(transform=_SHEAR, off_grid=0)),
    "drift": Feature(_drifting, _given(transform={"axes": [*"yx"], "matrix": "drift"})),
    "displaced": Feature(_displaced, _given(transform=_MOVED)),
    "shrunk, lanczos": Feature(_stack, _given("lanczos", axes=_SHRUNK)),
    "from deflated NetCDF": Feature(_graticule, _TO_DEGREES(), ".nc"),
    "from GRIB": Feature(_graticule, _TO_DEGREES(), ".grib"),
    "from TIFF": Feature(_stack, _turned("yx"), ".tif"),
    "to NetCDF": Feature(_graticule, _TO_DEGREES(), output=".nc"),
    "OME-Zarr, three levels": Feature(_stack, _turned("yx"), ".ome.zarr", stored={"levels": 3}),
}


def _write_grib(data: xr.Dataset, path: Path) -> None:
    codes, step = importlib.import_module("eccodes"), float(data.lon[1])
    handle = codes.codes_grib_new_from_samples("regular_ll_sfc_grib2")
    keys = {"Ni": data.lon.size, "Nj": data.lat.size, "bitsPerValue": 16}
    keys |= {f"{x}DirectionIncrementInDegrees": step for x in "ij"}
    for end, at in (("First", 0), ("Last", -1)):
        keys[f"latitudeOf{end}GridPointInDegrees"] = float(data.lat[at])
        keys[f"longitudeOf{end}GridPointInDegrees"] = float(data.lon[at])
    with path.open("wb") as file:
        for hour, field in enumerate(data["values"].values):
            for key, value in (keys | {"step": hour}).items():
                codes.codes_set(handle, key, value)
            codes.codes_set_values(handle, field.ravel())
            codes.codes_write(handle, file)
    codes.codes_release(handle)


def _write_tiff(data: xr.Dataset, path: Path) -> None:
    options = {"compression": "zlib", "tile": (256, 256), "photometric": "minisblack"}
    importlib.import_module("tifffile").imwrite(path, data["values"].values, **options)


def _write_ome(data: xr.Dataset, path: Path) -> None:
    ngff = importlib.import_module("ngff_zarr")
    image = ngff.to_ngff_image(data["values"].data, dims=data["values"].dims)
    ngff.to_ngff_zarr(path, ngff.to_multiscales(image, scale_factors=[]), version="0.5")


WRITERS = {
    ".zarr": grid_inputs.write,
    ".nc": deflated,
    ".grib": _write_grib,
    ".tif": _write_tiff,
    ".ome.zarr": _write_ome,
}
