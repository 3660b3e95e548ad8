"""ArrayFire's own test vectors (BSD-3-Clause), which are kept outside this repository."""

import os
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import ROOT

FOLDER = Path(os.environ.get("ARRAYFIRE_VECTORS", ROOT.parent / "shared" / "data" / "arrayfire"))
pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason="ARRAYFIRE_VECTORS names no folder")


def read(name, dtype=np.float64):
    """The values, the positions in NumPy's order of axes, and the flat results."""
    numbers = iter((FOLDER / f"{name}.test").read_text().split())

    def take(count, kind=int):
        return [kind(next(numbers)) for _ in range(count)]

    # Column-major and padded to four dimensions.
    shapes = [np.trim_zeros(np.array(take(4)) - 1, "b")[::-1] + 1 for _ in range(*take(1))]
    counts = take(*take(1))
    values, *positions = (np.reshape(take(shape.prod(), float), shape) for shape in shapes)
    positions = [position.astype(np.finfo(dtype).dtype) for position in reversed(positions)]
    return values.astype(dtype), positions, [np.array(take(count, float)) for count in counts]


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.complex128])
@pytest.mark.parametrize(("result", "method"), [(0, "nearest"), (1, "linear")])
@pytest.mark.parametrize(("name", "tolerance"), [("approx1", 0.0005), ("approx2", 0.001)])
def test_nearest_and_linear(approx, name, tolerance, result, method, dtype):
    values, positions, results = read(name, dtype)
    actual = approx(values, *positions, method=method, off_grid=0)
    np.testing.assert_allclose(actual.ravel(), results[result], rtol=0, atol=tolerance)


def test_cubic_is_near_another_spline(approx):
    values, (positions,), (expected,) = read("approx1_cubic")
    actual = approx(values, positions, method="cubic", off_grid=0)
    at_nodes = positions % 1 == 0
    assert at_nodes.any()
    np.testing.assert_array_equal(actual[at_nodes], expected[at_nodes])
    np.testing.assert_allclose(actual, expected, rtol=0, atol=0.035 * np.ptp(expected))


@pytest.mark.parametrize("name", ["approx1_pos2d", "approx2_unequal"])
def test_shapes_that_do_not_fit_are_refused(approx, name):
    values, positions, _ = read(name)
    with pytest.raises(ValueError, match="values have shape"):
        approx(values, *positions)
