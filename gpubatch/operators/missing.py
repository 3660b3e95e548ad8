"""What the kernels make of positions, found on the host by the kernels' own formulas."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpubatch.backends.cpu.cpu_backend import CpuKernel
from gpubatch.backends.cpu.loops.compiler import compile_stage
from gpubatch.backends.cpu.loops.untiled import build_firsts, build_tally
from gpubatch.formulas.parameters import BAD_COLUMN
from gpubatch.operators.along_axes import Call, Interpolation
from gpubatch.operators.axis_table import AxisTable
from gpubatch.operators.fills import FORBIDDEN_CODE, is_numeric
from gpubatch.operators.overlaps import spans

Array = NDArray[Any]


class Missing(NamedTuple):
    """How many outputs have no value, by cause."""

    off_grid: int = 0
    missing_input: int = 0
    bad_column: int = 0
    forbidden: int = 0  # off the grid of an axis whose rule is `error`


def first_nodes(table: AxisTable, positions: Array) -> NDArray[np.int64]:
    """Where each position's stencil starts among shared nodes; negative if it has none."""
    given = np.asarray(positions, table.locator.position, order="C")
    firsts = np.empty(given.shape, np.int64)
    stage = compile_stage(build_firsts, table.locator).ctypes
    stage(
        table.parameters.ctypes.data, table.size, given.ctypes.data, given.size, firsts.ctypes.data
    )
    return firsts


def tally(out: Array) -> Missing:
    """Count the NaNs of an output whose fills were coded, and make them plain."""
    if not out.flags.c_contiguous:
        out = out.transpose(np.argsort(out.strides)[::-1])
    if not out.flags.c_contiguous:
        if any(found := tally(dense := out.copy())):
            out[...] = dense
        return found
    parts = 2 if out.dtype.kind == "c" else 1
    counts = np.zeros(4, np.int64)
    stage = compile_stage(build_tally, np.dtype(f"u{out.itemsize // parts}").type, parts).ctypes
    stage(out.ctypes.data, out.size, counts.ctypes.data, 0, 0)
    total, off_grid, bad_column, forbidden = counts.tolist()
    return Missing(off_grid, total - off_grid - bad_column - forbidden, bad_column, forbidden)


def probe(
    work: Interpolation,
    positions: Sequence[Array],
    nodes: Array | None,
    off_grids: Sequence[Any] = (),
) -> Array:
    """The coded output for values that are all 0, with size 1 wherever nothing else varies.

    `off_grids` replace the axes' own rules.
    """
    off_grids = off_grids or [
        0 if is_numeric(x.rules.off_grid) else x.rules.off_grid for x in work.axes
    ]
    axes = [
        x._replace(rules=x.rules._replace(off_grid=rule))
        for x, rule in zip(work.axes, off_grids, strict=True)
    ]
    geometry, dtype = work.geometry, np.dtype(work.locators[0].weight)
    coded = Interpolation(geometry, axes, work.method, dtype, coded=True)
    if coded.recipe.is_banded:
        # The tables say it all, and a kernel would sum zeros over the whole source grid.
        firsts = [spans(x.parameters, at)[0] for x, at in zip(coded.tables, positions, strict=True)]
        states = np.minimum.reduce(np.broadcast_arrays(*firsts))
        return np.where(states < 0, coded.fills[np.minimum(states, -1) - BAD_COLUMN], 0)
    shapes = [position.shape for position in positions]
    if nodes is not None:
        shapes.append(tuple(1 if x is None else nodes.shape[x] for x in geometry.sources))
    out = np.empty(np.broadcast_shapes(*shapes), dtype)
    sizes = dict(zip(geometry.axes, work.recipe.sizes, strict=True))
    rank = 1 + max(*sizes, *(x or 0 for x in geometry.sources))
    zeros = np.broadcast_to(dtype.type(0), [sizes.get(dim, 1) for dim in range(rank)])
    CpuKernel(coded)(Call(zeros, positions, out, nodes))
    return out


def first_forbidden(probed: Array, positions: Sequence[Array]) -> list[Any] | None:
    """Each axis's position at the first point of a `probe` that an `error` rule forbids."""
    bits = f"u{probed.itemsize}"
    found = probed.view(bits) == probed.dtype.type(np.nan).view(bits) + FORBIDDEN_CODE
    if not found.any():
        return None
    at = np.unravel_index(found.argmax(), found.shape)
    return [np.broadcast_to(position, found.shape)[at].item() for position in positions]
