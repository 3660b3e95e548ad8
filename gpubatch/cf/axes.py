"""An axis of a job, once its nodes, positions and rules are known."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from gpubatch.arrays import Array
from gpubatch.cf import times
from gpubatch.cf.conclusions import Conclusion
from gpubatch.cf.geography import LATITUDE, Geographic
from gpubatch.cf.levels import Columns
from gpubatch.cf.variable import Dataset, Variable, numbered_dims
from gpubatch.errors import JobRefusedError, suggest
from gpubatch.formulas.spec import Method
from gpubatch.operators.axis_table import AxisSpec, ColumnNodes, Rules
from gpubatch.operators.cells import Cells

CURVILINEAR = "a curvilinear or scattered grid needs `grid` in place of `axes`"
MOST_INSPECTED = 10**6  # bytes of positions that are read before the work starts


@dataclass(frozen=True, eq=False)
class AxisKind:
    """What the rules about methods and metadata ask of an axis, or of a whole grid."""

    dim: str
    _: KW_ONLY
    node_attrs: Mapping[str, Any] = field(default_factory=dict)
    columns: Columns | None = None
    timeline: times.Timeline | None = None  # of nodes and positions that are ticks
    method: str | None = None  # its own
    place: Geographic | None = None
    is_off_the_map: bool = False
    are_periods: bool = False  # its positions, of the calendar
    antialias: bool = False
    covers: tuple[str, ...] = ()  # the dimensions of a grid


@dataclass(frozen=True, eq=False)
class ResolvedAxis(AxisKind):
    nodes: Array | None  # None for 0..n-1, and where there are columns
    positions: Variable
    labels: Variable  # the positions as the output records them
    rules: Rules
    source_dataset: Dataset | None = None  # of the positions, unless the job lists them
    uses: frozenset[Variable] = frozenset()
    has_own_rule: bool = False  # whether the job said what happens off this axis's grid
    # Looked for only if the job has a method between cells.
    node_bounds: Array | None = None
    position_bounds: Array | None = None
    label_bounds: Variable | None = None
    are_instants: bool = False  # its nodes
    conclusions: tuple[Conclusion, ...] = ()

    @property
    def pole(self) -> float:
        return self.place.turn / 4 if self.place and self.place.kind == LATITUDE else 0

    @property
    def is_flipped(self) -> bool:
        return self.positions.conversion[0] < 0

    @property
    def needs(self) -> list[str]:
        """The dimensions that a variable must have to be interpolated along this axis."""
        terms = self.columns.terms.values() if self.columns else ()
        return [self.dim, *(dim for term in terms for dim in term.dims)]

    def spec(self, values: Variable, method: Method) -> AxisSpec:
        nodes: Array | ColumnNodes | None = self.nodes
        cells = None
        if method.takes_cells:
            bounds = self.node_bounds, self.position_bounds
            cells = Cells(self.positions.read().ravel(), *bounds, self.pole, self.are_instants)
        if columns := self.columns:
            shape = tuple(size if dim in self.needs else 1 for dim, size in values.sizes.items())
            nodes = ColumnNodes(shape, columns.dtype, method.takes_cells and bool(columns.bounds))
        size, dtype = values.sizes[self.dim], self.positions.dtype
        return AxisSpec(self.dim, size, nodes, dtype, self.rules, cells, self.show)

    @property
    def show(self) -> Callable[[Any], str]:
        return self.timeline.show if self.timeline else "{:g}".format

    def describe(self, numbers: Array) -> str:
        return described(numbers, self.show)


def find_dim(name: str, source: Dataset, key: str) -> str:
    """The dimension that a job calls by name, or by number where dimensions have no names."""
    if name in source.dims:
        return name
    unnamed = numbered_dims(source.numbered_rank)
    numbers = {
        str(k): unnamed[k] for k in range(-len(unnamed), len(unnamed)) if unnamed[k] in source.dims
    }
    if name in numbers:
        return numbers[name]
    if name in source.variables:
        dims = source.variables[name].dims
        remedy = CURVILINEAR if len(dims) > 1 else f"name its dimension, and set `from: {name}`"
        raise JobRefusedError(
            f"{key}: '{name}' is a variable over {dims}, not a dimension; {remedy}"
        )
    choices = [dim for dim in source.dims if dim not in unnamed] + [
        x for x in numbers if x.isdecimal()
    ]
    raise JobRefusedError(f"{key}: there is no dimension '{name}'. {suggest(name, choices)}")


def described(numbers: Array, show: Callable[[Any], str] = "{:g}".format) -> str:
    valid = numbers[(numbers == numbers) & (numbers != times.NOT_A_TIME)]
    return f"{show(valid.min())} to {show(valid.max())}" if valid.size else "all missing"
