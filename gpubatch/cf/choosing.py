"""Decides which variables a job interpolates, and which of its steps each takes."""

from typing import TYPE_CHECKING

from gpubatch.cf import conventions, roles, times
from gpubatch.cf.axes import AxisKind, ResolvedAxis
from gpubatch.cf.fields import steps_among
from gpubatch.cf.variable import Dataset, Variable
from gpubatch.config.schema import Operation
from gpubatch.errors import JobRefusedError

if TYPE_CHECKING:
    from gpubatch.cf.horizontal.step import Horizontal

NODES, BOUNDS = "it holds an axis's nodes or positions", "it holds the old cells' bounds"
OLD_GRID = "it describes the old grid"


def choose(
    job: Operation,
    names: list[str] | None,
    source: Dataset,
    axes: list[ResolvedAxis],
    horizontal: "Horizontal | None",
) -> tuple[dict[Variable, roles.Handling], dict[str, str]]:
    """The variables to interpolate, and why each of the others cannot be."""
    for name in job.method if isinstance(job.method, dict) else ():
        source.require(name, "method")
    named = [source.require(name, "input.variables") for name in names or ()]
    chosen, reasons, bounds = {}, dict[str, str](), conventions.bounds_variables(source)
    hints = [f"input.group may name one of {', '.join(source.groups)}"] if source.groups else []
    steps, old_grid = steps_among(axes, source), set[str]()
    if horizontal:
        old_grid = horizontal.survey(named or [*source.variables.values()], axes)
    for name, x in source.variables.items():
        own, reason = _steps_of(x, axes, steps, horizontal if x in named or not named else None)
        if name in old_grid:
            reason = OLD_GRID
        elif x not in named:
            is_nodes = any(x in y.uses and (y in own or x is y.labels or reason) for y in axes)
            reason = NODES if is_nodes else BOUNDS if name in bounds else reason
        if not reason and (x in named or not named):
            handling = roles.handling_of(job, x, own, source)
            if reason := roles.why_not_divisible(x, handling, source):
                hints.append(f"'{name}' is left out, since {reason}")
            else:
                chosen[x] = handling
        if reason and x in named:
            is_lost = horizontal and not horizontal.dims
            problem = horizontal.why_none() if horizontal and is_lost else reason
            raise JobRefusedError(f"input.variables: cannot interpolate '{name}': {problem}")
        reasons |= {name: reason} if reason else {}
    if idle := [x.dim for x in axes if not any(x in y.methods for y in chosen.values())]:
        problem = f"the input has no numeric variable to interpolate along {' and '.join(idle)}"
        raise JobRefusedError("; ".join([problem, *hints]))
    return {x: chosen[x] for x in named or chosen}, reasons


def _steps_of(
    variable: Variable,
    axes: list[ResolvedAxis],
    steps: list[list[ResolvedAxis]],
    horizontal: "Horizontal | None",
) -> tuple[list[AxisKind], str | None]:
    """Those that it has in full, and why it cannot be interpolated, if so."""
    touched = [x for step in steps if any(y.dim in variable.dims for y in step) for x in step]
    own: list[AxisKind] = [axis for axis in axes if axis in touched]
    if horizontal and (located := horizontal.grid_of(variable)):
        own.append(horizontal.kind_of(located))
    elif horizontal and horizontal.dims & set(variable.dims):
        return own, "it has only part of a grid"
    wanted = touched if own else axes
    if lacking := [dim for axis in wanted for dim in axis.needs if dim not in variable.dims]:
        return own, f"it lacks the dimension '{lacking[0]}'"
    is_decoded_time = variable.data.dtype.kind in "MmO" and times.is_time(variable)
    if not (variable.is_numeric or is_decoded_time):
        return own, "it is not numeric"
    return own, None if own else "it is on no grid"
