"""Addresses as integers inside compiled code: typed views of them, moves and calls."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

STAGE_ARGUMENTS = 5


def _view(_typing: Any, address: Any, kind: Any) -> Any:
    """The record, or the pointer to scalars, at an address."""
    target = kind.dtype if isinstance(kind.dtype, types.Record) else types.CPointer(kind.dtype)

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(target))

    return target(types.int64, kind), generate


def _move(_typing: Any, target: Any, source: Any, nbytes: Any) -> Any:
    """Copy bytes. A constant count becomes one load and one store."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        to, origin = (builder.inttoptr(address, cgutils.voidptr_t) for address in arguments[:2])
        cgutils.raw_memcpy(builder, to, origin, arguments[2], 1)

    return types.void(types.int64, types.int64, types.int64), generate


def _call(_typing: Any, stage: Any, values: Any) -> Any:
    """Call the stage at an address with a tuple of integers."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        word = ir.IntType(64)
        function = ir.FunctionType(ir.VoidType(), [word] * STAGE_ARGUMENTS)
        given = cgutils.unpack_tuple(builder, arguments[1])
        padding = [word(0)] * (STAGE_ARGUMENTS - len(given))
        builder.call(builder.inttoptr(arguments[0], function.as_pointer()), given + padding)

    return types.void(types.int64, types.UniTuple(types.int64, len(values))), generate


def _prefetch(_typing: Any, address: Any) -> Any:
    """Start loading a line into the second-level cache. A bad address is ignored."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        flag = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, flag, flag, flag])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        read, second_level, data = flag(0), flag(2), flag(1)
        line = builder.inttoptr(arguments[0], cgutils.voidptr_t)
        builder.call(function, [line, read, second_level, data])

    return types.void(types.int64), generate


prefetch = intrinsic(_prefetch)
view = intrinsic(_view)
move = intrinsic(_move)
call = intrinsic(_call)
