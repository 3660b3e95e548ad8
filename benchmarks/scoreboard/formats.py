"""Files as people have them, as whole processes, against CDO and xarray."""

import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from gpubatch.timing.wording import duration

from .grid_inputs import repeating
from .processes import cdo, global_grid, job_process, last_member, process, race_processes
from .racing import same
from .settings import Settings
from .stores import kept, scratch
from .tables import Row, met_or_missed, ratio, verdict

_TITLE = "Files as they come: whole processes"
_PACKING = {"dtype": "i2", "scale_factor": 0.002, "add_offset": 280.0, "_FillValue": -32768}
_STATIONS = 300


def globe(count: int, step: float) -> xr.Dataset:
    """Laid out as ERA5 is."""
    lat, lon = np.linspace(90, -90, round(180 / step) + 1), np.arange(0, 360, step)
    smooth = 280 + 20 * np.cos(np.radians(lat))[:, None] * np.sin(np.radians(3 * lon))
    coordinates = {
        "time": ("time", np.arange(float(count)), {"units": "hours since 2000-01-01"}),
        "lat": ("lat", lat, {"units": "degrees_north"}),
        "lon": ("lon", lon, {"units": "degrees_east"}),
    }
    return xr.Dataset({"values": (tuple(coordinates), repeating(count, smooth))}, coordinates)


def deflated(data: xr.Dataset, path: Path, **packing: Any) -> None:
    stored = {"zlib": True, "complevel": 1, "chunksizes": (1, *data["values"].shape[1:])}
    data.to_netcdf(path, encoding={"values": stored | packing}, unlimited_dims=["time"])


def _packed(data: xr.Dataset, path: Path) -> None:
    deflated(data, path, **_PACKING)


def _default_zarr(data: xr.Dataset, path: Path) -> None:
    with warnings.catch_warnings(action="ignore"):  # of its own consolidated metadata
        data.chunk(time=8).to_zarr(path)


def _files(data: xr.Dataset, path: Path) -> None:
    path.mkdir()
    data = data.load()
    for k in range(data.sizes["time"]):
        deflated(data.isel(time=[k]), path / f"{k:05}.nc")


class _Race(NamedTuple):
    write: Callable[[xr.Dataset, Path], None]
    fields: int
    step: float  # of the input, in degrees
    to: float | None  # the output's, or None for stations
    peers: tuple[str, ...]
    wanted: float  # times the speed of the fastest
    output: str = "out.zarr"


# A field of a quarter degree is 4.15 MB as float32.
_RACES = {
    "4 GB of deflated NetCDF": _Race(deflated, 960, 0.25, 1, ("CDO", "xarray"), 3),
    "4 GB of packed NetCDF": _Race(_packed, 960, 0.25, 1, ("CDO", "xarray"), 3),
    "NetCDF to deflated NetCDF": _Race(deflated, 960, 0.25, 0.5, ("CDO",), 2, "out.nc"),
    "6 GB of xarray's Zarr": _Race(_default_zarr, 1440, 0.25, 1, ("xarray",), 2.5),
    "300 stations from 6 GB": _Race(_default_zarr, 1440, 0.25, None, ("xarray",), 2.5),
    "2,000 small files": _Race(_files, 2000, 1, 2, ("xarray",), 3),
}


def rows(settings: Settings) -> Iterator[Row]:
    for name, race in _RACES.items():
        if settings.wants(name):
            tiny = race._replace(fields=4, step=5, to=race.to and 10)
            with scratch(settings.folder) as folder:
                yield _row(name, tiny if settings.tiny else race, settings, folder)


def _source(race: _Race, settings: Settings) -> Path:
    suffix = {_default_zarr: ".zarr", _files: ""}.get(race.write, ".nc")
    path = settings.folder / f"globe-{race.write.__name__}-{race.fields}-{race.step}{suffix}"
    kept(path, partial(race.write, globe(race.fields, race.step)))
    return path if suffix else path / "*.nc"


def _stations(folder: Path) -> Path:
    """Short of the seam, which xarray does not cross."""
    places = np.random.default_rng(0).uniform((-80, 0), (80, 350), (_STATIONS, 2))
    np.savetxt(path := folder / "stations.csv", places, "%.3f", ",", header="lat,lon", comments="")
    return path


def _row(name: str, race: _Race, settings: Settings, folder: Path) -> Row:
    source, to = _source(race, settings), race.to or _stations(folder)
    target = {"resolution": to} if race.to else {"points": str(to)}
    outputs = {"ours": race.output, "CDO": "out-cdo.nc", "xarray": "out-xarray.zarr"}
    paths = {side: folder / x for side, x in outputs.items()}
    sides = {"ours": job_process(source, paths["ours"], grid={"to": target})}
    if race.to and "CDO" in race.peers:
        deflate = ["-z", "zip_1", "--shuffle"] * (paths["ours"].suffix == ".nc")
        remap = f"remapbil,{global_grid(race.to, folder)}"
        sides["CDO"] = cdo("-f", "nc4", "-b", "F32", *deflate, remap, source, paths["CDO"])
    if "xarray" in race.peers:
        module = f"{__package__}.xarray_interp"
        sides["xarray"] = process(sys.executable, "-m", module, source, paths["xarray"], to)

    for side in sides.values():  # untimed: it compiles, and fills the page cache
        side()
    ours = last_member(paths["ours"])
    differing = [x for x in race.peers if not same(ours, last_member(paths[x]))]
    best = race_processes(sides, settings, folder)
    ours_time, fastest = best.pop("ours"), min(best.values())
    cells = {"Job": name, "gpubatch": duration(ours_time)}
    cells |= {x: duration(best[x]) if x in best else "" for x in ("CDO", "xarray")}
    cells["Speed over the faster"] = ratio(fastest, ours_time)
    cells["Target"] = f"{race.wanted:g}x, {met_or_missed(fastest >= race.wanted * ours_time)}"
    return Row(_TITLE, cells | {"Results": verdict(differing)}, not differing)
