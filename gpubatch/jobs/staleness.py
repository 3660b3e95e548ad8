"""Which objects of an output are out of date, given how its inputs have changed."""

from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gpubatch.arrays import Region
from gpubatch.backends.registry import open_backend
from gpubatch.cf.fields import Field
from gpubatch.cf.variable import Variable
from gpubatch.execution.reading import Reader, parts_needed
from gpubatch.io.outputs.record import Entry, Record
from gpubatch.jobs.input_state import Changes
from gpubatch.jobs.prepare import Prepared


class Staleness(NamedTuple):
    keys: set[str]  # of chunks and metadata that differ from what the job gives now, or are new
    vanished: str | None = None  # a variable that some finished chunk read a lost chunk of


def staleness_of(prepared: Prepared, record: Record) -> Staleness:
    """It reads positions and copied variables, but no values."""
    record.load()
    group, earlier, vanished = prepared.identity.group, record.job.get("sources"), None
    written = record.entries | record.documents
    small = {key: (lambda x=content: x) for key, content in group.documents().items()}
    keys = {
        key
        for key, content in (group.copied_chunks() | small).items()
        if key not in written or Entry.of(content())[:2] != written[key][:2]
    }
    comparable = prepared.state.comparable_fields(earlier) if earlier else []
    changes = cache(lambda x: prepared.state.changes(x, earlier or {}))
    kept: dict[Any, dict[Any, Any]] = {}  # windows, for fields that have the same ones
    for field in prepared.contents.fields:
        objects = group.arrays[field.name].objects()
        if field not in comparable or not earlier:
            keys.update(key for key, _ in objects)
            continue
        found = {x: changes(x) for x in field.variables}
        shape = record.job["layout"][field.name][1]
        ends = _open_ends(field, shape, prepared.state.earlier_shape(field.values, earlier))
        is_same = not any(x.changed.any() for x in found.values()) and not any(ends)
        alike = (field.operator, *(x.tobytes() for x in field.values.edges))
        reader = Reader([field], open_backend("cpu").new_context(), kept.setdefault(alike, {}))
        for key, region in objects:
            if key not in written or _passes(region, dict(enumerate(shape)) | ends[1]):
                keys.add(key)
            elif not is_same:
                is_stale, lost = _looked_up(field, region, reader, found, ends[0])
                keys.update([key] * is_stale)
                vanished = vanished or lost
    return Staleness(keys, vanished)


def _looked_up(
    field: Field,
    region: Region,
    reader: Reader,
    changes: Mapping[Variable, Changes],
    ends: Mapping[int, int],
) -> tuple[bool, str | None]:
    """Whether what a region reads has changed, and a variable of which some has vanished."""
    is_stale = False
    for variable, part in parts_needed(field, region, reader):
        has_changed, has_vanished = changes[variable].within(part)
        if has_vanished:
            return True, variable.name
        is_stale |= has_changed or (variable is field.values and _passes(part, ends))
    return is_stale, None


def _open_ends(
    field: Field, output: list[int], values: list[int]
) -> tuple[dict[int, int], dict[int, int]]:
    """For each axis that has grown, its earlier last node; and the same for the output.

    What lay beside the end is no longer off the grid, and a cell that midpoints give has a new
    bound. Cells with bounds of their own, and instants, stay as they were.
    """
    nodes, positions = dict[int, int](), dict[int, int]()
    for step in field.steps:
        takes_cells = step.operator.method.takes_cells
        for axis, target in zip(step.axes, step.targets, strict=True):
            dim = field.values.dims.index(axis.dim)
            if not (takes_cells and (axis.are_instants or axis.node_bounds is not None)):
                nodes[dim] = values[dim]
            if takes_cells and axis.position_bounds is None:
                new = np.flatnonzero(np.isin(field.dims, target.dims)).tolist()
                positions |= {k: output[k] for k in new}
    return (
        {dim: n - 1 for dim, n in nodes.items() if n != field.values.shape[dim]},
        {dim: n - 1 for dim, n in positions.items() if n != field.shape[dim]},
    )


def _passes(region: Region, ends: Mapping[int, int]) -> bool:
    return any(region[dim].stop > end for dim, end in ends.items())
