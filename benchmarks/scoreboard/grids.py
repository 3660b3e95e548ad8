"""Regridding as whole processes, weights included, against CDO, xESMF and GDAL."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from gpubatch.arrays import Array

from . import grid_inputs
from .processes import cdo, global_grid, job_process, last_member, process, race_processes, row_of
from .settings import Settings
from .stores import kept, scratch
from .tables import Row

_TITLE = "Between grids: whole processes"
_PRESSURES = [100.0 * x for x in (925, 850, 700, 600, 500, 400, 300, 250, 200, 150, 100, 70, 50)]
_SCENE_STEP = 0.0003  # degrees, which gives about as many pixels
_NEAR = 0.05  # half the noise; GDAL's positions are only within an eighth of a pixel


def rows(settings: Settings) -> Iterator[Row]:
    fields, tiny = 4 if settings.tiny else 480, settings.tiny
    ocean = partial(grid_inputs.ocean, fields, 60 if tiny else 1000)
    mesh = partial(grid_inputs.triangles, fields, 3 if tiny else 8)
    races: dict[str, Callable[..., Row]] = {
        "curvilinear, linear": partial(_with_cdo, ocean, 0.25, "linear", 2),
        "curvilinear, conservative": partial(_with_cdo, ocean, 0.25, "conservative", 3),
        "triangles, conservative": partial(_with_cdo, mesh, 0.5, "conservative", 2),
        "UTM scenes, linear": partial(
            _with_gdal, partial(grid_inputs.scenes, *((2, 200) if tiny else (48, 4000)))
        ),
        "levels and a grid": partial(
            _with_two_jobs, partial(grid_inputs.model_levels, *((2, 40) if tiny else (60, 500)))
        ),
    }
    # A quarter of the cells, so that xESMF's weights fit in memory.
    coarser = partial(grid_inputs.ocean, fields, 60 if tiny else 500)
    for method in ("linear", "conservative") if settings.xesmf else ():
        races[f"curvilinear, {method}, beside xESMF"] = partial(_with_xesmf, coarser, 0.5, method)
    for name, run in races.items():
        if settings.wants(name):
            with scratch(settings.folder) as folder:
                yield run(name, settings, folder)


def _stored(build: Any, suffix: str, settings: Settings) -> Path:
    path = settings.folder / "-".join(map(str, (build.func.__name__, *build.args)))
    return kept(path.with_suffix(suffix), lambda x: grid_inputs.write(build(), x))


def _row(
    name: str, peer: str, times: tuple[float, float], wanted: float, ours: Array, theirs: Array
) -> Row:
    # remapbil also fills the land that the source has no cells for.
    is_close, counts = abs(ours - theirs) < _NEAR, [np.isfinite(x).sum() for x in (ours, theirs)]
    agrees = bool(is_close.sum() > max(0.98 * counts[0], 0.85 * counts[1]))
    return row_of(_TITLE, name, peer, times, wanted, agrees)


def _with_cdo(
    build: Any, step: float, method: str, wanted: float, name: str, settings: Settings, folder: Path
) -> Row:
    """Both read the same NetCDF file."""
    source, step = _stored(build, ".nc", settings), 5 if settings.tiny else step
    ours = job_process(
        source, folder / "out.zarr", grid={"to": {"resolution": step}}, method=method
    )
    operator = "remapbil" if method == "linear" else "remapcon"
    theirs = cdo(f"{operator},{global_grid(step, folder)}", source, folder / "out.nc")
    ours()  # untimed: it compiles
    result = last_member(folder / "out.zarr")
    best = race_processes({"ours": ours, "theirs": theirs}, settings, folder)
    return _row(
        name,
        f"CDO {operator}",
        (best["ours"], best["theirs"]),
        wanted,
        result,
        last_member(folder / "out.nc"),
    )


def _with_xesmf(
    build: Any, step: float, method: str, name: str, settings: Settings, folder: Path
) -> Row:
    source, step = _stored(build, ".nc", settings), 5 if settings.tiny else step
    target, other, grid = folder / "out.zarr", folder / "out2.zarr", {"to": {"resolution": step}}
    (ours := job_process(source, target, grid=grid, method=method))()
    result, script = last_member(target), Path(__file__).with_name("xesmf_regrid.py")
    theirs = process(settings.xesmf, "-P", script, source, other, step, method)
    best = race_processes({"ours": ours, "theirs": theirs}, settings, folder)
    return _row(name, "xESMF", (best["ours"], best["theirs"]), 2, result, last_member(other))


def _with_gdal(build: Any, name: str, settings: Settings, folder: Path) -> Row:
    source = _stored(build, ".zarr", settings)
    (ours := job_process(source, folder / "out.zarr", grid={"to": {"resolution": _SCENE_STEP}}))()
    result, group = last_member(folder / "out.zarr"), zarr.open_group(folder / "out.zarr", mode="r")
    grid = ",".join(
        map(str, (group["lon_bnds"][0, 0], group["lat_bnds"][-1, 1], _SCENE_STEP, *result.shape))
    )
    theirs = process(
        sys.executable, "-m", f"{__package__}.gdal_warp", source, folder / "out2.zarr", grid
    )
    best = race_processes({"ours": ours, "theirs": theirs}, settings, folder)
    return _row(
        name,
        "GDAL under Dask",
        (best["ours"], best["theirs"]),
        2,
        result,
        last_member(folder / "out2.zarr"),
    )


def _with_two_jobs(build: Any, name: str, settings: Settings, folder: Path) -> Row:
    source, between = _stored(build, ".zarr", settings), folder / "out1.zarr"
    axes, grid = (
        {"lev": {"from": "lev", "to": _PRESSURES}},
        {"to": {"resolution": 5 if settings.tiny else 0.5}},
    )
    (ours := job_process(source, folder / "out.zarr", axes=axes, grid=grid))()
    result = last_member(folder / "out.zarr")
    first, second = (
        job_process(source, between, axes=axes),
        job_process(between, folder / "out2.zarr", grid=grid),
    )
    best = race_processes({"ours": ours, "theirs": lambda: (first(), second())}, settings, folder)
    return _row(
        name,
        "two jobs",
        (best["ours"], best["theirs"]),
        1 / 0.7,
        result,
        last_member(folder / "out2.zarr"),
    )
