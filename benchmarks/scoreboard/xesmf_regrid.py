"""xESMF under Dask's threads, as a script for its own Python: SOURCE TARGET STEP METHOD.

The paths are absolute.
"""

import os
import sys
from pathlib import Path

import numpy as np
import xarray as xr
import xesmf
from zarr.codecs import BloscCodec

_FIELDS_IN_A_CHUNK = 8


def main(source: str, target: str, step: str, method: str) -> None:
    os.chdir(Path(target).parent)  # where ESMF leaves its log
    data = xr.open_dataset(source, chunks={"time": _FIELDS_IN_A_CHUNK})
    lon, lat = np.arange(0, 360.001, float(step)), np.arange(-90, 90.001, float(step))
    centres = {"lon": (lon[1:] + lon[:-1]) / 2, "lat": (lat[1:] + lat[:-1]) / 2}
    grid = xr.Dataset(coords=centres | {"lon_b": lon, "lat_b": lat})
    name = "bilinear" if method == "linear" else "conservative_normed"
    regridder = xesmf.Regridder(data, grid, name, periodic=True, unmapped_to_nan=True)
    codec = BloscCodec(cname="lz4", clevel=5, shuffle="shuffle")
    result = regridder(data[["values"]]).drop_encoding()
    result.to_zarr(target, encoding={"values": {"compressors": codec}}, consolidated=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
