"""Inputs for the races between grids. Each is written as NetCDF or Zarr, a field at a time."""

import math
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from gpubatch.arrays import Array
from gpubatch.grids.geometry.vectors import normalised, to_degrees, to_vectors

from .stores import NOISE, codec

UTM, PIXEL, CORNER = "EPSG:32633", 30.0, (440_000.0, 5_260_000.0)
_DISTINCT = 8  # fields, which then repeat


def write(data: xr.Dataset, path: Path) -> None:
    """Uncompressed NetCDF-4, which CDO reads fastest, or Zarr as gpubatch writes it."""
    fields = [name for name, x in data.items() if x.chunks]
    if path.suffix == ".nc":
        sizes = {name: {"chunksizes": data[name].data.chunksize} for name in fields}
        data.to_netcdf(
            path, encoding={x: {"_FillValue": None, **sizes.get(x, {})} for x in data.variables}
        )
    else:
        encoding = {
            name: {"compressors": codec(x.dtype)} for name, x in data.variables.items() if x.ndim
        }
        data.to_zarr(path, encoding=encoding, consolidated=False)


def repeating(count: int, smooth: Array) -> Any:
    rng = np.random.default_rng(0)
    few = [
        (smooth + k + NOISE * rng.standard_normal(smooth.shape)).astype("f4")
        for k in range(_DISTINCT)
    ]
    return da.stack(
        [da.from_array(few[k % _DISTINCT], -1, name=f"field-{k % _DISTINCT}") for k in range(count)]
    )


def _on_cells(dims: tuple[str, ...], centres: Array, corners: Array, count: int) -> xr.Dataset:
    (lon, lat), around = to_degrees(centres), to_degrees(corners)
    smooth = 280 + 20 * centres[..., 0] * centres[..., 2] + 10 * centres[..., 1] ** 2
    time = ("time", np.arange(float(count)), {"units": "days since 2000-01-01"})
    data = xr.Dataset({"values": (("time", *dims), repeating(count, smooth))}, {"time": time})
    for name, units, x, bounds in (
        ("lon", "east", lon, around[0]),
        ("lat", "north", lat, around[1]),
    ):
        data.coords[name] = (dims, x, {"units": f"degrees_{units}", "bounds": f"{name}_bnds"})
        data[f"{name}_bnds"] = ((*dims, "nv"), bounds)
        data[f"{name}_bnds"].encoding["coordinates"] = None
    return data


def ocean(count: int, rows: int) -> xr.Dataset:
    """A curvilinear grid whose north pole is moved into Greenland."""
    columns, tilt = 3 * rows // 2, math.radians(15)

    def place(j: Array, i: Array) -> Array:
        x, y, z = np.moveaxis(to_vectors(360 * i / columns, -78 + 167.5 * j / rows), -1, 0)
        turn = tilt * ((z + 1) / 2) ** 2
        return np.stack(
            [x * np.cos(turn) + z * np.sin(turn), y, z * np.cos(turn) - x * np.sin(turn)], -1
        )

    j, i = np.indices((rows, columns))[..., None]
    corners = place(j + np.array([0, 0, 1, 1]), i + np.array([0, 1, 1, 0]))
    return _on_cells(("y", "x"), place(j + 0.5, i + 0.5)[:, :, 0], corners, count)


def triangles(count: int, halvings: int) -> xr.Dataset:
    """Each face of a polyhedron of 16 is quartered again and again, as ICON's 20 are."""
    ring = to_vectors(np.arange(9) * 45.0, np.zeros(9))
    faces = [[ring[k], ring[k + 1], [0, 0, 1]] for k in range(8)]
    corners = np.array(faces + [[b, a, [0, 0, -1]] for a, b, _ in faces])
    corners = corners @ np.linalg.qr(np.arange(9.0).reshape(3, 3) ** 2)[0]
    for _ in range(halvings):
        a, b, c = np.moveaxis(corners, 1, 0)
        ab, bc, ca = (normalised(x + y) for x, y in ((a, b), (b, c), (c, a)))
        quarters = [(a, ab, ca), (ab, b, bc), (ca, bc, c), (ab, bc, ca)]
        corners = np.transpose(quarters, (2, 0, 1, 3)).reshape(-1, 3, 3)
    return _on_cells(("cell",), normalised(corners.sum(axis=1)), corners, count)


def scenes(count: int, side: int) -> xr.Dataset:
    from pyproj import CRS

    steps = np.arange(side) + 0.5
    smooth = 280 + 20 * np.sin(steps[:, None] / 90) * np.cos(steps / 130)
    return xr.Dataset(
        {
            "values": (("time", "y", "x"), repeating(count, smooth), {"grid_mapping": "crs"}),
            "crs": ((), 0, CRS(UTM).to_cf()),
        },
        {"y": CORNER[1] - PIXEL * steps, "x": CORNER[0] + PIXEL * steps},
    )


def model_levels(count: int, rows: int, levels: int = 32) -> xr.Dataset:
    data = ocean(count * levels, rows).drop_vars("time")
    values = data["values"].data.reshape(count, levels, rows, -1).rechunk({0: 1, 1: -1})
    terms = {
        "standard_name": "atmosphere_sigma_coordinate",
        "formula_terms": "sigma: lev ps: ps ptop: top",
    }
    return (
        data.drop_vars("values")
        .assign(
            values=(("time", "lev", "y", "x"), values),
            ps=(("time", "y", "x"), 350 * values[:, 0], {"units": "Pa"}),
            top=((), 0.0, {"units": "Pa"}),
        )
        .assign_coords(lev=("lev", np.linspace(0.02, 1, levels), terms))
    )
