"""Move a model's hybrid-height levels to fixed altitudes, and compare the result with xgcm's.

    python workflows/levels_to_altitudes.py FOLDER

The data is the Met Office's hybrid_height.nc, from the package iris-sample-data, under the Open
Government Licence. This needs that package and xgcm.
"""

import sys
from pathlib import Path

import iris_sample_data
import numpy as np
import xarray as xr
import xgcm

import gpubatch

SOURCE = Path(iris_sample_data.path) / "hybrid_height.nc"
ALTITUDES = [300.0, 400, 500, 700, 900]


def main(folder: Path) -> None:
    job = {
        "input": {"path": SOURCE, "variables": ["air_potential_temperature"]},
        "output": {"path": folder / "altitudes.zarr"},
        # level_height has formula_terms, so it stands for each column's altitudes.
        "axes": {"model_level_number": {"from": "level_height", "to": ALTITUDES}},
    }
    ours = xr.open_zarr(gpubatch.run(job, overwrite=True)["output"]).air_potential_temperature

    model = xr.open_dataset(SOURCE)
    altitude = (model.level_height + model.sigma * model.surface_altitude).rename("altitude")
    grid = xgcm.Grid(model, {"Z": {"center": "model_level_number"}}, autoparse_metadata=False)
    theirs = grid.transform(
        model.air_potential_temperature, "Z", np.array(ALTITUDES), target_data=altitude
    )
    theirs = theirs.transpose("altitude", ...).values
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4)
    print(f"Largest difference from xgcm: {np.nanmax(abs(ours.values - theirs)):.1e} K")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
