"""Turn a stack of images and take out a barrel distortion, and compare the result with OpenCV's.

    python workflows/warp_images.py FOLDER

The images are the slices of example4d.nii.gz, from the package nibabel. This needs that package
and OpenCV 5.
"""

import sys
from pathlib import Path

import cv2
import nibabel
import numpy as np
import xarray as xr

import gpubatch

SOURCE = Path(nibabel.__file__).parent / "tests" / "data" / "example4d.nii.gz"
TURN, BARREL = np.radians(20), -2e-5


def main(folder: Path) -> None:
    images = np.asarray(nibabel.load(SOURCE).dataobj, np.float32)[..., 0].T
    # Where each output pixel comes from. As complex numbers, a turn is a product.
    rows, columns = np.indices(images.shape[1:])
    centre = (columns + 1j * rows).mean()
    offset = columns + 1j * rows - centre
    origin = (centre + offset * np.exp(1j * TURN) * (1 + BARREL * abs(offset) ** 2)).astype("c8")

    folder.mkdir(parents=True, exist_ok=True)
    for name, array in {"images": images, "y": origin.imag, "x": origin.real}.items():
        np.save(folder / f"{name}.npy", array)
    job = {
        "input": {"path": folder / "images.npy"},
        "output": {"path": folder / "warped.zarr"},
        # Positions of the same shape are paired point by point, and every image shares them.
        "axes": {1: {"to": {"path": folder / "y.npy"}}, 2: {"to": {"path": folder / "x.npy"}}},
        "off_grid": "clamp",
    }
    ours = xr.open_zarr(gpubatch.run(job, overwrite=True)["output"])["values"].values

    maps = origin.real.copy(), origin.imag.copy()
    theirs = [
        cv2.remap(x, *maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE) for x in images
    ]
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=0.01)
    print(f"Largest difference from OpenCV: {abs(ours - theirs).max():.1e} of {images.max():g}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
