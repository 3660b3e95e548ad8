"""Take the drift out of a folder of frames, and compare each with the scene that stood still.

    python workflows/correct_drift.py FOLDER

The frames are made up, so their drift is known. For real ones, estimate it first, as with
scikit-image's `phase_cross_correlation`.
"""

import sys
from pathlib import Path

import numpy as np
import tifffile
import xarray as xr

import gpubatch

FRAMES, SHAPE = 24, (96, 128)


def scene(y: np.ndarray, x: np.ndarray) -> np.ndarray:
    return (np.sin(y / 7) * np.cos(x / 11)).astype(np.float32)


def main(folder: Path) -> None:
    drift = np.random.default_rng(0).normal(0, 0.6, (FRAMES, 2)).cumsum(0)
    y, x = np.indices(SHAPE)
    (folder / "frames").mkdir(parents=True, exist_ok=True)
    for number, (down, across) in enumerate(drift):
        tifffile.imwrite(folder / "frames" / f"{number}.tif", scene(y - down, x - across))

    matrices = np.tile(np.eye(2, 3), (FRAMES, 1, 1))
    matrices[:, :, 2] = drift  # where each frame has what belongs at a pixel
    np.save(folder / "drift.npy", matrices)
    job = {
        "input": {"path": folder / "frames" / "*.tif"},
        "transform": {"axes": ["y", "x"], "matrix": {"path": folder / "drift.npy"}},
        "method": "cubic",
        "output": {"path": folder / "steady.zarr"},
    }
    steady = xr.open_zarr(gpubatch.run(job, overwrite=True)["output"])["values"].values

    error, kept = np.nanmax(abs(steady - scene(y, x))), np.isfinite(steady).mean()
    assert error < 1e-3
    assert kept > 0.9
    print(f"Largest difference from the still scene: {error:.1e}, on {kept:.0%} of the pixels")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
