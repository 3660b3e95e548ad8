"""Checks a job against its data and plans it, before any cluster works on it."""

import copy
import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Self

import numpy as np

import gpubatch
from gpubatch.arrays import Shape
from gpubatch.cf.casting import stored_as
from gpubatch.cf.contents import Contents, resolve_contents
from gpubatch.cf.conventions import describing_variables
from gpubatch.cf.formula_terms import states_formula
from gpubatch.cf.masking import with_fill_declared, with_marker
from gpubatch.cf.ome import as_ome, with_background
from gpubatch.cf.roles import with_roles
from gpubatch.cf.selection import select
from gpubatch.cf.variable import Dataset, Variable
from gpubatch.config.loading import dump_job, settings_of
from gpubatch.config.schema import Job
from gpubatch.config.shared_schema import Stored
from gpubatch.config.values import SAMPLE_PREFIX
from gpubatch.errors import JobRefusedError
from gpubatch.execution.plan import Plan, plan_fields
from gpubatch.io.inputs.job_inputs import JobInputs
from gpubatch.io.location import Location
from gpubatch.io.objects import objects_at
from gpubatch.io.outputs.destination import check_apart, record_at
from gpubatch.io.outputs.group import Header, OutputGroup
from gpubatch.io.outputs.identity import Identity
from gpubatch.io.outputs.names import with_storable_names
from gpubatch.io.outputs.netcdf_file import FileRecord, parts_of
from gpubatch.io.outputs.netcdf_output import NetcdfGroup, without_moving_measures
from gpubatch.io.outputs.replacement import replacement_of
from gpubatch.io.outputs.zarr_output import ZarrGroup
from gpubatch.jobs.checks import check_fills, leaves_gaps
from gpubatch.jobs.earlier_outputs import first_change
from gpubatch.jobs.input_state import InputState
from gpubatch.jobs.report.page import check_report_path
from gpubatch.planning.blocks import count_blocks
from gpubatch.planning.workload import Limits

MAX_STORED_OBJECTS = 10**8
_RESERVED_SUFFIXES = (".replacement", ".weights", ".nc.parts")


type Cuts = Mapping[str, tuple[Shape, Shape | None]]  # chunks and shards, by array


class Prepared:
    """All that follows from a job and its data, whatever cluster runs it."""

    def __init__(self, job: Job, sources: JobInputs) -> None:
        self._job, self._sources = job, sources
        self.contents = contents = read_contents(job, sources)
        self.cuts: Cuts = {}  # those that an earlier output has settled
        group, names = lay_out(job, contents, {}), [field.name for field in contents.fields]
        read = [x for field in contents.fields for x in field.variables]
        read += [*contents.copied, *(x for axis in contents.axes for x in axis.uses)]
        read += contents.horizontal.uses if contents.horizontal else []
        renamed = {x.subject for x in contents.conclusions if x.rule == "renamed"}
        inputs = sources.take_fingerprints({x.name for x in read} | renamed, guarded_locations(job))
        self.state = InputState(contents, sources.stamp, inputs)
        settings = settings_of(job)
        if any(len(field.steps) > 1 for field in contents.fields):
            settings["the order of axes"] = list(job.axes)
        self.identity = Identity(
            settings,
            inputs,
            group,
            names,
            contents.conclusions,
            cache(partial(first_change, contents)),
            cache(self.state.as_record),
        )

    def chunked_as(self, record: Mapping[str, Any]) -> Self:
        """With a recorded output's chunks, if it is this job's. Defaults change as inputs grow."""
        ours, sharded = (
            self.identity.layout,
            self.identity.interpolated if self._job.output.shards else (),
        )
        cuts = {
            name: (tuple(chunks), tuple(unit) if name in sharded else None)
            for name, (_, _, chunks, unit) in record["layout"].items()
            if name in ours
            and len(chunks) == len(ours[name][2])
            and [chunks, unit] != ours[name][2:]
        }
        if not cuts or self.identity.difference_from(record, strictly=False):
            return self
        alike = copy.copy(self)
        alike.cuts = cuts
        alike.identity = self.identity._replace(group=lay_out(self._job, self.contents, cuts))
        return alike

    def changed_sources(self) -> dict[str, Any] | None:
        """What to record of the inputs, if a chunk that the job may read has since been altered."""
        stamps = self._sources.stamps_now()
        return self.state.doubted(self.identity.sources(), stamps) if stamps else None


def output_location(job: Job) -> Location:
    return Location(job.output.path, job.output.storage_options)


def chunks_location(job: Job) -> Location:
    """The folder that a run leases, and writes its chunks in."""
    return parts_of(output_location(job)) if job.output.is_netcdf else output_location(job)


def guarded_locations(job: Job) -> list[Location]:
    """Those that a run may change."""
    output = output_location(job)
    if job.output.is_netcdf:
        return [output, parts_of(output)]
    return [output] if output.is_remote else [output, replacement_of(output)]


def input_locations(job: Job) -> list[Location]:
    locations = [Location(job.input.path, job.input.storage_options)]
    locations += [Location(x.path, x.storage_options) for x in job.stores]
    return [location for location in locations if not location.path.startswith(SAMPLE_PREFIX)]


def check_targets(job: Job, *, report: Path | None) -> None:
    output, inputs = output_location(job), input_locations(job)
    for suffix in (
        x for x in _RESERVED_SUFFIXES if not output.is_remote and output.path.endswith(x)
    ):
        raise JobRefusedError(
            f"output.path: a name that ends in {suffix} is kept for the work of another output"
        )
    for location in guarded_locations(job):
        check_apart(location, inputs)
    if job.output.is_netcdf:
        FileRecord.at(output)
    record_at(objects_at(chunks_location(job)))
    if report:
        check_report_path(report, [Path(x.path) for x in (output, *inputs) if not x.is_remote])


def read_contents(job: Job, sources: JobInputs) -> Contents:
    marker, selection = job.input.missing_value, job.input.select
    whole = with_roles(sources.open(job.input, "input.path"), job)
    positions = {axis.to for axis in job.axes.values() if isinstance(axis.to, str)}
    positions |= set(job.transform.names if job.transform else ())
    data = set(whole.variables) - describing_variables(whole) - positions
    source = select(with_marker(whole, marker, data), selection)

    def open_beside(stored: Stored, key: str) -> Dataset:
        if stored.path == job.input.path:
            return source
        other = with_marker(sources.open(stored, key), marker, set())
        if key.startswith(("grid.to", "grid.weights")):
            return other
        # What goes with the input's own dimensions is chosen with them.
        variable = other.variables.get(stored.variable or "")
        dims = set(other.dims if not variable or states_formula(variable, other) else variable.dims)
        dims -= set(job.axes) if key.endswith(".to.path") else set()
        if key == "grid.from.path":
            other = _labelled_as(whole, other, dims & selection.keys())
        return select(
            other, {x: selection[x] for x in selection if x in dims and other.coordinate(x)}
        )

    job, concluded = with_background(job, source)
    contents = resolve_contents(
        job, source, open_beside, job.input.variables, leaves_gaps=leaves_gaps
    )
    fields = [stored_as(x, job.output.dtype, leaves_gaps) for x in contents.fields]
    for field in fields:
        check_fills(field)
    if job.output.is_netcdf:
        fields = list(map(without_moving_measures, fields))
    copied = [with_fill_declared(x) for x in contents.copied]
    concluded = contents.conclusions + concluded
    contents = replace(contents, fields=fields, copied=copied, conclusions=concluded)
    return as_ome(job, with_storable_names(contents))


def _labelled_as(whole: Dataset, grid: Dataset, dims: set[str]) -> Dataset:
    """A grid file with the input's labels where it has none, so that both are cut alike."""
    theirs, ours = (
        {k: n for x in y.variables.values() for k, n in x.sizes.items()} for y in (grid, whole)
    )
    labels = {
        dim: whole.coordinate(dim) or Variable(dim, (dim,), np.arange(ours[dim]), role="plain")
        for dim in dims - grid.variables.keys()
        if theirs[dim] == ours.get(dim)
    }
    return replace(grid, variables={**grid.variables, **labels})


def output_attrs(job: Job, contents: Contents) -> dict[str, Any]:
    settings = dump_job(job, shown=True, leaving={"cluster"})
    return {**contents.attrs, "gpubatch_version": gpubatch.__version__, "gpubatch_job": settings}


def lay_out(job: Job, contents: Contents, cuts: Cuts) -> OutputGroup:
    attrs, output = output_attrs(job, contents), job.output
    group = (
        NetcdfGroup(attrs, is_deflated=output.compressor != "none")
        if output.is_netcdf
        else ZarrGroup(attrs, output.zarr_format, output.compressor)
    )
    for plan in _plans_without_limits(job, contents, cuts):
        for field in plan.fields:
            header = Header(field.name, field.dims, field.shape, field.encoding.stored, field.attrs)
            group.create(header, plan.chunks, plan.shards)
    for variable in contents.copied:
        group.copy(variable, cuts.get(variable.name, [None])[0])
    if isinstance(group, NetcdfGroup):
        group.check()
    return group


def _plans_without_limits(job: Job, contents: Contents, cuts: Cuts) -> list[Plan]:
    """Their chunks and shards are those of any cluster's plans."""
    plans = plan_fields(contents.fields, job.output, Limits(math.inf), 1, cuts=cuts)
    count = sum(len(x.fields) * count_blocks(x.field.shape, x.shards or x.chunks) for x in plans)
    if count > MAX_STORED_OBJECTS:
        raise JobRefusedError(
            f"the output would be {count:,} stored objects, and the limit is "
            f"{MAX_STORED_OBJECTS:,}. Check the positions, or set larger output.chunks or shards."
        )
    return plans
