"""The table of methods, and the types that they compute in."""

from typing import Any

import numpy as np

from gpubatch.arrays import DType
from gpubatch.arrays.encoding import floating_type
from gpubatch.errors import suggest
from gpubatch.formulas import spline, stencils, windowed
from gpubatch.formulas.mode import build_mode
from gpubatch.formulas.monotone import build_monotone
from gpubatch.formulas.spec import Method

_ONE_NODE = Method("one node", 1, stencils.one_node)
_TWO_NODES: dict[str, Any] = {"min_nodes": 2, "fallback": _ONE_NODE}
_LINEAR = Method("linear", 2, stencils.linear, **_TWO_NODES)
_THREE_NODES: dict[str, Any] = {"min_nodes": 3, "fallback": _LINEAR, "can_skip": False}
_SHORT_SPLINE = Method("spline on two nodes", 2, spline.on_two_nodes, **_TWO_NODES)
_SPLINE: dict[str, Any] = _THREE_NODES | {"fallback": _SHORT_SPLINE}
PREFILTER = Method("prefilter", 2 * spline.RADIUS + 1, spline.prefilter)
_UNLISTED = {method.name: method for method in (_ONE_NODE, _SHORT_SPLINE, PREFILTER)}

_TABLE = (
    Method("nearest", 1, stencils.nearest, **_TWO_NODES),
    Method("lower", 1, stencils.lower, **_TWO_NODES),
    _LINEAR,
    Method("cosine", 2, stencils.cosine, **_TWO_NODES),
    Method("cubic", 4, stencils.cubic, **_THREE_NODES),
    Method("pchip", 4, stencils.pchip, build_monotone, max_axes=1, **_THREE_NODES),
    Method("spline", 4, spline.spline, needs_even=True, prefiltered=True, **_SPLINE),
    Method("lanczos", 6, windowed.lanczos, needs_even=True, **_THREE_NODES),
    Method("sinc", 16, windowed.sinc, max_axes=1, needs_even=True, **_THREE_NODES),
    Method("conservative", None),
    Method("sum", None, adds=True),
    Method("mode", None, pick=build_mode),
)
METHODS = {method.name: method for method in _TABLE}


def method_named(name: str) -> Method:
    if name not in METHODS:
        raise ValueError(f"{name!r} is not a method. {suggest(name, METHODS)}")
    return METHODS[name]


def registered(name: str) -> Method:
    return (METHODS | _UNLISTED)[name]


def why_unsupported(method: Method, axes: int, *, skips: bool = False) -> str | None:
    if skips and not method.can_skip:
        return f"{method} cannot skip missing values; linear can"
    if axes > method.max_axes == 1:
        return f"{method} works along one axis, not {axes}; use cubic, or one axis at a time"
    return f"{axes} axes, where {method.max_axes} is the most" if axes > method.max_axes else None


def result_type(dtype: DType, method: Method) -> DType:
    floating = floating_type(dtype)
    if method.pick and dtype.kind == "c":
        raise TypeError(f"{method} needs values that have an order, not {dtype}")
    return np.dtype(dtype.newbyteorder("=")) if method.copies_bits else floating
