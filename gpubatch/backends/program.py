"""What a backend is given: a program that is fixed, and each call's arrays."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from gpubatch.arrays import Array, DType
from gpubatch.arrays.encoding import Encoding
from gpubatch.arrays.geometry import Geometry
from gpubatch.backends.operands import Operands, Strided
from gpubatch.formulas import slots
from gpubatch.formulas.spec import KernelSpec, Storage


class Call(NamedTuple):
    """A kernel's arrays, all on its device."""

    values: Any  # along each axis, the table's nodes from its origin on
    # Of each axis. On shared nodes, a second float64 array for each may follow, to be added to it.
    # That one is finite, and monotonic along a dimension in which the first is constant.
    positions: Sequence[Any]
    out: Any
    nodes: Any = None  # of each column
    origins: tuple[int, ...] = ()  # 0 where not given
    # Of the values and the output, for each index of their first dimension; none if both are plain.
    encodings: tuple[tuple[Encoding, Encoding], ...] = ()
    lost: Any = None  # two zeros, which become 1 and a value if the output cannot hold one

    def by_encoding(self) -> list["Call"]:
        """The parts that have one pair of encodings each, as a kernel needs."""
        if len(set(self.encodings)) < 2:
            return [self]
        return [
            self._replace(values=self.values[k : k + 1], out=self.out[k : k + 1], encodings=(pair,))
            for k, pair in enumerate(self.encodings)
        ]


class Program(NamedTuple):
    """All that is fixed about a kernel, whichever device runs it and on whichever arrays."""

    geometry: Geometry
    spec: KernelSpec
    parameters: list[Array]  # of each axis
    fills: Array  # for each state, in the type that is computed

    def specialised(self, call: Call) -> tuple[Operands, KernelSpec, Array]:
        """A call's loops, code and constants. Kernels check no bounds, so a mismatch stops here."""
        spec = self.spec._replace(terms=len(call.positions) // len(self.spec.stencils))
        computed = self.fills.dtype
        plain = Encoding(call.values.dtype), Encoding(computed)
        source, target = call.encodings[0] if call.encodings else plain
        arrays = [
            call.out,
            call.values,
            *call.positions,
            *([] if call.nodes is None else [call.nodes]),
        ]
        wanted = [target.stored, source.stored, *spec.coordinate_words]
        dtypes = [array.dtype for array in arrays]
        if dtypes != wanted or not (can_read(source, computed) and can_write(target, computed)):
            raise TypeError(f"a kernel in {computed} takes arrays of {wanted}, not {dtypes}")

        reads, writes = _storage(source, computed), _storage(target, computed)
        constants = np.zeros(slots.FILLS, computed.type if reads or writes else spec.blend.word)
        if reads or writes:
            assert not writes or call.lost is not None
            reads = reads and reads._replace(marker=None)  # its markers are constants
            blend = spec.blend._replace(word=computed.type, source=reads, target=writes)
            spec, markers = spec._replace(blend=blend), (*source.missing, np.nan, np.nan)[:2]
            constants[: slots.OUT_SCALE] = source.scale, source.offset, np.nan, *markers
            constants[slots.OUT_SCALE :] = target.scale, target.offset

        out, values, *positions = (Strided(x.shape, x.strides) for x in arrays)
        nodes = None if call.nodes is None else positions.pop()
        operands = Operands(self.geometry, out, values, tuple(positions), nodes)
        _check_shapes(operands, spec)
        return operands, spec, np.concatenate([constants, self.fills.view(constants.dtype)])


def can_read(source: Encoding, computed: DType) -> bool:
    """Whether a kernel takes values as they are stored. Markers are compared as floats."""
    stored, markers = source.stored, len(source.missing)
    if computed.char not in "fd":
        return stored == computed and not source.packed and not (markers and stored.kind in "fc")
    is_exact = stored.kind == "f" or stored.itemsize < 8
    return source.floating == computed and stored.isnative and markers <= 2 * is_exact


def can_write(target: Encoding, computed: DType) -> bool:
    return target.stored == computed or (computed.char in "fd" and target.stored.kind in "iuf")


def _storage(encoding: Encoding, computed: DType) -> Storage | None:
    stored, markers, *_ = encoding
    if computed.char not in "fd" or encoding == Encoding(computed):
        return None
    word = np.dtype(f"u{stored.itemsize}") if stored.char in "e?" else stored
    marker = int(markers[0]) if markers and stored.kind in "iu" else None
    return Storage(
        word.type, stored.char == "e", encoding.packed, bool(markers), marker, encoding.clip
    )


@lru_cache(maxsize=256)
def _check_shapes(operands: Operands, spec: KernelSpec) -> None:
    geometry, values, out = operands.geometry, operands.values.shape, operands.out.shape
    lengths = spec.sizes if operands.nodes else spec.blend.taps
    shapes = [position.shape for position in operands.positions]
    fits = True
    for held in (values, *([operands.nodes.shape] if operands.nodes else [])):
        shapes.append(geometry.batch_shape(held))
        fits &= all(held[axis] >= n for axis, n in zip(geometry.axes, lengths, strict=True))
    fits &= all(size in (1, n) for shape in shapes for size, n in zip(shape, out, strict=True))
    if operands.nodes and spec.stencils[0].bounded:
        fits &= operands.nodes.shape[geometry.axes[0]] == 3 * spec.sizes[0]
    if not fits:
        raise ValueError(f"a kernel for axes of {spec.sizes} nodes does not fit {operands}")
