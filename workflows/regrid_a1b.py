"""Regrid a climate projection with `gpubatch run`, and compare the result with `xarray.interp`.

    python workflows/regrid_a1b.py [FOLDER]

The data is the Met Office's A1B_north_america.nc, from the package iris-sample-data, under the
Open Government Licence. This needs that package, xarray, netCDF4 and SciPy.
"""

import subprocess
import sys
from pathlib import Path

import iris_sample_data
import xarray as xr

HERE = Path(__file__).resolve().parent


def main(folder: Path) -> None:
    source, result = folder / "a1b.zarr", folder / "a1b_regridded.zarr"
    original = xr.open_dataset(Path(iris_sample_data.path) / "A1B_north_america.nc")
    if not source.exists():
        original.chunk(time=24).to_zarr(source, consolidated=False)

    paths = [f"--set=input.path={source}", f"--set=output.path={result}"]
    run = [sys.executable, "-m", "gpubatch", "run", str(HERE / "regrid_a1b.yaml"), "--overwrite"]
    subprocess.run([*run, *paths], check=True)

    ours = xr.open_zarr(result).air_temperature
    theirs = original.air_temperature.interp(latitude=ours.latitude, longitude=ours.longitude)
    xr.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4)
    print(f"Largest difference from xarray.interp: {float(abs(ours - theirs).max()):.1e} K")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve() if sys.argv[1:] else HERE.parent / "output")
