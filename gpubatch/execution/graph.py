"""A variable as a Zarr-backed Dask array, with one task for each block."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.blockwise import optimize_blockwise
from distributed import get_worker
from numpy.typing import NDArray

from gpubatch.execution.plan import FieldPlan
from gpubatch.execution.worker import TIMINGS_TOPIC, processor_of
from gpubatch.kernels.geometry import Shape
from gpubatch.planning.blocks import Region


class Wave(NamedTuple):
    graph: Any
    keys: list[Any]


class _StoredValues:
    """The input's Zarr array as Dask sees it. The worker holds the open array and the buffers."""

    def __init__(self, job_id: str, plan: FieldPlan) -> None:
        self._job_id, self._name = job_id, plan.field.name
        self.shape, self.dtype = plan.field.values.shape, plan.field.interpolation.dtype
        self.ndim = len(self.shape)

    def __getitem__(self, region: Region) -> NDArray[Any]:
        return processor_of(self._job_id).read(self._name, region)


def waves(job_id: str, plan: FieldPlan, size: int) -> Iterator[Wave]:
    """The variable's tasks, `size` at a time, so that the scheduler never holds them all."""
    if plan.block_count == 0:
        return
    written = _written_blocks(job_id, plan)
    # Fused, a block's values never leave the thread that read them.
    graph = optimize_blockwise(written.dask, keys=[written.name])
    keys = ((written.name, *index) for index in np.ndindex(written.numblocks))
    while wave := list(itertools.islice(keys, size)):
        yield Wave(graph.cull(set(wave)), wave)


def _written_blocks(job_id: str, plan: FieldPlan) -> Any:
    """An array with one flag for each block, which is computed by writing that block."""
    field, sources = plan.field, plan.field.interpolation.geometry.sources
    chunks = [
        plan.block[sources.index(dim)] if dim in sources else -1
        for dim in range(len(field.values.dims))
    ]
    values = da.from_array(
        _StoredValues(job_id, plan),
        chunks=tuple(chunks),
        name=f"read {field.name}-{job_id}",
        meta=np.empty((0,) * len(chunks), field.interpolation.dtype),
        asarray=False,
        inline_array=True,
    )
    return values.map_blocks(
        _finish_block,
        job=(job_id, field.name),
        sources=sources,
        chunks=(1,) * values.ndim,
        meta=np.empty((0,) * values.ndim, np.bool_),
        name=f"interpolate {field.name}-{job_id}",
    )


def _finish_block(
    values: NDArray[Any], job: tuple[str, str], sources: tuple[int | None, ...], block_id: Shape
) -> NDArray[np.bool_]:
    (job_id, name), worker = job, get_worker()
    processor = processor_of(job_id)
    index = tuple(0 if source is None else block_id[source] for source in sources)
    laps = processor.finish(name, index, values)
    worker.log_event(
        TIMINGS_TOPIC,
        {
            "job": job_id,
            "name": str(worker.name),
            "device": processor.device.description,
            "laps": [tuple(lap) for lap in laps],
        },
    )
    return np.ones((1,) * values.ndim, np.bool_)
