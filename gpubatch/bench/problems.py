"""Seeded data for a case."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpubatch.arrays import Array
from gpubatch.bench.cases import Case
from gpubatch.formulas.methods import METHODS


class Problem(NamedTuple):
    """Arrays with the batch first, whatever their order in memory."""

    values: Array
    positions: list[Array]  # with the values' number of dimensions
    nodes: list[Array | None]


def make_problem(case: Case) -> Problem:
    rng = np.random.default_rng(case.seed)
    dtype, lengths = np.dtype(case.dtype), case.shape[-len(case.sizes) :]
    values = np.empty(case.shape, dtype)
    words = values.view(np.finfo(dtype).dtype)
    rng.random(out=words, dtype=words.dtype)
    words += 1  # no zero, and no fill, can pass for data

    nodes = [_nodes(case, length, rng) for length in lengths]
    positions: list[Array] = []
    for share, length, given in zip(_shares(case, rng), lengths, nodes, strict=True):
        ends = (0, length - 1) if given is None else (given[..., 0].max(), given[..., -1].min())
        first, last = map(float, ends)
        spot = (first + share * (last - first)).astype(case.position_dtype)
        if not positions:
            beyond = 2 * last - first + 1
            outside = (share >= 1 - case.outside) & (case.outside > 0)
            # The centres of cells cannot repeat.
            spot[outside] = beyond + (
                spot[outside] - first if METHODS[case.method].takes_cells else 0
            )
        positions.append(spot)
    return Problem(laid_out(values, case), [laid_out(x, case) for x in positions], nodes)


def memory_order(case: Case) -> list[int]:
    """The dimensions from the outermost in memory to the innermost."""
    dims = list(range(len(case.shape)))
    batch = len(case.batch)
    return {"c": dims, "fortran": dims[::-1], "batch-last": dims[batch:] + dims[:batch]}[
        case.layout
    ]


def laid_out(array: Array, case: Case, library: Any = np) -> Any:
    """The same array in the case's memory order, as an array of a backend's library."""
    order = memory_order(case)
    stored = library.asarray(np.ascontiguousarray(array.transpose(order)))
    return stored.transpose(tuple(np.argsort(order).tolist()))


def _nodes(case: Case, length: int, rng: np.random.Generator) -> Array | None:
    if case.nodes == "index":
        return None
    if case.nodes == "column":
        levels = np.arange(length) + rng.uniform(0, 0.8, (*case.batch, 1)) * np.cos(
            np.arange(length)
        )
        return laid_out((levels / 4 + np.arange(length) / 4).astype(case.position_dtype), case)  # type: ignore[no-any-return]
    steps = np.full(length, 0.25) if case.nodes == "even" else rng.uniform(0.1, 0.4, length)
    return (np.cumsum(steps) - 3).astype(case.position_dtype)


def _shares(case: Case, rng: np.random.Generator) -> Sequence[Array]:
    """How far along each axis the positions lie, from 0 to 1."""
    shared = (1,) * len(case.batch)
    if case.positions == "random":
        return [rng.random(shared + case.sizes) for _ in case.sizes]
    spans = [np.linspace(0, 1, size, dtype=case.position_dtype) for size in case.sizes]
    grid = [x.reshape(shared + x.shape) for x in np.ix_(*spans)]
    if case.positions == "grid":
        return grid
    # A smooth twist that keeps the edges in place; with `own`, each member has another.
    members = (case.batch if case.positions == "own" else shared) + (1,) * len(grid)
    twists = [rng.uniform(0.1, 0.3, members).astype(case.position_dtype) for _ in grid]
    return [
        x + (-1) ** k * twist * np.sin(np.pi * x) * (grid[k - 1] - 0.5)
        for k, (x, twist) in enumerate(zip(grid, twists, strict=True))
    ]
