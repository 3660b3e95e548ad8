"""Arrays from different stores are paired by order, so their labels must agree."""

from collections.abc import Iterable

import numpy as np

from gpubatch.cf import times, units
from gpubatch.cf.variable import Dataset, Variable
from gpubatch.errors import JobRefusedError


def check_same_labels(
    dims: Iterable[str], source: Dataset, dataset: Dataset | None, key: str
) -> None:
    if dataset is not None and dataset is not source:
        for dim in dims:
            check_same_coordinate(source.coordinate(dim), dataset.coordinate(dim), key)


def check_same_coordinate(ours: Variable | None, theirs: Variable | None, key: str) -> None:
    if ours is None or theirs is None:
        return
    clash = units.disagreement(ours.attrs, theirs.attrs)
    if times.is_time(ours) and times.is_time(theirs):
        try:
            line = times.Timeline.of(ours, theirs)
            ours, theirs, clash = line.attach(ours), line.attach(theirs), None
        except ValueError as error:
            clash = str(error)
    if clash or not _equal(ours.read(), theirs.read()):
        raise JobRefusedError(
            f"{key}: its '{ours.name}' coordinate differs from the one it is paired with"
            f"{f' ({clash})' if clash else ''}. Give both the same labels, in the same order."
        )


def _equal(first: np.ndarray, second: np.ndarray) -> bool:
    if first.dtype.kind == second.dtype.kind == "f":
        coarser = min(first.dtype, second.dtype, key=lambda dtype: dtype.itemsize)
        first, second = first.astype(coarser), second.astype(coarser)
    return bool(np.array_equal(first, second))
