"""xarray under Dask's threads, as a process: SOURCE TARGET, then a step or a file of stations."""

import sys

import numpy as np
import xarray as xr

from .stores import codec

_FIELDS_IN_A_CHUNK = 8


def main(source: str, target: str, to: str) -> None:
    if "*" in source:
        # The options that xarray's manual gives for speed.
        options = {"data_vars": "minimal", "coords": "minimal", "compat": "override"}
        data = xr.open_mfdataset(source, combine="nested", concat_dim="time", **options)
    else:
        data = xr.open_dataset(source, chunks={"time": _FIELDS_IN_A_CHUNK})
    if to.endswith(".csv"):
        lat, lon = (("station", x) for x in np.loadtxt(to, delimiter=",", skiprows=1).T)
    else:
        step = float(to)
        lat, lon = np.arange(step / 2 - 90, 90, step), np.arange(step / 2, 360, step)
    result = data.interp(lat=lat, lon=lon).astype("f4").drop_encoding()
    result.to_zarr(target, encoding={"values": {"compressors": codec("f4")}}, consolidated=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
