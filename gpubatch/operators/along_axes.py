"""What is common to the operators that run one kernel along one to three axes."""

import math
from abc import abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from gpubatch.arrays import Array, Edges, Region, Shape
from gpubatch.arrays.encoding import Encoding
from gpubatch.arrays.geometry import Arrangement
from gpubatch.arrays.regions import shape_of, whole
from gpubatch.backends.cpu.cpu_backend import CpuKernel
from gpubatch.backends.program import Call, Program
from gpubatch.errors import OffGridError
from gpubatch.formulas import slots
from gpubatch.formulas.methods import why_unsupported
from gpubatch.formulas.spec import Blend, KernelSpec, Method, StencilSpec, Treatment, bytes_of
from gpubatch.operators import fills
from gpubatch.operators.axis_table import AxisSpec, AxisTable, check_axis
from gpubatch.operators.contract import VALUES, Inputs, Operator, Result, Target
from gpubatch.operators.evaluation import Evaluation
from gpubatch.operators.windows import ReadPass, Window, dense_window
from gpubatch.planning.blocks import MAX_CHUNK_INPUT_BYTES
from gpubatch.planning.workload import COPIES_OF_EXTRAS, Extra, Workload

_SCATTERED_CHUNKS = 4  # that scattered points are expected to hold at once
_WINDOW_SEARCH_BYTES = 24  # for each position: its first node, and the chunks that that touches
_PROBE_BYTES = 8


class AlongAxes(Operator):
    """`axes` are in the order of the values' dimensions, which is the order of blending."""

    def __init__(
        self,
        layout: Arrangement,
        axes: Sequence[AxisSpec],
        method: Method,
        out: Encoding,
        treatment: Treatment,
    ) -> None:
        if reason := why_unsupported(method, len(axes), skips=treatment.skips):
            raise ValueError(reason)
        self.layout, self.axes, self.method, self.encoding = layout, tuple(axes), method, out
        self.geometry, self.shape, self.arity = layout.geometry, layout.out_shape, len(axes)
        self.sources = self.geometry.sources
        self.members = math.prod(self.shape[dim] for dim in self.geometry.batch)
        dtype, off_grids = self.dtype, [check_axis(axis).rules.off_grid for axis in axes]
        # Off the grid along several axes, an error outranks NaN, and NaN a number.
        ranks = [(x != "error", fills.is_numeric(x)) for x in off_grids]
        order = sorted(range(len(axes)), key=ranks.__getitem__)
        self.tables = [self._table(x, slots.OFF_GRID + order.index(k)) for k, x in enumerate(axes)]
        self.reads_in_place = all(x.shift == 0 and x.size == x.cycle for x in self.tables)
        are_numbers = all(map(fills.is_numeric, off_grids))
        self._has_fill = dtype.kind in "fc" or bool(out.missing) or are_numbers
        self.may_refuse = "error" in off_grids or not self._has_fill

        stencils = tuple(x.stencil for x in self.tables)
        blend = _blend_of(method, stencils, out, treatment)
        self.spec = KernelSpec(blend, stencils, tuple(x.size for x in self.tables))
        plain, coded = fills.make_fills(out, [off_grids[k] for k in order])
        self.program = Program(self.geometry, self.spec, [x.parameters for x in self.tables], plain)
        self.stacked = self.program._replace(geometry=self.geometry.stacked(), fills=coded)
        self.signature = (self.spec, out, coded.tobytes())
        self.owner: Hashable = self  # names its buffers, so that operators can share them
        self.needs_float64 = any(x.coordinate is not np.float32 for x in stencils)
        self.needs_float64 |= blend.word is np.float64
        self._probes: dict[str, AlongAxes] = {}

    @abstractmethod
    def _table(self, axis: AxisSpec, state: int) -> AxisTable:
        """`state` is what a position off this axis's grid gets."""

    def _read_passes(self, positions: list[Array], edges: Edges, most: float) -> Iterator[ReadPass]:
        """Windows of at most `most` nodes, that between them serve each output once."""
        yield ReadPass(self.whole_window())

    def apply_pass(self, window: Window, part: Any, evaluation: Evaluation) -> None:
        """Compute the part of a region that one of several windows serves."""
        raise NotImplementedError

    def read_nodes(self, region: Region, inputs: Inputs) -> Array | None:
        return None

    def whole_window(self) -> Window:
        return dense_window(self.tables, [0] * len(self.axes), self.spec.sizes)

    def _window_of_one_chunk(self, positions: list[Array]) -> Window:
        return self.whole_window()

    def workload(self, chunks: Shape) -> Workload:
        (axes, sources), shapes, shape = self.layout
        itemsize, batch = self.dtype.itemsize, self.geometry.batch
        natural = [n if x is None else chunks[x] for n, x in zip(shape, sources, strict=True)]
        # Where axes have a new dimension each, a piece of the output is taken to need a like piece
        # of the input. For unsorted positions that is wrong, and costs passes but never memory.
        new = tuple(dim for dim in range(len(shape)) if dim not in batch)
        member, scaling = itemsize * math.prod(self.spec.sizes), new * (len(new) == len(axes))
        is_own = any(map(self.layout.varies_over_batch, range(len(axes))))
        expected = min(member, _SCATTERED_CHUNKS * itemsize * math.prod(chunks[k] for k in axes))
        expected = member if scaling or is_own else expected
        if is_own and member <= MAX_CHUNK_INPUT_BYTES:
            scaling = ()  # members differ, so together they may need all of it
        for dim, axis, spec in zip(scaling, axes, self.axes, strict=False):
            natural[dim] = math.ceil(shape[dim] * chunks[axis] / spec.size)

        extras = [
            Extra.over(x, COPIES_OF_EXTRAS * bytes_of(spec.position) + _WINDOW_SEARCH_BYTES)
            for x, spec in zip(shapes, self.spec.stencils, strict=True)
        ]
        extras.append(Extra.over(np.broadcast_shapes(*shapes), _PROBE_BYTES * self.may_refuse))
        stencil = itemsize * math.prod(x.reach for x in self.tables)
        return Workload(
            shape=shape,
            itemsize=itemsize,
            natural=tuple(max(1, size) for size in natural),
            batch=batch,
            scaling=scaling,
            member_bytes=member,
            expected_bytes=max(expected, stencil),
            stencil_bytes=stencil,
            extras=tuple(extras),
        )

    def needs(self, region: Region, inputs: Inputs) -> Iterator[tuple[int, Region]]:
        yield from enumerate(parts := self.position_regions(region))

        def find() -> Window:
            return next(self.passes(self.read_positions(region, inputs), inputs, math.inf)).window

        are_known = self.method.takes_cells or all(map(inputs.knows, range(len(parts))))
        narrows = are_known and any(len(inputs.edges[axis]) > 2 for axis in self.geometry.axes)
        window = inputs.once((self, repr(parts)), find) if narrows else self.whole_window()
        for stored, _ in window.regions(self.input_region(region), self.geometry.axes):
            yield VALUES, stored

    def apply(self, region: Region, inputs: Inputs, target: Target, limit: float) -> Result:
        return Evaluation(self, region, inputs, target).result(limit)

    def read_positions(self, region: Region, inputs: Inputs) -> list[Array]:
        """As kernels take them: between cells, the numbers of the target cells."""
        found, dtypes = [], (spec.position for spec in self.spec.stencils)
        for k, (part, dtype) in enumerate(zip(self.position_regions(region), dtypes, strict=True)):
            if self.method.takes_cells:
                found.append(
                    cells := inputs.context.host.take((self.owner, k), (1, *shape_of(part)), dtype)
                )
                cells.flat = sum(x.start for x in part) + np.arange(cells.size)
            else:
                found.append(inputs.positions(k, part, dtype))
        return found

    def outermost_positions(self) -> list[Array] | None:
        """A few to `probe`, if all the others are known to lie between them."""
        return None

    def as_given(self, positions: Sequence[Array]) -> list[Array]:
        """The positions that a kernel's stand for."""
        pairs = zip(positions, self.axes, strict=True)
        return [x if axis.cells is None else axis.cells.centres[x] for x, axis in pairs]

    def check(self, positions: list[Array], nodes: Array | None) -> Array:
        """Their `probe`, unless the rules or the output's type cannot allow one of them."""
        probed = self.probe(positions, nodes)
        if (at := fills.first_forbidden(probed)) is not None:
            found = self.as_given([np.broadcast_to(x, probed.shape)[at] for x in positions])
            pairs = zip(self.axes, found, strict=True)
            place = ", ".join(f"{axis.name} = {axis.show(x.item())}" for axis, x in pairs)
            is_named = all(axis.name for axis in self.axes)
            point = f"the position {place}" if is_named else "a point of the target"
            raise OffGridError(f"{point} is off the grid, and off_grid is 'error'")
        if not self._has_fill and np.isnan(probed).any():
            raise OffGridError(
                f"some positions are off the grid or NaN, and {self.dtype} has no missing value "
                "to put there; set off_grid to a number or to clamp"
            )
        return probed

    def probe(
        self, positions: list[Array], nodes: Array | None, off_grids: Sequence[Any] = ()
    ) -> Array:
        """The coded output for values that are all 0, with size 1 wherever nothing else varies.

        `off_grids` replace the axes' own rules.
        """
        own = (axis.rules.off_grid for axis in self.axes)
        off_grids = off_grids or [0 if fills.is_numeric(x) else x for x in own]
        if (key := repr(off_grids)) not in self._probes:
            pairs = zip(self.axes, off_grids, strict=True)
            axes = [x._replace(rules=x.rules._replace(off_grid=rule)) for x, rule in pairs]
            encoding = Encoding(np.dtype(self.spec.stencils[0].weight))
            self._probes[key] = type(self)(self.layout, axes, self.method, encoding, Treatment())
        return self._probes[key]._apply_to_zeros(positions, nodes)

    def _apply_to_zeros(self, positions: list[Array], nodes: Array | None) -> Array:
        geometry, shapes = self.stacked.geometry, [x.shape for x in positions]
        shapes += [] if nodes is None else [geometry.batch_shape(nodes.shape)]
        out = np.empty(np.broadcast_shapes(*shapes), self.dtype)
        sizes = dict(zip(geometry.axes, self.spec.sizes, strict=True))
        shape = [sizes.get(dim, 1) for dim in range(len(sizes) + len(geometry.batch))]
        if out.size:
            zeros = np.broadcast_to(self.dtype.type(0), shape)
            CpuKernel(self.stacked).launch(Call(zeros, positions, out, nodes), 1)
        return out

    def position_regions(self, region: Region) -> list[Region]:
        return [
            tuple(x if size > 1 else slice(0, size) for x, size in zip(region, shape, strict=True))
            for shape in self.layout.position_shapes
        ]

    def input_region(self, region: Region) -> Region:
        """A region's members of the batch, and the whole of each axis."""
        parts = dict(zip(self.geometry.sources, region, strict=True))
        parts |= zip(self.geometry.axes, whole(tuple(x.size for x in self.axes)), strict=True)
        return tuple(parts[dim] for dim in range(len(self.axes) + len(self.geometry.batch)))

    def passes(self, positions: list[Array], inputs: Inputs, most: float) -> Iterator[ReadPass]:
        edges = tuple(inputs.edges[axis] for axis in self.geometry.axes)
        is_one_chunk = math.prod(self.spec.sizes) <= most and all(len(x) == 2 for x in edges)
        # Positions that are on a GPU are not looked at.
        if not all(isinstance(x, np.ndarray) for x in positions):
            return iter([ReadPass(self.whole_window())])
        if is_one_chunk:
            return iter([ReadPass(self._window_of_one_chunk(positions))])
        return self._read_passes([x[0, ...] for x in positions], edges, most)


def _blend_of(
    method: Method, stencils: Sequence[StencilSpec], out: Encoding, treatment: Treatment
) -> Blend:
    """What a method ignores is left out, so that it compiles no second kernel."""
    dtype, parts = out.stored, 1 + (out.stored.kind == "c")
    word = np.dtype(f"{'u' if method.copies_bits else 'f'}{dtype.itemsize // parts}").type
    taps, weights = tuple(x.taps for x in stencils), max(x.weight_count for x in stencils)
    own = next((x.method for x in stencils if x.method.blend), None)
    skips = treatment.skips and method.width != 1
    blend = Blend(
        word, parts, taps, weights, skips, own, min_valid=treatment.min_valid if skips else 0
    )
    blend = blend._replace(sparse=method.sparse)
    if method.pick:
        word = word if dtype.char in "e?" else dtype.type
        markers = tuple(map(int, out.missing))
        return blend._replace(word=word, own=method, half=dtype.char == "e", markers=markers)
    if method.adds:
        return blend._replace(own=method)
    return blend if method.copies_bits or parts > 1 else blend._replace(turn=treatment.turn)
