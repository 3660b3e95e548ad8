"""What NVIDIA's compiler makes of the GPU kernels. It needs no GPU."""

import re
from functools import cache

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from gpubatch.arrays.encoding import Encoding
from gpubatch.arrays.geometry import arrange
from gpubatch.backends.gpu.c_source import CUDA
from gpubatch.backends.gpu.gpu_kernel import translate
from gpubatch.backends.program import Call
from gpubatch.formulas.methods import METHODS
from gpubatch.formulas.spec import Treatment
from gpubatch.operators.axis_table import AxisSpec, ColumnNodes, Rules
from gpubatch.operators.cells import Cells
from gpubatch.operators.kinds import operator_for
from tests.helpers import AT_POINTS, ON_IMAGES

pytestmark = pytest.mark.gpu

PACKED, HALF = Encoding(np.dtype("i2"), (-1,), 0.1, 5), Encoding(np.dtype("f2"))
# The method, the types of the values, positions and nodes, the axes' sizes, rank and index type.
ALL_FLOAT32 = [
    *((method, "f4", "f4", None, (9,), 1, np.int32) for method in AT_POINTS),
    *((method, "f4", "f4", "f4", (9, 9), 2, np.int32) for method in ON_IMAGES),
    ("cubic", "c8", "f4", None, (9, 9), 3, np.int32),
    ("cosine", "c8", "f4", "f4", (9,), 5, np.int64),
    ("cubic", "f4", "f4", "f4", (3, 1), 4, np.int32),
    ("cubic", "f4", "f4", None, (9, 9, 9), 3, np.int32),
    ("cosine", "c8", "f4", ("f4", Rules("extrapolate"), True), (9, 9), 2, np.int32),
    ("linear", "f4", "f4", (np.dtype("f4"), Rules(log=True), False), (9,), 2, np.int32),
    ("cubic", "f4", "f4", np.dtype("f4"), (9,), 3, np.int32),
    ("pchip", "f4", "f4", "f4", (9,), 2, np.int32),
    ("pchip", "c8", "f4", np.dtype("f4"), (9,), 2, np.int32),
    ("linear", (PACKED, PACKED), "f4", None, (9, 9), 2, np.int32),
    ("linear", "f4", "f4", ("f4", Rules(), Treatment(True, 0.5, 360)), (9, 9), 2, np.int32),
    ("cubic", (HALF, HALF), "f4", np.dtype("f4"), (9,), 2, np.int32),
]
WIDER = [
    *(
        (method, "f8", "f8", "f8", (9, 9)[: x.max_axes], 3, np.int64)
        for method, x in METHODS.items()
    ),
    ("linear", "f4", "f8", "f4", (9, 9), 2, np.int32),
    ("cubic", "c16", "f8", "f8", (9, 9), 5, np.int64),
    ("cubic", "f4", "i8", "i8", (9,), 1, np.int32),
    ("nearest", "u1", "f8", None, (9, 9), 2, np.int32),
    ("linear", "f4", "f8", ("f8", Rules(period=9), False), (9, 9), 2, np.int32),
    ("cubic", "c16", "f8", np.dtype("f8"), (9,), 4, np.int64),
    ("pchip", "f8", "f8", "f8", (3,), 2, np.int64),
    ("conservative", "f4", "f8", "f8", (9, 9), 2, np.int32),
    ("conservative", "c16", "f8", ("f8", Rules(), True), (9, 9, 9), 4, np.int64),
    ("conservative", "f4", "f8", ("f8", Rules(), Treatment(turn=360)), (9, 9), 2, np.int32),
    ("sum", "f4", "f8", ("f8", Rules(), Treatment(True, 0.5)), (9, 9), 2, np.int32),
    ("mode", "u1", "f8", np.dtype("f4"), (9,), 2, np.int32),
    ("conservative", "f4", "f8", np.dtype("f4"), (9,), 2, np.int32),
    ("conservative", "c8", "f8", (np.dtype("f8"), Rules(), True), (9,), 2, np.int64),
]


def _nodes(kind, size, bounded):
    """A type alone means that each column has its own."""
    if isinstance(kind, np.dtype):
        return ColumnNodes((size,), kind, bounded)
    return kind and np.arange(1, size + 1, dtype=kind)


def sources_for(method, values, positions, nodes, sizes, rank, index_type):
    """Of a call on a batch whose strides merge into no fewer than `rank` loops."""
    encodings = (values,) if isinstance(values, tuple) else ()
    stored, positions = values[0] if encodings else Encoding(np.dtype(values)), np.dtype(positions)
    nodes, rules, skips = nodes if isinstance(nodes, tuple) else (nodes, Rules(), False)
    treatment = skips if isinstance(skips, Treatment) else Treatment(skips)
    cells = Cells(np.arange(3.0)) if METHODS[method].takes_cells else None
    bounded, batch = treatment.skips and bool(cells), (2,) * max(0, rank - len(sizes))
    specs = [AxisSpec("", n, _nodes(nodes, n, bounded), positions, rules, cells) for n in sizes]
    shapes = tuple(x.shape for x in np.ix_(*[np.arange(3)] * len(sizes)))
    layout = arrange(batch + sizes, shapes, tuple(range(-len(sizes), 0)))
    operator = operator_for(layout, specs, METHODS[method], stored, treatment)

    def unread(shape, dtype):
        pitch = np.dtype(dtype).itemsize * (2**31 if index_type is np.int64 else 1)
        return as_strided(np.empty(1, dtype), shape, [pitch * 7**k for k in range(len(shape))])

    stencils, target = operator.spec.stencils, values[1].stored if encodings else operator.dtype
    call = Call(
        unread(batch + operator.spec.sizes, stored.stored),
        [
            unread(shape, x.position)
            for shape, x in zip(layout.position_shapes, stencils, strict=True)
        ],
        unread(operator.shape, target),
        stencils[0].column and unread((*batch, sizes[0] * (1 + 2 * bounded)), stencils[0].column),
        encodings=encodings,
        lost=np.zeros(2),
    )
    translated, Index = translate(CUDA, operator.program, call)
    assert Index is index_type
    return [x.source for x in translated]


@cache
def compile_for(architecture, source):
    """The PTX and the assembler's report."""
    from cupy_backends.cuda.libs import nvrtc

    from gpubatch.backends.cuda import OPTIONS

    program = nvrtc.createProgram(source.text, "kernel.cu", [], [])
    # CuPy adds the two options after OPTIONS. The driver's cache would hide the report.
    added = ["-ftz=true", "--device-as-default-execution-space"]
    added += ["--no-cache"] if nvrtc.getVersion() >= (12, 9) else []
    try:
        nvrtc.compileProgram(program, [*OPTIONS, *added, f"-arch={architecture}", "-Xptxas=-v"])
    except nvrtc.NVRTCError:
        pytest.fail(nvrtc.getProgramLog(program))
    return nvrtc.getPTX(program).decode(), nvrtc.getProgramLog(program)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize("variant", ALL_FLOAT32 + WIDER, ids=lambda x: "-".join(map(str, x[:6])))
def test_compiles_cleanly(cupy_module, architecture, variant):
    for source in sources_for(*variant):
        ptx, report = compile_for(architecture, source)
        assert "0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads" in report
        assert "fma." not in ptx
        if variant in ALL_FLOAT32:
            assert ".f64" not in ptx
            assert not source.has_float64
        if variant[-1] is np.int32 and variant[2] != "i8":
            assert not re.search(r"\b(div|rem)\.[su]64", ptx)
    assert ".f64" in ptx or variant[2] != "f8"


@pytest.mark.slow
def test_a_thread_s_loop_over_its_own_positions_has_no_division_and_loads_no_header(cupy_module):
    (source,) = sources_for("linear", "f4", "f4", None, (9, 9), 3, np.int32)
    ptx, _ = compile_for("sm_90", source)
    before, loops = re.split(r"\$L__BB\w+:", ptx, maxsplit=1)
    assert len(re.findall(r"\bdiv\.u32", before)) == 2
    assert not re.search(r"\b(div|rem)\.[su]", loops)
    # Two positions, then four values for each store that the compiler has unrolled.
    blends = len(re.findall(r"ld\.global", ptx)) - 2
    assert blends % 4 == 0
    assert 0 < blends <= 4 * len(re.findall(r"st\.global", ptx))
