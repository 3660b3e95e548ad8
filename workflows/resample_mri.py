"""Resample each volume of a 4-D MRI to cubic voxels, and compare the result with SciPy's.

    python workflows/resample_mri.py FOLDER

The data is example4d.nii.gz, from the package nibabel. This needs that package and SciPy.
"""

import sys
from pathlib import Path

import nibabel
import numpy as np
import xarray as xr
from scipy.interpolate import RegularGridInterpolator

import gpubatch

SOURCE = Path(nibabel.__file__).parent / "tests" / "data" / "example4d.nii.gz"
VOXEL_MM = 1.5


def main(folder: Path) -> None:
    scan = nibabel.load(SOURCE)
    volumes, steps = np.asarray(scan.dataobj), [float(mm) for mm in scan.header.get_zooms()[:3]]
    nodes = [step * np.arange(size) for step, size in zip(steps, volumes.shape, strict=False)]
    folder.mkdir(parents=True, exist_ok=True)
    np.save(folder / "mri.npy", volumes)  # int16, in Fortran order
    job = {
        "input": {"path": folder / "mri.npy"},
        "output": {"path": folder / "mri.zarr"},
        "axes": {
            axis: {
                "from": {"start": 0, "step": step},
                "to": {"start": 0, "stop": nodes[axis][-1], "step": VOXEL_MM},
            }
            for axis, step in enumerate(steps)
        },
    }
    ours = xr.open_zarr(gpubatch.run(job, overwrite=True)["output"])["values"]

    grid = np.ix_(*(ours[dim].values for dim in ours.dims[:3]))
    theirs = RegularGridInterpolator(nodes, volumes.astype(float))(grid)
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-3)
    print(
        f"Largest difference from SciPy: {abs(ours.values - theirs).max():.1e} of {volumes.max()}"
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
