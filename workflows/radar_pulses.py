"""Straighten a moving target's track across radar pulses, and compare with the exact echoes.

    python workflows/radar_pulses.py FOLDER

The data is generated: 128 compressed pulses that fill 80% of the band, from a target that
recedes by 0.11 of a range gate each pulse. Unless that is taken out, they cannot be summed.
"""

import sys
from pathlib import Path

import numpy as np
import xarray as xr

import gpubatch

BAND, TARGET = 0.8, 200.3  # a share of the sampling rate, and a gate


def echo(gate: xr.DataArray) -> xr.DataArray:
    """A Hann-weighted spectrum."""
    x = BAND * (gate - TARGET)
    return x.copy(data=np.sinc(x) + (np.sinc(x - 1) + np.sinc(x + 1)) / 2)


def main(folder: Path) -> None:
    pulse, gate, wanted = (
        xr.DataArray(np.arange(size), dims=dim)
        for dim, size in {"pulse": 128, "gate": 512, "range": 480}.items()
    )
    walk, doppler = 0.11 * pulse, np.exp(2j * np.pi * 0.125 * pulse)
    iq = (doppler * echo(gate - walk)).astype("c8")
    xr.Dataset({"iq": iq, "track": walk + wanted}).to_zarr(
        folder / "pulses.zarr", mode="w", consolidated=False
    )
    job = {
        "input": {"path": folder / "pulses.zarr"},
        "output": {"path": folder / "straightened.zarr"},
        "method": "sinc",  # with so little room in the band, cubic would blur the echo
        "axes": {"gate": {"to": "track"}},
    }
    ours = xr.open_zarr(gpubatch.run(job, overwrite=True)["output"]).iq

    error = 20 * np.log10(abs(ours - doppler * echo(wanted)).values.max())
    before, after = (abs(np.fft.fft(x.values, axis=0)).max() for x in (iq, ours))
    assert error < -50
    assert after > 5 * before
    print(f"Largest difference from the exact echoes: {error:.0f} dB")
    print(f"The target's Doppler peak rose by {20 * np.log10(after / before):.0f} dB")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
