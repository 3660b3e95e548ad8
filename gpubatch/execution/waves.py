"""What the scheduler sees of a plan: one small task for each block."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from dask.task_spec import Task
from distributed import get_worker

from gpubatch.arrays import Array, Shape
from gpubatch.execution.plan import Plan
from gpubatch.execution.worker import TIMINGS_TOPIC, writer_of
from gpubatch.io.inputs.staging import StagedArray


class Wave(NamedTuple):
    graph: dict[Any, Task]
    keys: list[Any]


def waves(
    job_id: str, number: int, plan: Plan, size: int, wanted: Array | None = None
) -> Iterator[Wave]:
    """The tasks of a job's plan, `size` at a time, so that the scheduler never holds them all."""
    name = f"interpolate {plan.field.name}-{number}-{job_id}"
    keys = ((name, *index) for index in plan.indices() if wanted is None or wanted[index])
    return _in_waves(keys, size, _write_block, job_id, number)


def staging_waves(job_id: str, number: int, staged: StagedArray, size: int) -> Iterator[Wave]:
    """The tasks that copy an input."""
    name = f"rechunk {staged.name}-{number}-{job_id}"
    keys = ((name, *index) for index in itertools.product(*map(range, staged.blocks)))
    return _in_waves(keys, size, _stage_block, job_id, number)


def table_waves(job_id: str, number: int, tiles: list[Shape], size: int) -> Iterator[Wave]:
    """The tasks that compute a grid's weights or positions."""
    keys = ((f"weights-{number}-{job_id}", *index) for index in tiles)
    return _in_waves(keys, size, _compute_tile, job_id, number)


def _in_waves(keys: Iterator[Any], size: int, work: Any, *arguments: Any) -> Iterator[Wave]:
    while wave := list(itertools.islice(keys, size)):
        yield Wave({key: Task(key, work, *arguments, key[1:]) for key in wave}, wave)


def _compute_tile(job_id: str, number: int, index: Shape) -> None:
    writer_of(job_id).compute_tile(number, index)


def _stage_block(job_id: str, number: int, index: Shape) -> None:
    writer_of(job_id).stage_block(number, index)


def _write_block(job_id: str, number: int, index: Shape) -> None:
    writer, worker = writer_of(job_id), get_worker()
    timings, written = writer.write_block(number, index)
    worker.log_event(
        TIMINGS_TOPIC,
        {
            "job": job_id,
            "name": str(worker.name),
            "device": writer.backend.description,
            "laps": [tuple(timing) for timing in timings],
            "written": {key: tuple(entry) for key, entry in written.items()},
        },
    )
