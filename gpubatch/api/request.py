"""A call of `approx1`, `approx2` or `approx3`, and its operator."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpubatch.api.arguments import as_array, is_lazy, on_host
from gpubatch.arrays.encoding import Encoding
from gpubatch.arrays.geometry import Arrangement, arrange, with_columns
from gpubatch.formulas.spec import Method, Treatment
from gpubatch.operators.along_axes import AlongAxes
from gpubatch.operators.axis_table import AxisSpec, ColumnNodes, Rules
from gpubatch.operators.cells import Cells
from gpubatch.operators.kinds import operator_for


class Request(NamedTuple):
    values: Any
    positions: Sequence[Any]
    axes: tuple[int, ...]
    nodes: Sequence[Any]
    rules: tuple[Rules, ...]
    method: Method
    skips: bool
    device: str | None = None  # that computes values which are on the host


def operator_of(
    request: Request, values: Any, given: list[Any], nodes: list[Any], columns: Any
) -> tuple[AlongAxes, list[int]]:
    """Also gives the number in the call of each of its axes. `given` are the positions."""
    geometry, shapes, out_shape = arrange(values.shape, tuple(x.shape for x in given), request.axes)
    if columns is not None:
        out_shape = with_columns(out_shape, values.shape, columns.shape, geometry.axes[0])
    order, axes = sorted(range(len(given)), key=geometry.axes.__getitem__), []
    for k in order:
        # Copies, because the operator may outlive the caller's use of its arrays.
        kind = copy.copy(nodes[k]) if columns is None else ColumnNodes(columns.shape, columns.dtype)
        cells = Cells(on_host(given[k], "pos").flatten()) if request.method.takes_cells else None
        dim, rules = geometry.axes[k], request.rules[k]
        axes.append(AxisSpec(f"dim_{dim}", values.shape[dim], kind, given[k].dtype, rules, cells))
    geometry = geometry._replace(axes=tuple(sorted(geometry.axes)))
    layout = Arrangement(geometry, tuple(shapes[k] for k in order), out_shape)
    stored = Encoding(values.dtype.newbyteorder("="))
    return operator_for(layout, axes, request.method, stored, Treatment(request.skips)), order


def times_as_numbers(nodes: Any, positions: Any, rules: Rules) -> tuple[Any, Any]:
    """Both as a timeline's ticks, if the nodes are times."""
    if nodes is not None and not hasattr(nodes, "dtype"):
        nodes = as_array(nodes, np, "nodes")
    if nodes is None or nodes.dtype.kind not in "Mm":
        return nodes, positions
    from gpubatch.cf.times import arrays_as_ticks

    nodes, positions = (x if is_lazy(x) else on_host(x, "pos") for x in (nodes, positions))
    if positions.dtype.kind != nodes.dtype.kind:
        raise TypeError(f"nodes are {nodes.dtype}, so positions must be too, not {positions.dtype}")
    return arrays_as_ticks(nodes, positions, rules)
