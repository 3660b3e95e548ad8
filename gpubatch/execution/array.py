"""A plan as a Dask array that is backed by the job's stores."""

import secrets
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from gpubatch.arrays import Array, Region
from gpubatch.arrays.regions import shape_of
from gpubatch.backends.registry import open_backend
from gpubatch.cf.fields import Field
from gpubatch.execution.evaluator import SlabEvaluator
from gpubatch.execution.plan import Plan


class _Slabs:
    def __init__(self, plan: Plan, evaluate: Callable[[Region], Array]) -> None:
        self.shape, self.dtype = (len(plan.fields), *plan.field.shape), plan.field.encoding.stored
        self.ndim, self._evaluate = len(self.shape), evaluate

    def __getitem__(self, region: Region) -> Array:
        return self._evaluate(region[1:])


def result_array(plan: Plan, evaluate: Callable[[Region], Array] | None = None) -> Any:
    """The plan's variables as they are stored, along a first dimension. Each chunk is a slab.

    A worker passes its own `evaluate`, which reuses buffers, and so fuses it with what follows.
    """
    slabs = _Slabs(plan, evaluate or partial(evaluate_on_cpu, plan.fields, plan.window))
    return da.from_array(
        slabs,
        chunks=(-1, *plan.slab),
        name=f"interpolate-{secrets.token_hex(16)}",
        meta=np.empty((0,) * slabs.ndim, slabs.dtype),
        asarray=False,
        getitem=_Slabs.__getitem__,  # Dask would move a later slice inside its own
        inline_array=evaluate is not None,
    )


def evaluate_on_cpu(fields: Sequence[Field], window: float, region: Region) -> Array:
    """A region, in memory of its own."""
    if 0 in fields[0].shape:
        return np.empty((len(fields), *shape_of(region)), fields[0].encoding.stored)
    context = open_backend("cpu").new_context()
    return SlabEvaluator(fields, window).evaluate(region, context).values
