"""Chooses the kind of operator for a method and its axes."""

from collections.abc import Sequence

from gpubatch.arrays.encoding import Encoding
from gpubatch.arrays.geometry import Arrangement
from gpubatch.formulas.methods import result_type
from gpubatch.formulas.spec import Method, Treatment
from gpubatch.operators.along_axes import AlongAxes
from gpubatch.operators.antialias import Antialiased, AntialiasOperator
from gpubatch.operators.axis_table import AxisSpec, ColumnNodes
from gpubatch.operators.cells import check_grid
from gpubatch.operators.column import ColumnOperator
from gpubatch.operators.spline import SplineOperator
from gpubatch.operators.stencil import StencilOperator
from gpubatch.operators.weights import WeightsOperator


def operator_for(
    layout: Arrangement,
    axes: Sequence[AxisSpec],
    method: Method,
    values: Encoding,
    treatment: Treatment,
) -> AlongAxes:
    kind: type[AlongAxes] = SplineOperator if method.prefiltered else StencilOperator
    if method.takes_cells:
        check_grid(method, layout)
        kind = AntialiasOperator if isinstance(method, Antialiased) else WeightsOperator
    if any(isinstance(axis.nodes, ColumnNodes) for axis in axes):
        if method.needs_even:
            raise ValueError(f"{method} needs even nodes that all columns share; cubic takes any")
        kind = ColumnOperator
    return kind(layout, axes, method, computed_encoding(values, method), treatment)


def computed_encoding(values: Encoding, method: Method) -> Encoding:
    dtype = result_type(values.floating if values.packed else values.stored, method)
    return Encoding(dtype, () if dtype.kind in "fc" else values.missing)
