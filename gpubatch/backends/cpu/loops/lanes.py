"""A row of a sparse matrix for several members at once, in vector registers.

Numba vectorises only loops, and one over a few members is unrolled before it gets there.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 8


def _sum_lanes(
    _typing: Any, _entries: Any, _count: Any, _cells: Any, _pitch: Any, kind: Any
) -> Any:
    """Each lane's sum of weight times value, in float64 and in the order of the entries.

    The address of a cell's values, which are of the type `kind`, is `cells + number * pitch`.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (entries, count, cells, pitch, _), double, word = arguments, ir.DoubleType(), ir.IntType(64)
        narrow = ir.VectorType(context.get_value_type(kind.dtype), LANES)
        wide, lane = ir.VectorType(double, LANES), ir.IntType(32)
        entries = builder.inttoptr(entries, double.as_pointer())
        sums = cgutils.alloca_once_value(builder, ir.Constant(wide, [-0.0] * LANES))
        with cgutils.for_range(builder, count) as loop:
            at = builder.add(loop.index, loop.index)
            weight = builder.load(builder.gep(entries, [at]))
            number = builder.load(builder.gep(entries, [builder.add(at, word(1))]))
            address = builder.add(cells, builder.mul(builder.fptosi(number, word), pitch))
            values = builder.load(builder.inttoptr(address, narrow.as_pointer()), align=1)
            values = values if narrow == wide else builder.fpext(values, wide)
            weights = builder.insert_element(ir.Constant(wide, None), weight, lane(0))
            first = ir.Constant(ir.VectorType(lane, LANES), [0] * LANES)
            weights = builder.shuffle_vector(weights, weights, first)
            builder.store(builder.fadd(builder.load(sums), builder.fmul(weights, values)), sums)
        total = builder.load(sums)
        each = [builder.extract_element(total, lane(k)) for k in range(LANES)]
        return context.make_tuple(builder, signature.return_type, each)

    return types.UniTuple(types.float64, LANES)(*[types.int64] * 4, kind), generate


sum_lanes = intrinsic(_sum_lanes)
