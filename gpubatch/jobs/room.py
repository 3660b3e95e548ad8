"""Refuses a job whose output clearly cannot fit on its disk."""

import math
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from dask.utils import format_bytes

from gpubatch.errors import JobRefusedError
from gpubatch.execution.array import evaluate_on_cpu
from gpubatch.execution.plan import Plan
from gpubatch.io.location import Location
from gpubatch.io.objects import contents_size
from gpubatch.io.outputs.group import OutputArray
from gpubatch.io.outputs.netcdf_output import NetcdfArray
from gpubatch.planning.blocks import block_region, count_blocks, grid_of

_SAMPLES = 16  # chunks, over all variables
_SURE_SHARE = 0.75  # of an estimate from a sample


def check_room(
    plans: Sequence[Plan],
    arrays: Mapping[str, OutputArray],
    target: Location,
    staged: int,
    *,
    is_replacement: bool = False,
) -> None:
    """`staged` bytes and a NetCDF file go beside the `target`; for a URL, in the current folder."""
    path = Path.cwd() if target.is_remote else Path(target.path)
    folder = next(x for x in (path, *path.parents) if x.exists())
    total, _, free = shutil.disk_usage(folder)
    if not total:  # some file systems do not say
        return
    raw = sum(math.prod(x.shape) * x.encoding.stored.itemsize for y in plans for x in y.fields)
    is_assembled = any(isinstance(x, NetcdfArray) for x in arrays.values())
    copies = (not target.is_remote) + is_assembled
    needed = copies * raw
    if needed and needed + staged > free:
        held = 0 if target.is_remote else contents_size(target)
        needed = max(0, copies * _least_stored(plans, arrays) - held)
    if needed + staged <= free:
        return
    what = "the output's chunks and the file made of them" if copies > 1 else "the output"
    parts = [f"{format_bytes(needed)} for {what}, after compression"] * bool(needed)
    parts += [f"{format_bytes(staged)} for a rechunked copy of the input"] * bool(staged)
    remedy = "Free some space, or choose another path."
    if is_replacement:
        remedy = (
            "There is no room for both the earlier output and the new one, "
            "so free some space or remove the earlier one first."
        )
    raise JobRefusedError(
        f"output.path: the job needs at least {' and '.join(parts)}, but the disk of {folder} "
        f"has {format_bytes(free)} free. {remedy}"
    )


def _least_stored(plans: Sequence[Plan], arrays: Mapping[str, OutputArray]) -> int:
    """It computes and compresses some chunks, since nothing else tells how well they compress."""
    rng, total = np.random.default_rng(0), 0.0
    for plan in (x for x in plans if x.block_count):
        shape, unit = plan.field.shape, plan.shards or plan.chunks
        count = count_blocks(shape, unit)
        sample = rng.choice(count, min(count, max(2, _SAMPLES // len(plans))), replace=False)
        for number in sample:
            index = tuple(map(int, np.unravel_index(number, grid_of(shape, unit))))
            values = evaluate_on_cpu(plan.fields, plan.window, block_region(shape, unit, index))
            sizes = (len(arrays[x.name].encode(values[k, ...])) for k, x in enumerate(plan.fields))
            total += sum(sizes) * count / len(sample) * (1 if count == len(sample) else _SURE_SHARE)
    return int(total)
