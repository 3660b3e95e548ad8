"""The blocks that are still to be computed, whatever blocks earlier runs had."""

from collections.abc import Container, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpubatch.arrays import Array
from gpubatch.execution.plan import Plan
from gpubatch.io.outputs.group import OutputArray
from gpubatch.planning.blocks import grid_of


class Remainder(NamedTuple):
    plans: list[tuple[Plan, Array]]  # each with a flag for every block that it is to compute
    reused: int  # blocks


def remainder_of(
    plans: list[Plan], arrays: Mapping[str, OutputArray], done: Container[str]
) -> Remainder:
    """What is left of a block that is partly done is computed a stored object at a time."""
    left, reused = [], 0
    for plan in (plan for plan in plans if plan.block_count):
        unit, shape = arrays[plan.field.name].unit, plan.field.shape
        grid, within = grid_of(shape, unit), grid_of(plan.block, unit)
        has = [
            np.fromiter((key in done for key, _ in arrays[x.name].objects()), np.bool_).reshape(
                grid
            )
            for x in plan.fields
        ]
        begun = _by_block(np.logical_or, has, within)
        reused += int(_by_block(np.logical_and, has, within).sum())
        left.append((plan, ~begun))

        in_begun = begun[np.ix_(*(np.arange(n) // k for n, k in zip(grid, within, strict=True)))]
        work, block = plan.work._replace(variables=1), tuple(map(min, unit, shape))
        window = plan.window // plan.work.members(plan.slab) * work.members(block)
        for field, flags in zip(plan.fields, has, strict=True):
            single = replace(
                plan, fields=(field,), work=work, slab=block, window=window, block=block
            )
            left.append((single, in_begun & ~flags))
    return Remainder([(plan, np.asarray(flags)) for plan, flags in left if flags.any()], reused)


def _by_block(combine: np.ufunc, variables: list[Array], within: tuple[int, ...]) -> Array:
    flags: Array = combine.reduce(variables)
    for dim, step in enumerate(within):
        flags = combine.reduceat(flags, np.arange(0, flags.shape[dim], step), dim)
    return flags
