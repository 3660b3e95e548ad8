"""Every method, type and layout against the reference, on each device."""

import itertools

import numpy as np
import pytest

import gpubatch
from gpubatch import reference
from gpubatch.formulas.methods import METHODS
from tests.conftest import OnDevice
from tests.helpers import AT_POINTS, ON_ANY_NODES, ON_IMAGES, assert_same_bits, assert_to_rounding

pytestmark = pytest.mark.slow

# The values' shape, the interpolated axes and the positions' shapes. Long dimensions are longer
# than the pieces that the CPU cuts them into.
LAYOUTS = {
    "shared, last axis": ((3, 20), (1,), [(2500,)]),
    "shared, first axis": ((20, 5000), (0,), [(7,)]),
    "shared, middle axis": ((3, 20, 3), (1,), [(33,)]),
    "one position": ((50, 20), (1,), [(1,)]),
    "own": ((20, 20), (1,), [(20, 600)]),
    "own, first axis": ((20, 40), (0,), [(9, 40)]),
    "partly broadcast": ((3, 4, 20, 2), (2,), [(3, 1, 17, 2)]),
    "values broadcast": ((1, 20), (1,), [(4, 30)]),
    "regrid": ((2, 9, 11), (1, 2), [(23, 1), (1, 2100)]),
    "tall regrid": ((9, 11), (0, 1), [(2100, 1), (1, 17)]),
    "regrid, batch last": ((9, 11, 20), (0, 1), [(13, 1), (1, 17)]),
    "regrid, own rows": ((3, 9, 11), (1, 2), [(3, 13, 1), (1, 1, 17)]),
    "warp": ((3, 9, 11), (1, 2), [(150, 130)] * 2),
    "own warp": ((3, 9, 11), (1, 2), [(3, 70, 60)] * 2),
    "axes reversed and apart": ((9, 3, 11), (2, 0), [(1, 17), (13, 1)]),
    "scattered": ((2, 9, 3, 11), (1, 3), [(40,)] * 2),
    "short axes": ((4, 3, 2), (1, 2), [(12, 1), (1, 17)]),
    "volume": ((2, 5, 9, 11), (1, 2, 3), [(6, 1, 1), (1, 7, 1), (1, 1, 17)]),
    "one row": ((4, 1, 9), (1, 2), [(12, 1), (1, 17)]),
}


def make_case(rng, layout, dtype, spacing, position_type=np.float32, method="linear"):
    shape, axes, position_shapes = LAYOUTS[layout]
    is_wide = METHODS[method].needs_even
    spacing = "even" if is_wide and spacing == "uneven" else spacing
    values = rng.random(shape) + (1j * rng.random(shape) if np.dtype(dtype).kind == "c" else 0)
    values[rng.random(shape) < (0.001 if is_wide else 0.02)] = np.nan
    nodes, positions = [], []
    for axis, position_shape in zip(axes, position_shapes, strict=True):
        grid = {
            "index": np.arange(shape[axis]),
            "even": 0.1 * np.arange(shape[axis]) - 0.3,
            "uneven": -np.cumsum(rng.uniform(0.5, 1.5, shape[axis])),
        }[spacing].astype(position_type)
        margin = 0.05 * np.ptp(grid)
        drawn = rng.uniform(grid.min() - margin, grid.max() + margin, position_shape)
        drawn = np.where(rng.random(position_shape) < 0.2, rng.choice(grid, position_shape), drawn)
        drawn[rng.random(position_shape) < 0.02] = np.nan
        nodes.append(None if spacing == "index" else grid)
        positions.append(drawn.astype(position_type))
    where = (
        {"axes": axes, "nodes": nodes} if len(axes) > 1 else {"axis": axes[0], "nodes": nodes[0]}
    )
    return values.astype(dtype), positions, where, (axes, nodes)


def check(approx, case, method):
    values, positions, where, grid = case
    result = approx(values, *positions, **where, method=method, off_grid=-3)
    expected = reference.interpolate(values, positions, *grid, method, -3)
    assert result.dtype == values.dtype
    assert (expected.real > 0).any()
    assert_to_rounding(result, expected)


@pytest.mark.parametrize("method", ["nearest", "linear", "cubic", "spline"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(approx, rng, layout, method):
    check(approx, make_case(rng, layout, np.float32, "index", method=method), method)


@pytest.mark.parametrize("method", ON_IMAGES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.complex128])
def test_types(approx, rng, dtype, method):
    for layout in ("shared, middle axis", "regrid"):
        check(approx, make_case(rng, layout, dtype, "uneven", np.float64, method), method)


@pytest.mark.parametrize("layout", ["regrid, batch last", "own warp"])
def test_complex_layouts(approx, rng, layout):
    check(approx, make_case(rng, layout, np.complex64, "index"), "linear")


@pytest.mark.parametrize(
    ("spacing", "method"),
    [*itertools.product(["index", "even"], AT_POINTS), *(("uneven", x) for x in ON_ANY_NODES)],
)
@pytest.mark.parametrize("position_type", [np.float32, np.float64])
def test_nodes(approx, rng, spacing, position_type, method):
    check(approx, make_case(rng, "own", np.float32, spacing, position_type, method), method)


@pytest.mark.parametrize("method", ON_IMAGES)
@pytest.mark.parametrize(
    ("shape", "position_shape"), [((10, 600), (10, 100)), ((10, 100, 200), (10, 100, 100))]
)
def test_a_batch_equals_a_loop_over_its_members(approx, rng, shape, position_shape, method):
    values = rng.random(shape, np.float32)
    positions = [
        rng.uniform(-0.1 * size, 1.1 * size, position_shape).astype(np.float32)
        for size in shape[1:]
    ]
    batched = approx(values, *positions, method=method)
    looped = [approx(values[k], *(p[k] for p in positions), method=method) for k in range(10)]
    assert 0.05 < np.isnan(batched).mean() < 0.5
    assert_to_rounding(batched, np.stack(looped))


@pytest.mark.parametrize("method", ["linear", "cubic", "spline"])
def test_every_path_gives_the_same_bits(approx, rng, method):
    values, (y, x), _, _ = make_case(rng, "regrid", np.float32, "index", method=method)
    values = np.tile(values, (5, 1, 1))
    regrid = approx(values, y, x, method=method)
    y, x = (np.ascontiguousarray(full) for full in np.broadcast_arrays(y, x))
    assert_same_bits(approx(values, y, x, method=method), regrid)
    batch_last = np.ascontiguousarray(values.transpose(1, 2, 0))
    assert_same_bits(
        approx(batch_last, y, x, axes=(0, 1), method=method).transpose(2, 0, 1), regrid
    )


def test_a_volume_s_regrid_has_the_bits_of_its_warp(rng):
    values, grid, _, _ = make_case(rng, "volume", np.float32, "index")
    points = [np.ascontiguousarray(full) for full in np.broadcast_arrays(*grid)]
    assert_same_bits(gpubatch.approx3(values, *grid), gpubatch.approx3(values, *points))


@pytest.mark.parametrize("method", ON_IMAGES)
def test_devices_agree(gpu, rng, method):
    values, positions, where, _ = make_case(rng, "regrid", np.float32, "uneven", np.float64, method)
    on_gpu = OnDevice(gpu)(values, *positions, **where, method=method)
    assert_same_bits(on_gpu, gpubatch.approx2(values, *positions, **where, method=method))
