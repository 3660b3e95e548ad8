"""Take each antenna's own delay out of complex signals, and compare the result with the exact one.

    python workflows/align_signals.py FOLDER

The data is generated: one chirp, which reaches each of 64 antennas up to 8 samples late.
"""

import sys
from pathlib import Path

import numpy as np
import xarray as xr

import gpubatch


def chirp(sample: xr.DataArray) -> xr.DataArray:
    return np.exp(2j * np.pi * 5e-6 * sample**2)


def main(folder: Path) -> None:
    delay = xr.DataArray(np.random.default_rng(0).uniform(0, 8, 64), dims="antenna")
    sample, wanted = (
        xr.DataArray(np.arange(4096), dims="sample"),
        xr.DataArray(np.arange(4000), dims="tick"),
    )
    received = xr.Dataset({"iq": chirp(-delay + sample).astype("c8"), "arrival": delay + wanted})
    received.to_zarr(folder / "received.zarr", mode="w", consolidated=False)
    job = {
        "input": {"path": folder / "received.zarr"},
        "output": {"path": folder / "aligned.zarr"},
        "method": "cubic",
        # `arrival` has the dimension `antenna` too, so each antenna gets its own positions.
        "axes": {"sample": {"to": "arrival"}},
    }
    ours = xr.open_zarr(gpubatch.run(job, overwrite=True)["output"]).iq

    difference = abs(ours - chirp(wanted)).values.max()
    assert ours.dtype == np.complex64
    assert difference < 1e-3
    print(f"Largest difference from the exact signal: {difference:.1e}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
