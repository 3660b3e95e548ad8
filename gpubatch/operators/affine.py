"""Interpolates at the positions that a matrix gives, and perhaps a field of displacements."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpubatch.arrays import Array, Edges, Region, Shape
from gpubatch.arrays.encoding import Encoding
from gpubatch.arrays.geometry import Arrangement, Geometry
from gpubatch.arrays.regions import clipped, pieces, regular_edges, shape_of, whole, within
from gpubatch.backends.cpu.inspection import first_nodes
from gpubatch.backends.registry import backend_of
from gpubatch.formulas.spec import Method, Treatment
from gpubatch.operators import affine_map
from gpubatch.operators.axis_table import AxisSpec
from gpubatch.operators.contract import VALUES, Inputs, Missing, Result, Target
from gpubatch.operators.placement import Forwarded
from gpubatch.operators.stencil import StencilOperator
from gpubatch.operators.windows import ReadPass, Window, chunk_pieces, dense_window, only_touched
from gpubatch.planning.blocks import shrink
from gpubatch.planning.workload import Extra, Workload

MATRICES, DISPLACEMENT = range(2)  # the numbers of its inputs

_CUBE_POINTS = 2**21  # in a chunk of an output that is turned against its input
_TILE_POINTS = 2**14, 2**18  # the fewest that repay a call, and the most that stay in the cache
_TILES_PER_SLAB = 32  # at least, for the positions and temporary arrays of a displacement
_SHORTEST_ROW = 16  # whose starts take little memory
_POSITION_BYTES = 8  # for each point: those, or a probe


class AffineMap(NamedTuple):
    """Where the output's points are in the input. All is in the order of the values' dimensions."""

    axes: Shape
    shape: Shape  # of the output
    matrices: Array  # led by the output's dimensions, with size 1 where one matrix serves
    displaced: Shape | None = None  # the shape of the displacement, likewise, without components
    components: Shape = ()  # which of those belongs to each axis

    @property
    def layout(self) -> Arrangement:
        dims = range(len(self.shape))
        own = np.broadcast_shapes(self.matrices.shape[:-2], self.displaced or ())
        shape = tuple(self.shape[k] if k in self.axes else own[k] for k in dims)
        geometry = Geometry(self.axes, tuple(None if k in self.axes else k for k in dims))
        return Arrangement(geometry, (shape,) * len(self.axes), self.shape)

    def box(self, region: Region) -> Region:
        return tuple(region[k] for k in self.axes)

    def matrices_of(self, region: Region) -> Array:
        pairs = zip(region, self.matrices.shape, strict=False)
        return self.matrices[tuple(x if size > 1 else slice(1) for x, size in pairs)]


class Affine(StencilOperator):
    """Kernels add up its positions. Displaced ones are made on the host, a tile at a time.

    It holds its matrices, and names them in `needs` only so that a change in them is noticed.
    """

    def __init__(
        self,
        layout: Arrangement,
        axes: Sequence[AxisSpec],
        method: Method,
        out: Encoding,
        treatment: Treatment,
        mapping: AffineMap,
    ) -> None:
        super().__init__(layout, axes, method, out, treatment)
        self.mapping, self.arity = mapping, 1 + (mapping.displaced is not None)
        self._varying = [k for k, n in enumerate(layout.position_shapes[0]) if n > 1]
        count = len(mapping.axes)
        self._linear = abs(mapping.matrices[..., :-1]).reshape(-1, count, count).max(0, initial=0)
        self._is_separable = np.count_nonzero(self._linear) == count

    def workload(self, chunks: Shape) -> Workload:
        work, axes, sizes = super().workload(chunks), self.mapping.axes, self.spec.sizes
        linear = self._linear
        if not self._is_separable:  # a cube has the tightest window for its size
            sides = np.full(len(axes), 2 ** int(math.log2(_CUBE_POINTS) / len(axes)))
        else:
            sides = np.ceil(np.take(chunks, axes)[linear.argmax(0)] / linear.max(0))
        sides = np.clip(sides, 1, [max(1, self.shape[k]) for k in axes])
        window = np.minimum(linear @ sides + self.spec.blend.taps, sizes).prod()
        count = math.prod(self.shape[k] / side for k, side in zip(axes, sides, strict=True))
        natural = dict(zip(axes, map(int, sides), strict=True))
        is_one_chunk = all(chunks[k] >= size for k, size in zip(axes, sizes, strict=True))
        member = tuple(
            max(1, self.shape[k]) if k in axes else n for k, n in enumerate(work.natural)
        )
        return work._replace(
            natural=tuple(natural.get(k, n) for k, n in enumerate(work.natural)),
            covering=member * is_one_chunk,
            scaling=axes,
            expected_bytes=math.ceil(work.itemsize * window * count),
            extras=(
                Extra.over(self.layout.position_shapes[0], _POSITION_BYTES),
                Extra.over(self.shape, work.itemsize),
            ),
        )

    def needs(self, region: Region, inputs: Inputs) -> Iterator[tuple[int, Region]]:
        yield MATRICES, region
        window = self.whole_window()
        if self.mapping.displaced is not None:
            yield DISPLACEMENT, self._displacement_region(region)
        if self.mapping.displaced is None or inputs.knows(DISPLACEMENT):
            window = self._touched(self._window_of(region, inputs), region, inputs.edges)
        for stored, _ in window.regions(self.input_region(region), self.mapping.axes):
            yield VALUES, stored

    def apply(self, region: Region, inputs: Inputs, target: Target, limit: float) -> Result:
        stack, count = len(target.encodings), len(target.pieces)
        missing, tile = np.zeros((stack, count, len(Missing())), int), self._tile_shape(region)
        for part, window in self._parts(region, inputs, limit / stack / self.dtype.itemsize):
            held = self._hold(inputs, part, window)
            for each in _cut(part, tile):
                held.window = self._window_of(each, inputs)
                shared = {k: x for k, y in enumerate(target.pieces) if (x := _overlap(y, each))}
                if each == region:
                    return super().apply(each, held, target, math.inf)
                shape, dtype = (stack, *shape_of(each)), target.memory.dtype
                memory = inputs.context.values.take((self, "tile"), shape, dtype)
                own = Target(memory, target.encodings, [*shared.values()])
                values, counts, _ = super().apply(each, held, own, math.inf)
                target.memory[:, *within(each, region)] = values
                if counts:
                    missing[:, [*shared]] += np.reshape(counts, (stack, len(shared), -1))
        return Result(target.memory, [Missing(*x) for row in missing.tolist() for x in row])

    def passes(self, positions: list[Array], inputs: Inputs, most: float) -> Iterator[ReadPass]:
        assert isinstance(inputs, _Held)
        return iter([ReadPass(inputs.window)])

    def read_positions(self, region: Region, inputs: Inputs) -> list[Array]:
        """Unless they are displaced or few, as two terms: a row's start, and the steps along it."""
        (part, *_), mapping, starts, steps = self.position_regions(region), self.mapping, [], []
        matrices, indices = (
            mapping.matrices_of(region)[None],
            np.ix_([0], *(np.r_[x] for x in part)),
        )
        for *factors, offset in np.moveaxis(matrices, (-2, -1), (0, 1)):
            *outer, (factor, last) = zip(factors, mapping.axes, strict=True)
            starts.append(sum((x * indices[1 + k] if x.any() else x for x, k in outer), offset))
            is_left_out = self._is_separable and not factor.any()
            steps.append(factor if is_left_out else factor * indices[1 + last])
        terms = [*starts, *steps]
        if mapping.displaced is not None:
            moves = self._displacements(region, inputs)
            return [x + moves[..., k] for k, x in enumerate(self.as_given(terms))]
        return self.as_given(terms) if self._is_separable else terms

    def outermost_positions(self) -> list[Array] | None:
        if self.mapping.displaced is not None:
            return None
        ends = affine_map.bounds(self.mapping.matrices, self.mapping.box(whole(self.shape)))
        shape = [2 if k == self.mapping.axes[-1] else 1 for k in range(len(self.shape))]
        return [np.reshape(x, (1, *shape)) for x in zip(*ends, strict=True)]

    def as_given(self, positions: Sequence[Array]) -> list[Array]:
        count = len(self.axes)
        return [sum(positions[k + count :: count], positions[k]) for k in range(count)]

    def probe(
        self, positions: list[Array], nodes: Array | None, off_grids: Sequence[object] = ()
    ) -> Array:
        """A probe is given its positions, so it is a plain stencil operator."""
        if not (plain := self._probes.get("")):
            given = self.layout, self.axes, self.method, self.encoding, Treatment()
            plain = self._probes[""] = StencilOperator(*given)
        return plain.probe(positions, nodes, off_grids)

    def _hold(self, inputs: Inputs, part: Region, window: Window) -> "_Held":
        return _Held(self, inputs, part, self._touched(window, part, inputs.edges))

    def _tile_shape(self, region: Region) -> Shape:
        """Members that share positions go together, and rows stay long."""
        shape, (fewest, most) = shape_of(region), _TILE_POINTS
        points = math.prod(shape[k] for k in self._varying)
        *outer, row = (shape[k] for k in self.mapping.axes)
        are_steps_few = points <= math.prod(outer) * max(most, points // _SHORTEST_ROW)
        if self.mapping.displaced is None and row >= _SHORTEST_ROW and are_steps_few:
            return shape
        points = min(max(points // _TILES_PER_SLAB, fewest), most)

        def fits(tile: Shape) -> bool:
            return math.prod(tile[k] for k in self._varying) <= points

        members = [k for k in self._varying if k not in self.mapping.axes]
        shape = shrink(shape, (1,) * len(shape), members, fits)
        while not fits(shape):
            longest = max(self._varying, key=shape.__getitem__)
            shape = tuple(-(-n // 2) if k == longest else n for k, n in enumerate(shape))
        return shape

    def _parts(
        self, region: Region, inputs: Inputs, most: float
    ) -> Iterator[tuple[Region, Window]]:
        """A region, halved until each part needs at most `most` values."""
        window, shape = self._window_of(region, inputs), shape_of(region)
        size = math.prod(window.array_shape(region, self.mapping.axes))
        dim = max(self._varying, key=shape.__getitem__, default=None)
        if size <= most or dim is None or shape[dim] == 1:
            yield region, window
            return
        start, stop = region[dim].start, region[dim].stop
        for ends in itertools.pairwise((start, (start + stop) // 2, stop)):
            yield from self._parts(clipped(region, dim, *ends), inputs, most)

    def _window_of(self, region: Region, inputs: Inputs) -> Window:
        """The box of nodes round a region's corners, widened by the most that it is displaced."""
        mapping, taps = self.mapping, self.spec.blend.taps
        low, high = affine_map.bounds(mapping.matrices_of(region), mapping.box(region))
        if mapping.displaced is not None:
            least, most = self._displacement_range(region, inputs)
            low, high = low + least - affine_map.SLACK, high + most + affine_map.SLACK
        starts, stops = [], []
        for axis, table, ends in zip(self.axes, self.tables, np.c_[low, high], strict=True):
            is_off = ends[1] <= -1 or ends[0] >= axis.size
            if np.isnan(ends).any() or (is_off and not axis.rules.edge):
                return Window((0,) * len(taps), taps)
            ends = ends.clip(0, axis.size - 1)
            first, last = first_nodes(table.stencil, table.parameters, table.size, ends).tolist()
            starts.append(first)
            stops.append(last + table.stencil.taps)
        return dense_window(self.tables, starts, stops)

    def _touched(self, window: Window, region: Region, edges: Edges, margin: int = 0) -> Window:
        """Without the stored chunks in the corners that a turned region leaves."""
        mapping, has_edge = self.mapping, any(axis.rules.edge for axis in self.axes)
        if not window.reads or mapping.displaced is not None or has_edge:
            return window
        stops = np.add(window.origins, window.shape).tolist()
        along = (edges[k] for k in mapping.axes)
        cut = list(map(chunk_pieces, self.tables, along, window.origins, stops))
        if all(len(x) == 1 for x in cut):
            return window
        ends = [[(x.stored.start, x.stored.stop - 1) for x in each] for each in cut]
        boxes = np.array(list(itertools.product(*ends)))
        reach = np.maximum(np.subtract(self.spec.blend.taps, 1), 0.5) + margin
        lows, highs = boxes[..., 0] - reach, boxes[..., 1] + reach
        met = affine_map.meets(mapping.matrices_of(region), mapping.box(region), lows, highs)
        return only_touched(window, cut, [met.reshape([len(x) for x in cut])])

    def _in_displacement(self, dim: int, indices: Array) -> Array:
        """Where indices of the output are in the displacement, whose corners are the same."""
        assert self.mapping.displaced is not None
        return np.asarray(indices * (self.mapping.displaced[dim] - 1) / max(1, self.shape[dim] - 1))

    def _displacement_region(self, region: Region) -> Region:
        ends = (
            self._in_displacement(k, np.array([x.start, x.stop - 1])) for k, x in enumerate(region)
        )
        return tuple(slice(math.floor(low), math.ceil(high) + 1) for low, high in ends)

    def _stored_displacement(self, part: Region, inputs: Inputs) -> Array:
        if isinstance(inputs, _Held):
            inputs = inputs.inputs
        stored = inputs.positions(DISPLACEMENT, part, np.float64)
        return np.asarray(backend_of(stored).to_host(stored)[0][..., self.mapping.components])

    def _displacement_range(self, region: Region, inputs: Inputs) -> tuple[Array, Array]:
        """Of each component, or NaN where all are missing."""
        least = most = np.full(len(self.axes), np.nan)
        part = self._displacement_region(region)
        for each in _cut(part, self._tile_shape(part)):
            moves = self._stored_displacement(each, inputs).reshape(-1, len(least))
            least = np.fmin(least, np.fmin.reduce(moves))
            most = np.fmax(most, np.fmax.reduce(moves))
        return least, most

    def _displacements(self, region: Region, inputs: Inputs) -> Array:
        moves = self._stored_displacement(part := self._displacement_region(region), inputs)
        for dim in (k for k in self.mapping.axes if moves.shape[k] > 1):
            at = self._in_displacement(dim, np.r_[region[dim]])
            if (fractions := at % 1).any() or len(at) != moves.shape[dim]:
                low, high = (
                    moves.take(x(at).astype(int) - part[dim].start, dim)
                    for x in (np.floor, np.ceil)
                )
                moves = low + fractions.reshape(-1, *[1] * (moves.ndim - 1 - dim)) * (high - low)
        return moves


class _Held(Forwarded):
    """The values in the window of a part of the output, as the inputs of each of its tiles."""

    window: Window  # of the tile at hand

    def __init__(self, operator: Affine, inputs: Inputs, part: Region, window: Window) -> None:
        super().__init__(inputs)
        axes, batch = operator.mapping.axes, operator.input_region(part)
        box = {k: slice(at, at + n) for k, at, n in zip(axes, *window[:2], strict=True)}
        self._region = tuple(box.get(k, x) for k, x in enumerate(batch))
        is_dense = [x for x, _ in window.regions(batch, axes)] == [self._region]
        if (values := inputs.view(self._region) if is_dense else None) is None:
            shape, dtype = (len(self.encodings), *shape_of(self._region)), self.encodings[0].stored
            values = self.context.values.take((operator, "window"), shape, dtype)
            window.fill(values, batch, axes, inputs.read)
        self._values: Array = values

    def view(self, region: Region) -> Array | None:
        is_in_place = self.context.is_resident or self.context.host is self.context.device
        is_in_place |= region == self._region
        return self._values[:, *within(region, self._region)] if is_in_place else None

    def read(self, region: Region, out: Array) -> None:
        out[...] = self._values[:, *within(region, self._region)]


def _cut(region: Region, tile: Shape) -> Iterator[Region]:
    edges = regular_edges(shape_of(region), tile)
    moved = tuple(along + x.start for along, x in zip(edges, region, strict=True))
    return (piece for _, piece in pieces(region, moved))


def _overlap(one: Region, other: Region) -> Region | None:
    pairs = zip(one, other, strict=True)
    found = tuple(slice(max(x.start, y.start), min(x.stop, y.stop)) for x, y in pairs)
    return found if all(x.start < x.stop for x in found) else None
