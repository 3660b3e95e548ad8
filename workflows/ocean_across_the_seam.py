"""Regrid sea temperatures from 0..360 to -180..180, and lose no ocean at a seam or a coast.

    python workflows/ocean_across_the_seam.py FOLDER

The data is the Met Office's ostia_monthly.nc, from the package iris-sample-data, under the Open
Government Licence.
"""

import sys
from pathlib import Path

import iris_sample_data
import xarray as xr

import gpubatch

SOURCE = Path(iris_sample_data.path) / "ostia_monthly.nc"


def main(folder: Path) -> None:
    job = {
        "input": {"path": SOURCE},
        "output": {"path": folder / "ocean.zarr"},
        "missing": "skip",  # or every output beside land would be missing
        "axes": {
            "latitude": {"to": {"start": -4.5, "stop": 4, "step": 0.25}},
            "longitude": {"to": {"start": -180, "stop": 180, "step": 0.25}},
        },
    }
    ours = xr.open_zarr(gpubatch.run(job, overwrite=True)["output"]).surface_temperature

    original = xr.open_dataset(SOURCE).surface_temperature
    circle = xr.concat(
        [original.assign_coords(longitude=original.longitude + x) for x in (-360, 0)], "longitude"
    )
    nearest = circle.sel(latitude=ours.latitude, longitude=ours.longitude, method="nearest")
    lost = int((nearest.notnull().values & ours.isnull().values).sum())
    assert not lost
    print(f"Of {int(nearest.count()):,} points whose nearest node is ocean, lost: {lost}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
