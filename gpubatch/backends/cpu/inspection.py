"""Looks at positions and outputs on the host, whichever device interpolates them."""

import numpy as np

from gpubatch.arrays import Array
from gpubatch.backends.cpu.loops.compiler import compile_stage
from gpubatch.backends.cpu.loops.untiled import build_firsts, build_nan_counter
from gpubatch.formulas.spec import StencilSpec


def first_nodes(spec: StencilSpec, parameters: Array, size: int, positions: Array) -> Array:
    """Where each position's stencil starts among shared nodes; negative if it has none."""
    given = np.asarray(positions, spec.position, order="C")
    firsts, stage = np.empty(given.shape, np.int64), compile_stage(build_firsts, spec).ctypes
    stage(parameters.ctypes.data, size, given.ctypes.data, given.size, firsts.ctypes.data)
    return firsts


def count_nans(out: Array) -> list[int]:
    """All of them, and those with the payloads 1, 2 and 3, which it takes off."""
    if not out.flags.c_contiguous:
        out = out.transpose(np.argsort(out.strides)[::-1])
    if not out.flags.c_contiguous:
        if any(found := count_nans(dense := out.copy())):
            out[...] = dense
        return found
    parts, counts = 2 if out.dtype.kind == "c" else 1, np.zeros(4, np.int64)
    stage = compile_stage(build_nan_counter, np.dtype(f"u{out.itemsize // parts}").type, parts)
    stage.ctypes(out.ctypes.data, out.size, counts.ctypes.data, 0, 0)
    return list(counts.tolist())
