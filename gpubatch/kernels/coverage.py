"""Which positions are on the grid, as the kernels themselves decide it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpubatch.kernels.cpu.launch import CpuKernel
from gpubatch.kernels.geometry import Geometry
from gpubatch.kernels.interpolation import Interpolation, make_fills
from gpubatch.kernels.ruler import Ruler


def on_grid(rulers: Sequence[Ruler], positions: Sequence[NDArray[Any]]) -> NDArray[np.bool_]:
    """For positions of equal rank, in the rulers' position types, broadcast together."""
    out = np.empty(np.broadcast_shapes(*(position.shape for position in positions)), np.bool_)
    geometry = Geometry(tuple(range(len(rulers))), (None,) * out.ndim)
    probes = [
        ruler._replace(locator=ruler.locator._replace(method="only node", taps=1))
        for ruler in rulers
    ]
    probe = Interpolation(geometry, probes, "nearest", out.dtype, make_fills(out.dtype, 0))
    everywhere = np.broadcast_to(True, [ruler.size for ruler in rulers])
    CpuKernel(probe)(everywhere, positions, out)
    return out
