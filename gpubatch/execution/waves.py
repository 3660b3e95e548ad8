"""A plan as a Zarr-backed Dask array, with one task for each block."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.blockwise import optimize_blockwise
from distributed import get_worker
from numpy.typing import NDArray

from gpubatch.arrays.regions import Region
from gpubatch.execution.plan import Plan
from gpubatch.execution.worker import TIMINGS_TOPIC, processor_of
from gpubatch.execution.writing import Slab


class Wave(NamedTuple):
    graph: Any
    keys: list[Any]


class _Interpolated:
    """A plan's stored variables as they are on the new grid. The worker holds the open arrays."""

    def __init__(self, job: tuple[str, int], plan: Plan) -> None:
        self._job_id, self._number = job
        self.shape, self.dtype = (
            (len(plan.fields), *plan.field.shape),
            plan.field.interpolation.dtype,
        )
        self.ndim = len(self.shape)

    def __getitem__(self, region: Region) -> Iterator[Slab]:
        """Lazily, so that a block is never in memory whole."""
        return processor_of(self._job_id).compute(self._number, region[1:])


def waves(
    job_id: str, number: int, plan: Plan, size: int, wanted: NDArray[np.bool_] | None = None
) -> Iterator[Wave]:
    """The tasks of a job's plan, `size` at a time, so that the scheduler never holds them all."""
    written = _written_blocks((job_id, number), plan)
    # Fused, a block's values never leave the thread that read them.
    graph = optimize_blockwise(written.dask, keys=[written.name])
    keys = ((written.name, 0, *x) for x in plan.indices() if wanted is None or wanted[x])
    while wave := list(itertools.islice(keys, size)):
        yield Wave(graph.cull(set(wave)), wave)


def _written_blocks(job: tuple[str, int], plan: Plan) -> Any:
    """An array with one flag for each block, which is computed by writing that block."""
    source, name = _Interpolated(job, plan), f"{plan.field.name}-{job[1]}-{job[0]}"
    outputs = da.from_array(
        source,
        chunks=(-1, *plan.block),
        name=f"read {name}",
        meta=np.empty((0,) * source.ndim, source.dtype),
        asarray=False,
        inline_array=True,
    )
    return outputs.map_blocks(
        _write_block,
        job=job,
        rank=source.ndim,
        chunks=(1,) * source.ndim,
        meta=np.empty((0,) * source.ndim, np.bool_),
        name=f"interpolate {name}",
    )


def _write_block(slabs: Iterator[Slab], job: tuple[str, int], rank: int) -> NDArray[np.bool_]:
    (job_id, number), worker = job, get_worker()
    processor = processor_of(job_id)
    laps, written = processor.write(number, slabs)
    worker.log_event(
        TIMINGS_TOPIC,
        {
            "job": job_id,
            "name": str(worker.name),
            "device": processor.device.description,
            "laps": [tuple(timing) for timing in laps],
            "written": {key: tuple(entry) for key, entry in written.items()},
        },
    )
    return np.ones((1,) * rank, np.bool_)
