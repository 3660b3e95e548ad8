"""Sample a climate projection at weather stations, and compare the result with `xarray.interp`.

    python workflows/sample_stations.py FOLDER

The data is the Met Office's A1B_north_america.nc, from the package iris-sample-data, under the
Open Government Licence. This needs that package and SciPy.
"""

import sys
from pathlib import Path

import iris_sample_data
import xarray as xr

import gpubatch

SOURCE = Path(iris_sample_data.path) / "A1B_north_america.nc"
STATIONS = xr.Dataset(
    {
        "lat": ("station", [39.74, 25.76, 49.28, 19.43]),
        "lon": ("station", [-104.99, -80.19, -123.12, -99.13]),
    },
    {"station": ["Denver", "Miami", "Vancouver", "Mexico City"]},
)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    STATIONS.to_netcdf(stations := folder / "stations.nc")
    job = {
        "input": {"path": SOURCE},
        "output": {"path": folder / "at_stations.zarr"},
        # Both run along `station`, so they are paired. The grid's longitudes are 225 to 315, but
        # they are known to be periodic.
        "axes": {
            "latitude": {"to": {"path": stations, "variable": "lat"}},
            "longitude": {"to": {"path": stations, "variable": "lon"}},
        },
    }
    ours = xr.open_zarr(gpubatch.run(job, overwrite=True)["output"]).air_temperature
    print(ours.mean("time").to_series().round(1).to_string())

    original = xr.open_dataset(SOURCE).air_temperature
    theirs = original.interp(latitude=STATIONS.lat, longitude=STATIONS.lon % 360)
    difference = abs(ours.values - theirs.values).max()
    assert difference < 1e-4
    print(f"Largest difference from xarray.interp: {difference:.1e} K")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
