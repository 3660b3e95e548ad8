"""Put an ocean model's tripolar grid on one degree, and keep its global mean.

    python workflows/ocean_model.py FOLDER

The data is a month of NEMO, from the package iris-sample-data, under the Open Government Licence.
"""

import sys
from pathlib import Path

import iris_sample_data
import numpy as np
import pyproj
import xarray as xr

import gpubatch

SOURCE = Path(iris_sample_data.path) / "NEMO/nemo_1m_20150101-20150201_grid-T.nc"


def main(folder: Path) -> None:
    model = xr.load_dataset(SOURCE, decode_times=False)
    # A mean over the sea alone needs to know how much of each new cell is sea.
    model["sea"] = model.tos.notnull().astype("f4").assign_attrs(units="1")
    folder.mkdir(parents=True, exist_ok=True)
    model.to_netcdf(source := folder / "nemo.nc")
    job = {
        "input": {"path": source},
        "output": {"path": folder / "ocean_model.zarr"},
        "grid": {"to": {"resolution": 1}},
        "method": "conservative",
        "missing": "skip",  # or every cell that touches land would be missing
    }
    result = xr.open_zarr(gpubatch.run(job, overwrite=True)["output"], decode_times=False)
    ours = float(result.tos.weighted((result.sea * result.cell_area).fillna(0)).mean())

    sphere, is_sea = pyproj.Geod(a=6_371_000, f=0), model.sea.values[0] > 0
    corners = zip(model.bounds_lon.values[is_sea], model.bounds_lat.values[is_sea], strict=True)
    areas = [abs(sphere.polygon_area_perimeter(*x)[0]) for x in corners]
    theirs = np.average(model.tos.values[0][is_sea], weights=areas)
    np.testing.assert_allclose(ours, theirs, rtol=1e-6)
    print(f"Mean sea temperature: {ours:.5f}, and on the model's own grid {theirs:.5f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
