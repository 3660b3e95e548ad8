"""The geometry of matrices that take an output index to an input index.

Each is n x (n + 1), with its offset as the last column, and may have leading dimensions.
"""

import itertools
from typing import Any

import numpy as np

from gpubatch.arrays import Array, Region, Shape

# Of a pixel: how far arithmetic may leave a position beyond the end node that it is meant to be at.
SLACK = 1e-8
_NEARLY_WHOLE = 1e-12  # the sine of a right angle's multiple, or an offset made of it


def as_matrices(given: Any, count: int) -> Array:
    """In the one form, from any of SciPy's square and oblong ones."""
    try:
        found = np.asarray(given)
    except ValueError:
        raise ValueError("the matrix has rows of different lengths") from None
    if found.dtype.kind not in "iuf":
        raise TypeError(f"the matrix must hold real numbers, not {found.dtype}")
    forms = [(count, count), (count, count + 1), (count + 1, count + 1)]
    if found.shape[-2:] not in forms:
        wanted = " or ".join(f"{rows} x {columns}" for rows, columns in forms)
        raise ValueError(f"the matrix has shape {found.shape}, but {count} axes need {wanted}")
    if not np.isfinite(found).all():
        raise ValueError("the matrix holds a number that is missing or infinite")
    last = found[..., count:, :]
    if not np.allclose(last, np.eye(count + 1)[-1, : last.shape[-1]], rtol=0, atol=_NEARLY_WHOLE):
        raise ValueError("the matrix's last row must be zeros and a 1; a projection is not affine")
    matrices = np.zeros((*found.shape[:-2], count, count + 1))
    matrices[..., : found.shape[-1]] = _snapped(found[..., :count, :].astype(float))
    if (singular := np.linalg.matrix_rank(matrices[..., :-1]) < count).any():
        which = f" of member {np.argwhere(singular)[0].tolist()}" if singular.ndim else ""
        raise ValueError(f"the matrix{which} is singular: it takes the output onto a flat slice")
    return matrices


def _snapped(matrices: Array) -> Array:
    """So that a quarter turn made of sines and cosines copies values exactly."""
    whole = np.rint(matrices)
    return np.where(abs(matrices - whole) < _NEARLY_WHOLE * np.fmax(1, abs(whole)), whole, matrices)


def fitted(matrices: Array, sizes: Shape) -> tuple[Array, Shape]:
    """Moved, and with an output's shape, so that it holds every node of the input under each."""
    corners = np.array(list(itertools.product(*((0, n - 1) for n in sizes)))).T
    found = np.linalg.solve(matrices[..., :-1], corners - matrices[..., -1:])
    found = np.moveaxis(found, -2, 0).reshape(len(sizes), -1)
    low, high, moved = found.min(1), found.max(1), matrices.copy()
    moved[..., -1] += matrices[..., :-1] @ low
    return _snapped(moved), tuple(int(x) + 1 for x in np.ceil(high - low - SLACK))


def bounds(matrices: Array, box: Region) -> tuple[Array, Array]:
    """The least and the greatest position along each axis, of a box of the output.

    They are summed in the order in which positions are, so rounding takes none beyond them.
    """
    low = high = matrices[..., -1]
    for k, part in enumerate(box):
        ends = matrices[..., k] * part.start, matrices[..., k] * (part.stop - 1)
        low, high = low + np.minimum(*ends), high + np.maximum(*ends)
    return low.reshape(-1, len(box)).min(0), high.reshape(-1, len(box)).max(0)


def meets(matrices: Array, box: Region, lows: Array, highs: Array) -> Array:
    """Whether any of them takes a box of the output into each of some boxes of the input.

    Two convex solids are apart only if a plane parts them, along a face of one or an edge of each.
    """
    count, ends = len(box), np.array([(x.start, x.stop - 1) for x in box]).T
    centres, halves = (lows + highs) / 2, (highs - lows) / 2 + SLACK
    found = np.zeros(len(lows), np.bool_)
    for matrix in matrices.reshape(-1, count, count + 1):
        linear, units = matrix[:, :-1], np.eye(count)
        crossed = np.cross(linear.T[:, None], units).reshape(-1, 3) if count == 3 else units
        normals = np.concatenate([units, np.linalg.inv(linear), crossed]).T
        apart = abs((centres - linear @ ends.mean(0) - matrix[:, -1]) @ normals)
        reach = halves @ abs(normals) + np.ptp(ends, axis=0) / 2 @ abs(linear.T @ normals)
        if (found := found | (apart <= reach).all(1)).all():
            break
    return found
