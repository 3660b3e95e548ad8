"""The loops that a call needs, worked out from shapes and strides so that nothing is copied."""

import math
from typing import NamedTuple

import numpy as np

from gpubatch.arrays import Shape
from gpubatch.arrays.geometry import Geometry
from gpubatch.formulas.dialect import Cast
from gpubatch.formulas.indexing import broadcast_strides
from gpubatch.formulas.spec import KernelSpec


class Strided(NamedTuple):
    shape: Shape
    strides: tuple[int, ...]  # in bytes


class Operands(NamedTuple):
    """A call's arrays without their data: the key under which its loops are remembered."""

    geometry: Geometry
    out: Strided
    values: Strided
    positions: tuple[Strided, ...]
    nodes: Strided | None = None  # of each column, with the values' dimensions

    def axis_strides(self) -> list[int]:
        strides = broadcast_strides(*self.values)
        return [strides[axis] for axis in self.geometry.axes]


class Loop(NamedTuple):
    """One dimension of the output, and how many bytes a step along it moves in each array."""

    size: int
    out: int
    values: int
    positions: tuple[int, ...]
    nodes: int = 0

    @classmethod
    def once(cls, axes: int) -> "Loop":
        return cls(1, 0, 0, (0,) * axes)

    def every(self, count: int) -> "Loop":
        """Its first step, and each that is `count` further on."""
        out, values, *positions, nodes = (count * step for step in self.strides)
        return Loop(-(-self.size // count), out, values, tuple(positions), nodes)

    @property
    def shared(self) -> bool:
        """Whether the same stencils serve every step."""
        return not any(self.positions) and not self.nodes

    @property
    def strides(self) -> tuple[int, ...]:
        return (self.out, self.values, *self.positions, self.nodes)


def index_type(operands: Operands, spec: KernelSpec) -> Cast:
    """32 bits if they can count everything."""
    arrays = [operands.out, operands.values, *operands.positions]
    arrays += [operands.nodes] if operands.nodes else []
    reaches = [
        sum(size * abs(step) for size, step in zip(*array, strict=True) if size > 1) // unit
        for array, unit in zip(arrays, spec.units, strict=True)
    ]
    largest = max(math.prod(operands.out.shape), *reaches, *operands.values.shape, *spec.sizes)
    return np.int32 if largest < 2**31 - 1024 else np.int64


def loops_of(operands: Operands) -> list[Loop]:
    """The fewest loops that cover the output, outermost in its memory first."""
    values = broadcast_strides(*operands.values)
    positions = [broadcast_strides(*position) for position in operands.positions]
    nodes = broadcast_strides(*operands.nodes) if operands.nodes else (0,) * len(values)
    loops = [
        Loop(
            size,
            operands.out.strides[dim],
            0 if source is None else values[source],
            tuple(position[dim] for position in positions),
            0 if source is None else nodes[source],
        )
        for dim, (size, source) in enumerate(
            zip(operands.out.shape, operands.geometry.sources, strict=True)
        )
        if size > 1
    ]
    merged: list[Loop] = []
    for loop in sorted(loops, key=lambda loop: -abs(loop.out)):
        if merged and merged[-1].strides == tuple(loop.size * step for step in loop.strides):
            merged[-1] = loop._replace(size=loop.size * merged[-1].size)
        else:
            merged.append(loop)
    return merged


def column_roles(operands: Operands) -> tuple[list[Loop], Loop, Loop]:
    """The loops over columns; that over each one's targets; and that over members that share it."""
    loops = loops_of(operands)
    targets, members = (
        max((x for x in loops if not x.nodes and x.shared == shared), default=Loop.once(1))
        for shared in (False, True)
    )
    others = [loop for loop in loops if loop is not targets and loop is not members]
    return others or [Loop.once(1)], targets, members


def column_steps(operands: Operands, spec: KernelSpec, targets: Loop, members: Loop) -> list[int]:
    """A column's own steps, in words, as `slots.py` lists them."""
    assert operands.nodes is not None
    out, value, position, node = spec.units
    down = broadcast_strides(*operands.nodes)[operands.geometry.axes[0]]
    steps = [spec.sizes[0], operands.axis_strides()[0] // value, down // node, targets.size]
    steps += [targets.out // out, targets.values // value, targets.positions[0] // position]
    return [*steps, members.size, members.out // out, members.values // value]


def word_strides(loops: list[Loop], spec: KernelSpec) -> list[list[int]]:
    """Each array's stride along each loop, in its own words."""
    return [[loop.strides[k] // unit for loop in loops] for k, unit in enumerate(spec.units)]
