"""Addresses as integers inside compiled code: typed views of them, moves and calls."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

STAGE_ARGUMENTS = 5
_BYTES = ir.IntType(8).as_pointer()


def _view(_typing: Any, address: Any, kind: Any) -> Any:
    """The record, or the pointer to scalars, at an address."""
    target = kind.dtype if isinstance(kind.dtype, types.Record) else types.CPointer(kind.dtype)

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(target))

    return target(types.int64, kind), generate


def _move(_typing: Any, target: Any, source: Any, offset: Any, nbytes: Any) -> Any:
    """Copy bytes from `source + offset`. A constant count becomes one load and one store."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        to, origin = (builder.inttoptr(address, _BYTES) for address in arguments[:2])
        copy = builder.module.declare_intrinsic("llvm.memcpy", [_BYTES, _BYTES, ir.IntType(64)])
        origin = builder.gep(origin, [arguments[2]])
        builder.call(copy, [to, origin, arguments[3], ir.IntType(1)(0)])

    return types.void(*[types.int64] * 4), generate


def _call(_typing: Any, stage: Any, values: Any) -> Any:
    """Call the stage at an address with a tuple of integers."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        word = ir.IntType(64)
        function = ir.FunctionType(ir.VoidType(), [word] * STAGE_ARGUMENTS)
        given = [builder.extract_value(arguments[1], k) for k in range(len(values))]
        padding = [word(0)] * (STAGE_ARGUMENTS - len(given))
        builder.call(builder.inttoptr(arguments[0], function.as_pointer()), given + padding)

    return types.void(types.int64, types.UniTuple(types.int64, len(values))), generate


def _prefetch(_typing: Any, address: Any) -> Any:
    """Start loading a line into the second-level cache. A bad address is ignored."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        flag = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [_BYTES, flag, flag, flag])
        function = builder.module.declare_intrinsic("llvm.prefetch.p0", (), kind)
        read, second_level, data = flag(0), flag(2), flag(1)
        line = builder.inttoptr(arguments[0], _BYTES)
        builder.call(function, [line, read, second_level, data])

    return types.void(types.int64), generate


def _select(_typing: Any, _condition: Any, kind: Any, _other: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.select(*arguments)

    return kind(types.boolean, kind, kind), generate


select = intrinsic(_select)
prefetch = intrinsic(_prefetch)
view = intrinsic(_view)
move = intrinsic(_move)
call = intrinsic(_call)
