"""Move model levels to fixed altitudes and a rotated grid to a national one, in one pass.

    python workflows/levels_and_a_grid.py FOLDER

The data is the Met Office's hybrid_height.nc, from the package iris-sample-data, under the Open
Government Licence.
"""

import sys
from pathlib import Path

import iris_sample_data
import numpy as np
import xarray as xr

import gpubatch

SOURCE = Path(iris_sample_data.path) / "hybrid_height.nc"
AXES = {"model_level_number": {"from": "level_height", "to": [500.0, 700, 900]}}
GRID = {"to": {"crs": "EPSG:27700", "resolution": 100}}


def main(folder: Path) -> None:
    def run(source: Path, name: str, **steps: object) -> xr.Dataset:
        job = {"input": {"path": source}, "output": {"path": folder / name}, **steps}
        return xr.open_zarr(gpubatch.run(job, overwrite=True)["output"])

    # surface_altitude has no levels, so it takes only the grid.
    together = run(SOURCE, "together.zarr", axes=AXES, grid=GRID)
    run(SOURCE, "levels.zarr", axes=AXES)
    apart = run(folder / "levels.zarr", "apart.zarr", grid=GRID)
    for name in ("air_potential_temperature", "surface_altitude"):
        assert together[name].notnull().mean() > 0.8
        np.testing.assert_array_equal(together[name], apart[name])
    print("One pass gives the same values as two jobs.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
