"""Shows that a device works, by running a small kernel on it the way a block is run."""

import numpy as np

from gpubatch.arrays.geometry import Geometry
from gpubatch.backends.contract import Device
from gpubatch.operators.along_axes import Call, Interpolation
from gpubatch.operators.axis_table import AxisSpec, Rules


def prove(device: Device) -> None:
    """Raises whatever the device does, or RuntimeError if it computes the wrong answer."""
    dtype, lane = np.dtype(np.float32), device.new_lane()
    values, positions, out = (lane.host.take(use, (3,), dtype) for use in ("values", "at", "out"))
    values[:], positions[:], out[:] = (2, 4, 8), (1.5, 0.25, 7), 0
    axis = AxisSpec(len(values), None, dtype, Rules(off_grid=-1))
    work = Interpolation(Geometry((0,), (None,)), [axis], "linear", dtype)
    lane.interpolate(device.kernel(work), Call(values, [positions], out))
    if out.tolist() != [6, 2.5, -1]:
        raise RuntimeError(f"a test kernel gave {out.tolist()} in place of [6.0, 2.5, -1.0]")
