"""Resolves a job's `axes` to nodes and positions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpubatch.errors import JobRefusedError, suggest
from gpubatch.job.ranges import Range, Spacing
from gpubatch.job.schema import Axis, Stored
from gpubatch.kernels.ruler import check_nodes
from gpubatch.labels import conventions
from gpubatch.labels.variable import LONE_ARRAY, Dataset, Variable

Opener: TypeAlias = Callable[[str, str], Dataset]  # takes a path, and the job's key for messages

_CURVILINEAR = "curvilinear and scattered source grids are not supported"


@dataclass(frozen=True, eq=False)
class ResolvedAxis:
    dim: str
    nodes: NDArray[Any] | None  # None for 0..n-1
    node_attrs: Mapping[str, Any]
    positions: Variable
    home: Dataset | None  # where the positions are stored, unless the job lists them
    uses: frozenset[Variable]
    is_circular: bool  # a longitude, unless the job says otherwise


def resolve_axes(axes: Mapping[str, Axis], source: Dataset, opener: Opener) -> list[ResolvedAxis]:
    dims = [find_dim(key, source, "axes") for key in axes]
    if len(set(dims)) < len(dims):
        raise JobRefusedError(f"axes: {' and '.join(axes)} are the same dimension")
    return [
        _resolve(f"axes.{key}", dim, axis, dims, source, opener)
        for dim, (key, axis) in zip(dims, axes.items(), strict=True)
    ]


def find_dim(name: str, source: Dataset, key: str) -> str:
    """The dimension that a job calls by name, or by number where dimensions have no names."""
    if name in source.dims:
        return name
    unnamed = max((v.dims for v in source.variables.values() if not v.named), key=len, default=())
    numbers = {str(number): unnamed[number] for number in range(-len(unnamed), len(unnamed))}
    if name in numbers:
        return numbers[name]
    if name in source.variables:
        dims = source.variables[name].dims
        remedy = _CURVILINEAR if len(dims) > 1 else f"name its dimension, and set `from: {name}`"
        raise JobRefusedError(
            f"{key}: '{name}' is a variable over {dims}, not a dimension; {remedy}"
        )
    choices = [dim for dim in source.dims if dim not in unnamed] + list(range(len(unnamed)))
    raise JobRefusedError(f"{key}: there is no dimension '{name}'. {suggest(name, choices)}")


def _resolve(
    key: str, dim: str, axis: Axis, dims: list[str], source: Dataset, opener: Opener
) -> ResolvedAxis:
    size = max(v.sizes[dim] for v in source.variables.values() if dim in v.dims)
    if size == 0:
        raise JobRefusedError(f"{key}: the dimension is empty")
    origin = source.coordinate(dim)
    if isinstance(axis.nodes, str | Stored):
        origin, _ = _look_up(axis.nodes, f"{key}.from", source, opener)
        _check_shared(origin, dim, dims, f"{key}.from", in_input=isinstance(axis.nodes, str))

    nodes: NDArray[Any] | None = None
    if isinstance(axis.nodes, Spacing | list):
        # The coordinate's units say nothing about nodes that the job gives.
        nodes = axis.nodes.take(size) if isinstance(axis.nodes, Spacing) else np.array(axis.nodes)
        origin = None
    elif origin is not None:
        _check_real(origin, f"{key}.from")
        nodes = origin.read()
    if nodes is not None:
        try:
            check_nodes(nodes, size)
        except ValueError as error:
            raise JobRefusedError(f"{key}: {error}") from None
    node_attrs = origin.attrs if origin is not None else {}

    home = None
    if isinstance(axis.to, Range | list):
        listed = axis.to.positions() if isinstance(axis.to, Range) else np.array(axis.to)
        floating = nodes is not None and nodes.dtype.kind == "f"
        positions = Variable(dim, (dim,), listed.astype(np.float64) if floating else listed)
    else:
        positions, home = _look_up(axis.to, f"{key}.to", source, opener)
        _check_real(positions, f"{key}.to")
    if clash := conventions.disagreement(node_attrs, positions.attrs):
        raise JobRefusedError(
            f"{key}: the nodes ({describe_range(nodes, size)}) and the positions "
            f"({describe_range(positions.read(), 0)}) state different {clash}. Convert one of them."
        )
    uses = frozenset(v for v in (origin, positions, source.coordinate(dim)) if v is not None)
    is_circular = conventions.is_longitude(node_attrs) and axis.period != "none"
    return ResolvedAxis(dim, nodes, node_attrs, positions, home, uses, is_circular)


def describe_range(numbers: NDArray[Any] | None, size: int) -> str:
    numbers = np.array([0, size - 1]) if numbers is None else numbers[numbers == numbers]
    return f"{numbers.min():g} to {numbers.max():g}" if numbers.size else "all missing"


def _look_up(
    reference: str | Stored, key: str, source: Dataset, opener: Opener
) -> tuple[Variable, Dataset]:
    if isinstance(reference, str):
        try:
            float(reference)
        except ValueError:
            return source.require(reference, key), source
        raise JobRefusedError(f"{key}: write a single number as a list, [{reference}]")
    home = opener(reference.path, f"{key}.path")
    return home.require(reference.variable or LONE_ARRAY, f"{key}.variable"), home


def _check_real(variable: Variable, key: str) -> None:
    if variable.data.dtype.kind not in "iuf":
        raise JobRefusedError(
            f"{key}: '{variable.name}' holds {variable.data.dtype}, not real numbers"
        )


def _check_shared(nodes: Variable, dim: str, dims: list[str], key: str, *, in_input: bool) -> None:
    if len(set(nodes.dims) & set(dims)) > 1:
        raise JobRefusedError(f"{key}: '{nodes.name}' varies over {nodes.dims}; {_CURVILINEAR}")
    if len(nodes.dims) > 1 or "formula_terms" in nodes.attrs:
        raise JobRefusedError(
            f"{key}: '{nodes.name}' gives each column its own nodes, which is not supported yet"
        )
    if in_input and nodes.named and nodes.dims != (dim,):
        raise JobRefusedError(f"{key}: '{nodes.name}' runs along {nodes.dims}, not '{dim}'")
