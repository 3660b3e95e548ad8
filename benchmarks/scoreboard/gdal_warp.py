"""GDAL's warp under Dask's threads, as a process: `python -m ... INPUT OUTPUT GRID`."""

import sys
from pathlib import Path

import dask.array as da
import numpy as np
import zarr
from rasterio.transform import Affine
from rasterio.warp import Resampling, reproject

from .stores import create


def main(source: str, target: str, grid: str) -> None:
    """`grid` is the target's west, north, step, height and width, between commas."""
    west, north, step, *shape = map(float, grid.split(","))
    group, shape = zarr.open_group(source, mode="r"), tuple(map(int, shape))
    (y0, y1), (x0, x1) = group["y"][:2], group["x"][:2]
    placing = {
        "src_transform": Affine(x1 - x0, 0, x0 - (x1 - x0) / 2, 0, y1 - y0, y0 - (y1 - y0) / 2),
        "src_crs": group["crs"].attrs["crs_wkt"],
        "dst_transform": Affine(step, 0, west, 0, -step, north),
        "dst_crs": "EPSG:4326",
    }

    def warp(scene: np.ndarray) -> np.ndarray:
        out = np.empty((1, *shape), "f4")
        # With no scales GDAL would widen its kernel, and so leave its fast path.
        options = {"XSCALE": 1, "YSCALE": 1, "warp_mem_limit": 512, "dst_nodata": np.nan}
        reproject(scene, out, resampling=Resampling.bilinear, **placing, **options)
        return out[:, ::-1]

    scenes = da.from_zarr(group["values"])
    warped = scenes.map_blocks(warp, chunks=(1, *shape), meta=np.empty((0, 0, 0), "f4"))
    da.store(warped, create(Path(target) / "values", warped.shape, warped.chunksize), lock=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
