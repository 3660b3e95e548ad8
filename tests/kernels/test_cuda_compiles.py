"""What NVIDIA's compiler makes of the GPU kernels. It needs no GPU."""

import re

import numpy as np
import pytest

from gpubatch.arrays.geometry import Geometry
from gpubatch.operators.along_axes import Interpolation
from gpubatch.operators.axis_table import AxisSpec, Rules
from gpubatch.operators.cells import Cells
from tests.helpers import METHODS

pytestmark = pytest.mark.gpu

# The method, the types of the values, positions and nodes, the axes' sizes, rank and index type.
ALL_FLOAT32 = [
    *((method, "f4", "f4", None, (9,), 1, np.int32) for method in METHODS),
    *((method, "f4", "f4", "f4", (9, 9), 2, np.int32) for method in METHODS),
    ("cubic", "c8", "f4", None, (9, 9), 3, np.int32),
    ("cosine", "c8", "f4", "f4", (9,), 5, np.int64),
    ("cubic", "f4", "f4", "f4", (3, 1), 4, np.int32),
    ("cubic", "f4", "f4", None, (9, 9, 9), 3, np.int32),
    ("cosine", "c8", "f4", ("f4", Rules("extrapolate"), True), (9, 9), 2, np.int32),
    ("linear", "f4", "f4", (np.dtype("f4"), Rules(log=True), False), (9,), 2, np.int32),
    ("cubic", "f4", "f4", np.dtype("f4"), (9,), 3, np.int32),
    ("pchip", "f4", "f4", "f4", (9,), 2, np.int32),
    ("pchip", "c8", "f4", np.dtype("f4"), (9,), 2, np.int32),
]
WIDER = [
    *((method, "f8", "f8", "f8", (9, 9), 3, np.int64) for method in METHODS),
    ("linear", "f4", "f8", "f4", (9, 9), 2, np.int32),
    ("cubic", "c16", "f8", "f8", (9, 9), 5, np.int64),
    ("cubic", "f4", "i8", "i8", (9,), 1, np.int32),
    ("nearest", "u1", "f8", None, (9, 9), 2, np.int32),
    ("linear", "f4", "f8", ("f8", Rules(period=9), False), (9, 9), 2, np.int32),
    ("cubic", "c16", "f8", np.dtype("f8"), (9,), 4, np.int64),
    ("pchip", "f8", "f8", "f8", (3,), 2, np.int64),
    ("conservative", "f4", "f8", "f8", (9, 9), 2, np.int32),
    ("conservative", "c16", "f8", ("f8", Rules(), True), (9, 9, 9), 4, np.int64),
    ("conservative", "f4", "f8", np.dtype("f4"), (9,), 2, np.int32),
    ("conservative", "c8", "f8", (np.dtype("f8"), Rules(), True), (9,), 2, np.int64),
]


def _nodes(kind, size):
    """A type alone means that each column has its own."""
    return np.arange(1, size + 1, dtype=kind) if isinstance(kind, str) else kind


def compile_for(architecture, method, values, positions, nodes, sizes, rank, index_type):
    """The PTX and the assembler's report."""
    from cupy_backends.cuda.libs import nvrtc

    from gpubatch.backends.cuda.kernels import Variant, source_of
    from gpubatch.backends.cuda.transpile import OPTIONS

    values, positions = np.dtype(values), np.dtype(positions)
    if isinstance(nodes, tuple):
        nodes, rules, skips = nodes
    else:
        rules, skips = Rules(), False
    cells = Cells(np.arange(3.0), bounded_columns=skips) if method == "conservative" else None
    specs = [AxisSpec(size, _nodes(nodes, size), positions, rules, cells) for size in sizes]
    geometry = Geometry(tuple(range(len(sizes))), ())
    recipe = Interpolation(geometry, specs, method, values, skips=skips).recipe
    source = source_of(Variant(recipe.blend, recipe.locators, rank, index_type))
    program = nvrtc.createProgram(source, "kernel.cu", [], [])
    # CuPy adds the two options after OPTIONS. The driver's cache would hide the report.
    added = ["-ftz=true", "--device-as-default-execution-space"]
    added += ["--no-cache"] if nvrtc.getVersion() >= (12, 9) else []
    try:
        nvrtc.compileProgram(program, [*OPTIONS, *added, f"-arch={architecture}", "-Xptxas=-v"])
    except nvrtc.NVRTCError:
        pytest.fail(nvrtc.getProgramLog(program))
    return nvrtc.getPTX(program).decode(), nvrtc.getProgramLog(program)


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize("variant", ALL_FLOAT32 + WIDER, ids=lambda x: "-".join(map(str, x[:6])))
def test_compiles_cleanly(cupy_module, architecture, variant):
    ptx, report = compile_for(architecture, *variant)
    assert "0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads" in report
    assert "fma." not in ptx
    if variant in ALL_FLOAT32:
        assert ".f64" not in ptx
    elif variant[2] == "f8":
        assert ".f64" in ptx
    if variant[-1] is np.int32 and variant[2] != "i8":
        assert not re.search(r"\b(div|rem)\.[su]64", ptx)
