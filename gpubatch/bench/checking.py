"""Compares a case's output with the float64 reference."""

import math
from typing import NamedTuple

import numpy as np

from gpubatch import reference
from gpubatch.arrays import Array
from gpubatch.bench.cases import Case
from gpubatch.bench.problems import Problem
from gpubatch.formulas.methods import METHODS

POISON = -12345.0  # no case can give it
_ULPS = 16  # at the size of the data, which lies between 1 and 2
_OUTPUTS_AT_ONCE = 2**20
_EXAMPLES = 5


class Check(NamedTuple):
    wrong: int
    total: int
    filled: int  # outputs that the reference has off the grid
    examples: list[str]


def check(case: Case, problem: Problem, out: Array) -> Check:
    tolerance = (
        0 if METHODS[case.method].copies_bits else _ULPS * 2 * float(np.finfo(out.dtype).eps)
    )
    axes = range(len(case.batch), out.ndim)
    step = max(1, _OUTPUTS_AT_ONCE // math.prod(out.shape[1:])) if case.batch else len(out)
    wrong, filled, examples = 0, 0, list[str]()
    for start in range(0, len(out), step):
        values, actual, *positions = (
            x[start : start + step] if case.batch and len(x) > 1 else x
            for x in (problem.values, out, *problem.positions)
        )
        nodes = [
            x[start : start + step] if x is not None and x.ndim > 1 else x for x in problem.nodes
        ]
        expected = reference.interpolate(values, positions, axes, nodes, case.method)
        missing = np.isnan(expected)
        bad = ~np.where(missing, np.isnan(actual), np.abs(actual - expected) <= tolerance)
        wrong, filled = wrong + int(bad.sum()), filled + int(missing.sum())
        for at in map(tuple, np.argwhere(bad)[: _EXAMPLES - len(examples)].tolist()):
            where = [start + at[0], *at[1:]]
            examples.append(f"out{where} is {actual[at]}, not {expected[at]}")
    return Check(wrong, out.size, filled, examples)
