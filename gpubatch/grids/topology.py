"""Finds how the edges of a curvilinear grid join up: a periodic seam, folds, and their halos."""

import warnings
from collections import Counter

import numpy as np

from gpubatch.arrays import Array
from gpubatch.grids.geometry.vectors import lengths, to_vectors
from gpubatch.operators.unfolding import Fold, Topology

_WIDEST_HALO = 4
_DEEP = 2 * _WIDEST_HALO
_SAME_PLACE = 0.3  # of a cell
_SAMPLED = 64
_MOST_COPIES = 4  # by a fold and a seam; more in one place are wedges that meet at a pole
_ROUNDING = 1e-9  # of a unit vector


def topology_of(east: Array, north: Array) -> Topology:
    """An edge joins wherever the centres that would come next are found in the grid."""
    (height, width), ends = east.shape, np.r_[: _WIDEST_HALO + 1, -2, -1]
    if width < _DEEP or (halo := _seam(to_vectors(east[:, ends], north[:, ends]))) is None:
        return Topology(range(height), range(width))
    columns = range(halo // 2, width - halo + halo // 2)
    rows, last, first = range(height), None, None
    if height > 2:
        last, first = (
            _fold(to_vectors(east[::k][-_DEEP:], north[::k][-_DEEP:]), height, columns)
            for k in (1, -1)
        )
        first = first and first._replace(rows=2 * (height - 1) - first.rows)
        rows = range(-(-first.rows // 2) if first else 0, last.rows // 2 + 1 if last else height)
    if len(rows) < 2:  # too few to lay out past a fold
        return Topology(range(height), columns, True)
    return Topology(rows, columns, True, first, last)


def repeats_of(east: Array, north: Array, columns: range) -> Array:
    """The outer copies of cells beside a fold that was not found, as in a cut-out of a grid.

    Only the edges are searched, since that is where a fold lies.
    """
    (height, width), found = east.shape, []
    rows, kept = np.arange(height), np.arange(columns.start, columns.stop)
    for j, i in (
        (_outwards(rows)[:, None], np.roll(kept, -1)),  # so that both ends come last
        (np.roll(rows, -1), _outwards(kept)[:, None]),
    ):
        places = np.rint(to_vectors(east[j, i], north[j, i]).reshape(-1, 3) / _ROUNDING)
        order = np.lexsort(places.T)  # stable, so an inner copy comes first
        is_first = np.diff(places[order], axis=0, prepend=np.nan).any(axis=1)
        groups = is_first.cumsum()
        is_copy = ~is_first & (np.bincount(groups)[groups] <= _MOST_COPIES)
        found.append((j * width + i).ravel()[order[is_copy]])
    return np.asarray(max(found, key=len))


def _outwards(indices: Array) -> Array:
    """Those near either end, from the innermost."""
    depths = np.minimum(indices - indices[0], indices[-1] - indices)
    return np.asarray(indices[np.argsort(-depths, kind="stable")][-2 * (_DEEP + 1) :])


def _seam(centres: Array) -> int | None:
    """How many columns are repeated, if the last of these leads on to one of the first."""
    step = centres[:, -1] - centres[:, -2]
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        misses = lengths(centres[:, : _WIDEST_HALO + 1] - (centres[:, -1] + step)[:, None])
        misses = np.nanmedian(misses / lengths(step)[:, None], axis=0)
    return int(np.nanargmin(misses)) if (misses < _SAME_PLACE).any() else None


def _fold(centres: Array, height: int, columns: range) -> Fold | None:
    """`centres` are the last rows."""
    band, votes, voters = centres[:, columns.start : columns.stop], Counter[Fold](), 0
    for i in columns[:: max(1, len(columns) // _SAMPLED)]:
        if np.isfinite(step := centres[-1, i] - centres[-2, i]).all():
            # The nearest has the greatest product, since all are unit vectors.
            ahead = centres[-1, i] + step
            j, k = map(int, np.unravel_index(np.nanargmax(band @ ahead), band.shape[:2]))
            fold = Fold(2 * height - len(centres) + j, (i + columns[k]) % len(columns))
            votes[fold] += bool(lengths(band[j, k] - ahead) < _SAME_PLACE * lengths(step))
            voters += 1
    return next((fold for fold, count in votes.items() if count > max(4, voters / 3)), None)
