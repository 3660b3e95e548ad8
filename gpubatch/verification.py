"""Checks an output: every object against its checksum, and a sample against the reference."""

from typing import Any

import numpy as np

from gpubatch.errors import JobFailedError
from gpubatch.execution.recomputing import recompute_sample
from gpubatch.job.schema import Job
from gpubatch.labels.casting import Casting
from gpubatch.labels.variable import Variable
from gpubatch.preparation import Prepared, output_place
from gpubatch.storage.destination import contents_of, record_at
from gpubatch.storage.inputs import open_dataset
from gpubatch.storage.objects import objects_at
from gpubatch.storage.places import Place
from gpubatch.storage.record import faults
from gpubatch.storage.sources import Sources

_MOST_NAMED = 20
_REPAIR = "`gpubatch run` repairs the output."
_REDO = "`gpubatch run --overwrite` computes the output anew."


def verify_job(job: Job, *, samples: int, seed: int) -> dict[str, Any]:
    """It writes nothing. `samples` counts the patches that are recomputed in each variable."""
    place = output_place(job)
    prepared = Prepared(job, Sources(by_zarr_alone=True))
    result: dict[str, Any] = {"output": str(place), "objects": 0, "values": 0, "seed": seed}

    def verdict(problems: list[str], remedy: str) -> dict[str, Any]:
        more = [f"and {len(problems) - _MOST_NAMED:,} more"] * (len(problems) > _MOST_NAMED)
        named = {"problems": problems[:_MOST_NAMED] + more, "remedy": remedy if problems else None}
        return {"ok": not problems, **result, **named}

    record = record_at(objects := objects_at(place))
    if record is None or record.finished is None:
        state = "is unfinished" if record else "does not exist"
        return verdict([f"it {state}"], "`gpubatch run` computes what it lacks.")
    if difference := prepared.identity.difference_from(record.job, strictly=False):
        return verdict([f"it is {difference}"], _REDO)

    record.load()
    entries = record.entries | record.documents
    result["objects"] = len(entries)
    problems = [f"{key} {x}" for key, x in faults(objects, entries, contents_of(objects)) if x]
    if len(record.entries) != record.finished["chunks"]:
        problems.append("its record of checksums is damaged")
    if problems:
        return verdict(problems, _REPAIR)

    stored, rng = (
        open_dataset(place, "output.path", by_zarr_alone=True),
        np.random.default_rng(seed),
    )
    for field in prepared.contents.fields:
        attrs = Casting.of(field, job.output.dtype).attrs
        output = Variable(field.name, field.dims, stored.variables[field.name].data, attrs)
        try:
            compared, differences = recompute_sample(field, output, samples, rng)
        except Exception as error:  # each file system and codec has its own
            cause = Place(job.input.path, job.input.storage_options).describe(error)
            raise JobFailedError(f"could not recompute '{field.name}': {cause}") from None
        result["values"] += compared
        problems += differences
    return verdict(problems, _REDO)
