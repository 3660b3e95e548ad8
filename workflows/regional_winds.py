"""Take a regional model's winds from its rotated grid to latitude and longitude, pointing east.

    python workflows/regional_winds.py FOLDER

The grid is that of the Met Office's rotated_pole.nc, from the package iris-sample-data, under the
Open Government Licence. The wind on it is a westerly of 10 m/s, along the grid's own axes.
"""

import sys
from pathlib import Path

import iris_sample_data
import numpy as np
import pyproj
import xarray as xr

import gpubatch

SOURCE = Path(iris_sample_data.path) / "rotated_pole.nc"


def with_westerly(model: xr.Dataset) -> xr.Dataset:
    crs = pyproj.CRS.from_cf(model.rotated_latitude_longitude.attrs)
    onto = pyproj.Transformer.from_crs(crs, "EPSG:4326", always_xy=True)
    x, y = np.meshgrid(model.grid_longitude.astype(float), model.grid_latitude.astype(float))
    bearing = pyproj.Geod(a=1, f=0).inv(*onto.transform(x, y), *onto.transform(x + 1e-5, y))[0]
    along, across = 10 * np.sin(np.radians(bearing)), -10 * np.cos(np.radians(bearing))
    dims, attrs = model.air_pressure_at_sea_level.dims, {"units": "m s-1"}
    return model.assign(u=(dims, along, attrs), v=(dims, across, attrs))


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with_westerly(xr.load_dataset(SOURCE)).to_netcdf(source := folder / "regional.nc")
    job = {
        "input": {"path": source},
        "output": {"path": folder / "winds.zarr"},
        "grid": {"to": {"resolution": 0.5, "bounds": [-40, 35, 30, 65]}, "vectors": [["u", "v"]]},
    }
    result = xr.open_zarr(gpubatch.run(job, overwrite=True)["output"]).load()
    error = float(np.hypot(result.u - 10, result.v).max())
    assert error < 0.05
    print(f"Largest difference from the westerly: {error:.3f} m/s")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
