"""Evaluates a formula of model levels on the host, whichever device takes the nodes."""

import math

import numpy as np

from gpubatch.arrays import Array
from gpubatch.backends.cpu.loops.compiler import compile_stage
from gpubatch.backends.cpu.loops.memory import COLUMNS
from gpubatch.backends.cpu.loops.tiles import build_mapper
from gpubatch.backends.cpu.loops.untiled import build_nodes


def fill_nodes(name: str, form: int, terms: list[Array], out: Array) -> None:
    """`out` is in C order. The terms are in the formula's order, and broadcast to it."""
    spread = (np.broadcast_to(np.asarray(x, out.dtype, order="C"), out.shape) for x in terms)
    # Without dimensions of size 1, a line is never a single node.
    terms = [np.atleast_2d(x.squeeze()) for x in spread]
    *outer, count = terms[0].shape
    table = np.zeros((1 + COLUMNS, len(outer)), np.int64)
    table[: 1 + len(terms)] = outer, *(x.strides[:-1] for x in terms)
    mapper = compile_stage(build_mapper, len(outer)).address
    addresses = np.array([*[0] * COLUMNS, mapper, *(x.ctypes.data for x in terms)], np.int64)
    steps = tuple(int(x.strides[-1] > 0) for x in terms)
    stage = compile_stage(build_nodes, name, form, out.dtype.type, steps).ctypes
    stage(table.ctypes.data, addresses.ctypes.data, math.prod(outer), count, out.ctypes.data)
