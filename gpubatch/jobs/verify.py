"""Checks an output: every object against its checksum, and a sample against the reference."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import zarr

from gpubatch.cf.fields import Field
from gpubatch.cf.variable import Variable
from gpubatch.config.schema import Job
from gpubatch.errors import JobFailedError
from gpubatch.io.inputs.formats import open_dataset
from gpubatch.io.inputs.job_inputs import JobInputs
from gpubatch.io.inputs.zarr_input import as_variable
from gpubatch.io.location import Location
from gpubatch.io.objects import objects_at
from gpubatch.io.outputs.destination import contents_of, record_at
from gpubatch.io.outputs.netcdf_file import NO_RECORD, FileRecord, NoRecordError
from gpubatch.io.outputs.record import faults
from gpubatch.jobs.existing_output import compare
from gpubatch.jobs.prepare import Prepared, chunks_location, output_location
from gpubatch.jobs.recompute import recompute_sample

_MOST_NAMED = 20
_REPAIR = "`gpubatch run` repairs the output."
_ONLY_EDITED = "Its chunks are intact, and the sampled values are right."
_UPDATE = "`gpubatch run --update` brings the output up to date."
_REDO = "`gpubatch run --overwrite` computes the output anew."


def verify_job(job: Job, *, samples: int, seed: int) -> dict[str, Any]:
    """It writes nothing. `samples` counts the patches that are recomputed in each variable."""
    location = output_location(job)
    prepared = Prepared(job, JobInputs(by_zarr_alone=True))
    result: dict[str, Any] = {"output": str(location), "objects": 0, "values": 0, "seed": seed}

    def verdict(problems: list[str], remedy: str) -> dict[str, Any]:
        more = [f"and {len(problems) - _MOST_NAMED:,} more"] * (len(problems) > _MOST_NAMED)
        named = {"problems": problems[:_MOST_NAMED] + more, "remedy": remedy if problems else None}
        return {"ok": not problems, **result, **named}

    record = begun = record_at(objects_at(chunks_location(job)))
    if job.output.is_netcdf:
        try:
            record = FileRecord.at(location)
        except NoRecordError:
            return verdict([f"it {NO_RECORD}"], "Remove it, and `gpubatch run` computes it anew.")
    if record is None or record.finished is None:
        state = "is unfinished" if begun else "does not exist"
        return verdict([f"it {state}"], "`gpubatch run` computes what it lacks.")
    if difference := prepared.identity.difference_from(record.job, strictly=False):
        return verdict([f"it is {difference}"], _REDO)
    # The arrays above are Zarr's own, which cannot say where the input has changed.
    changed = prepared.identity.changed_input(record.job)
    if changed and (found := compare(Prepared(job, JobInputs()), record)).difference:
        return verdict([f"it is {found.difference}"], _UPDATE if found.can_update else _REDO)

    record.load()
    objects = record.objects
    listing, result["objects"] = contents_of(objects), len(record.entries) + len(record.documents)
    edited, damaged = record.changed_documents(listing)
    problems = [f"{key} {x}" for key, x in faults(objects, record.entries, listing) if x]
    problems += [f"{key} is missing or torn" for key in damaged]
    edits = [f"{key} has been edited" for key in edited]
    if len(record.entries) != record.finished["chunks"]:
        problems.append("its record of checksums is damaged")
    if problems:
        return verdict(problems + edits, _REDO if edits else _REPAIR)

    stored = _variables_of(job, location)
    rng = np.random.default_rng(seed)
    # An earlier version may have left a variable out, or stored it in another way.
    for field in (x for x in prepared.contents.fields if x.name in record.job["interpolated"]):
        try:
            output = stored(field.name)
            # In Zarr v2, a fill of 0 does not show whether it means missing.
            fill = {key: x for key, x in field.attrs.items() if key == "_FillValue"}
            output = replace(output, attrs={**fill, **output.attrs}, zero_is_ambiguous=False)
            compared, differences = _recomputer(field)(field, output, samples, rng)
        except Exception as error:  # each file system and codec has its own
            cause = Location(job.input.path, job.input.storage_options).describe(error)
            raise JobFailedError(f"could not recompute '{field.name}': {cause}") from None
        result["values"] += compared
        problems += differences
    if problems and (
        difference := prepared.chunked_as(record.job).identity.difference_from(record.job)
    ):
        problems.insert(0, f"it is {difference}")
    return verdict(problems + edits, _REDO if problems else _ONLY_EDITED)


def _variables_of(job: Job, location: Location) -> Callable[[str], Variable]:
    """An output's, as its format's own library reads them."""
    if job.output.is_netcdf:
        variables = open_dataset(location, "output.path", mask="declared").variables
        return lambda name: replace(variables[name], data=variables[name].data.by_library())
    group = zarr.open_group(location.store(read_only=True), mode="r")
    return lambda name: as_variable(name, group[name], None)


def _recomputer(field: Field) -> Any:
    if not field.regrid:
        return recompute_sample
    from gpubatch.jobs.recompute_grid import recompute_cells

    return recompute_cells
