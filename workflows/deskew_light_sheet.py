"""Deskew a light-sheet stack from an OME-TIFF, and compare the result with SciPy's.

    python workflows/deskew_light_sheet.py FOLDER

The stack is made up: a ball, as a stage that moves at an angle to the sheet would record it.
"""

import sys
from pathlib import Path

import numpy as np
import tifffile
import xarray as xr
from scipy import ndimage

import gpubatch

SHAPE, PIXEL, STAGE_STEP, ANGLE = (60, 64, 160), 0.1, 0.2, np.radians(31.8)  # in micrometres
# In pixels: how far each plane lies along x from the last, and how far above it.
SHEAR, RISE = STAGE_STEP / PIXEL * np.cos(ANGLE), STAGE_STEP / PIXEL * np.sin(ANGLE)


def main(folder: Path) -> None:
    z, y, x = np.indices(SHAPE)
    radius = np.sqrt((RISE * (z - 30)) ** 2 + (y - 32) ** 2 + (x - 80 + SHEAR * (z - 30)) ** 2)
    stack = (4000 * np.exp(-((radius / 20) ** 4))).astype(np.uint16)
    folder.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(folder / "stack.ome.tif", stack, metadata={"axes": "ZYX"})

    # From a cubic voxel of the output to the plane and the pixel that saw it.
    matrix = [[1 / RISE, 0, 0], [0, 1, 0], [-SHEAR / RISE, 0, 1]]
    job = {
        "input": {"path": folder / "stack.ome.tif"},
        "transform": {"axes": ["z", "y", "x"], "matrix": matrix, "shape": "fit"},
        "off_grid": 0,
        "output": {"path": folder / "deskewed.zarr", "dtype": "same"},
    }
    ours = xr.open_zarr(gpubatch.run(job, overwrite=True)["output"])["values"].values

    theirs = ndimage.affine_transform(stack.astype(float), matrix, 0, ours.shape, order=1)
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=0.501)  # ours are rounded
    widths = np.ptp(np.argwhere(ours > 2000), axis=0)
    assert np.ptp(widths) <= 1, "the ball is round again"
    print(f"The ball is {widths.tolist()} voxels across")
    print(f"Largest difference from SciPy: {abs(ours - theirs).max():.2f} of {stack.max()}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
