"""The whole jobs as others would write them, all on Dask's threaded scheduler.

Each function gives a lazy result, which `store` writes in the same way for all.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import scipy.ndimage
import xarray as xr
import zarr

from gpubatch.arrays import Array
from gpubatch.bench.peers import column_gufunc

from .stores import create
from .workloads import Workload

Pipeline = Callable[[Workload, Path], da.Array]


def store(pipeline: Pipeline, work: Workload, source: Path, target: Path) -> None:
    result = pipeline(work, source)
    array = create(target / "values", result.shape, work.out_chunk)
    da.store(result, array, lock=False, scheduler="threads")


def usual(work: Workload, source: Path) -> da.Array:
    if work.name == "signals":
        return _over_chunks(work, source, _interp_rows)
    if work.name not in ("regrid", "levels"):
        return _over_images(work, source, partial(_map_coordinates, np, scipy.ndimage))
    data = xr.open_zarr(source, consolidated=False)
    if work.name == "regrid":
        return data["values"].interp(_grid(work)).data
    import xgcm

    data = data.assign_coords(z=np.arange(data.sizes["z"]))
    grid = xgcm.Grid(data, {"Z": {"center": "z"}}, autoparse_metadata=False)
    result = grid.transform(data["values"], "Z", _levels(work), target_data=data.pressure)
    return result.transpose("t", "pressure", "y", "x").data


def expert(work: Workload, source: Path) -> da.Array:
    if work.name == "levels":
        return _over_chunks(work, source, partial(_gufunc_levels, _levels(work)))
    import cv2

    cv2.setNumThreads(1)  # Dask's threads have the cores

    def remap(images: Array, y: Array, x: Array) -> Array:
        out = np.empty((len(images), *y.shape[1:]), images.dtype)
        for k, image in enumerate(images):
            cv2.remap(image, x[k % len(x)], y[k % len(y)], cv2.INTER_LINEAR, dst=out[k])
        return out

    return _over_images(work, source, remap)


def with_cupyx(work: Workload, source: Path) -> da.Array:
    import cupy
    import cupyx.scipy.ndimage

    def on_gpu(kernel: Callable[..., Any], *arrays: Any) -> Array:
        # A stream for each thread lets copies overlap kernels.
        with cupy.cuda.Stream.ptds:
            return cupy.asnumpy(kernel(*map(cupy.asarray, arrays)))

    if work.name == "levels":
        levels = partial(_array_levels, cupy, _levels(work))
        return _over_chunks(work, source, partial(on_gpu, levels))
    warp = partial(_map_coordinates, cupy, cupyx.scipy.ndimage)
    return _over_images(work, source, partial(on_gpu, warp), cupy.asarray)


def _over_chunks(work: Workload, source: Path, kernel: Callable[..., Array]) -> da.Array:
    arrays = [da.from_zarr(str(source / name)) for name in work.batched]
    meta = np.empty((0,) * len(work.chunk), np.float32)
    # With no name, Dask would hash the kernel and the shared positions that it holds.
    return da.map_blocks(kernel, *arrays, chunks=work.out_chunk, meta=meta, name="interpolate")


def _over_images(
    work: Workload,
    source: Path,
    warp: Callable[[Any, Any, Any], Array],
    place: Callable[[Array], Any] = np.asarray,
) -> da.Array:
    """`warp` takes images, and y and x for each or for all. `place` puts shared ones in reach."""
    if work.name == "own warp":
        return _over_chunks(work, source, warp)
    if work.name == "signals":
        # Fastest as the rows of one image.
        rows = place(np.indices(work.out_chunk, np.float32)[:1])
        return _over_chunks(work, source, lambda v, x: warp(v[None], rows, x[None])[0])
    if work.name == "regrid":
        maps = np.meshgrid(*_grid(work).values(), indexing="ij")
    else:
        maps = [zarr.open_array(source / axis["to"], mode="r")[:] for axis in work.axes.values()]
    y, x = (place(np.ascontiguousarray(to[None], np.float32)) for to in maps)
    return _over_chunks(work, source, lambda images: warp(images, y, x))


def _grid(work: Workload) -> dict[str, Array]:
    return {dim: np.linspace(**axis["to"], dtype=np.float32) for dim, axis in work.axes.items()}


def _levels(work: Workload) -> Array:
    return np.array(work.axes["z"]["to"], np.float32)


def _map_coordinates(library: Any, ndimage: Any, images: Any, y: Any, x: Any) -> Any:
    maps = library.stack([y, x], 1)
    out = library.empty((len(images), *y.shape[1:]), images.dtype)
    for k in range(len(images)):
        ndimage.map_coordinates(images[k], maps[k % len(maps)], out[k], 1, "nearest")
    return out


def _interp_rows(signals: Array, positions: Array) -> Array:
    out, nodes = np.empty_like(positions), np.arange(signals.shape[1], dtype=np.float64)
    for k, signal in enumerate(signals):
        out[k] = np.interp(positions[k], nodes, signal)
    return out


def _gufunc_levels(targets: Array, values: Array, pressure: Array) -> Array:
    out = np.empty((len(values), len(targets), *values.shape[2:]), values.dtype)
    gufunc = column_gufunc("linear", "float32", "float32")
    return gufunc(values, pressure, targets, out, axes=[1, 1, 0, 1])


def _array_levels(library: Any, targets: Array, values: Any, pressure: Any) -> Any:
    """cupyx has nothing for per-column nodes, so this is plain array code."""
    counts = library.stack([(pressure <= float(target)).sum(1) for target in targets], 1)
    upper = counts.clip(1, values.shape[1] - 1)
    v0, v1, p0, p1 = (
        library.take_along_axis(array, node, 1)
        for array in (values, pressure)
        for node in (upper - 1, upper)
    )
    return v0 + (library.asarray(targets)[:, None, None] - p0) / (p1 - p0) * (v1 - v0)
