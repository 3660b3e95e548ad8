"""A turn about every axis, and SimpleITK's way to make it.

As a process, it turns volumes under Dask's threads: `python -m ... INPUT OUTPUT`.
"""

import importlib
import itertools
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

_ANGLES = (0.3, -0.2, 0.25)  # radians, in each plane


def turn_of(shape: tuple[int, ...]) -> np.ndarray:
    """About the centre, as an n x (n+1) matrix."""
    turn, centre = np.eye(len(shape)), (np.array(shape) - 1) / 2
    for plane, x in zip(itertools.combinations(range(len(shape)), 2), _ANGLES, strict=False):
        turn[plane, :] = [[np.cos(x), -np.sin(x)], [np.sin(x), np.cos(x)]] @ turn[plane, :]
    return np.c_[turn, centre - turn @ centre]


def with_simpleitk(values: np.ndarray, matrix: np.ndarray, method: str) -> Callable[[], np.ndarray]:
    """A call on one thread. Its result lasts until the next, and is not copied."""
    itk = importlib.import_module("SimpleITK")
    itk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    image, rows, kept = itk.GetImageFromArray(values), matrix[::-1], []
    transform = itk.AffineTransform(rows[:, -2::-1].ravel().tolist(), rows[:, -1].tolist())
    interpolator = {"linear": itk.sitkLinear, "spline": itk.sitkBSpline3}[method]

    def resample() -> np.ndarray:
        kept[:] = [itk.Resample(image, transform, interpolator)]
        return np.asarray(itk.GetArrayViewFromImage(*kept))

    return resample


def main(source: str, target: str) -> None:
    import dask.array as da

    from .stores import create

    def turned(block: np.ndarray) -> np.ndarray:
        resample = with_simpleitk(block[0], turn_of(block.shape[1:]), "linear")
        return resample()[None].copy()

    volumes = da.from_zarr(source, "values")
    out = create(Path(target) / "values", volumes.shape, volumes.chunksize, volumes.dtype)
    da.store(volumes.map_blocks(turned, meta=volumes._meta), out, lock=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
