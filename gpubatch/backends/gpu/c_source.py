"""The C source of a kernel: its types, its functions and its entry point, for CUDA or OpenCL."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpubatch.backends.gpu.c_function import Code, Function, Intrinsic
from gpubatch.backends.gpu.c_types import CType, PointerTo, Struct, Table, has_pointers, scalar_name
from gpubatch.formulas.dialect import Formula, Number

ENTRY = "interpolate"


class Language(NamedTuple):
    """All that differs between the languages."""

    kernel: str  # what an entry point's declaration starts with
    function: str  # and that of any other function
    pointer: str  # the address space of device memory
    struct: str  # the start of a struct's literal, around its type
    thread: str  # this thread's number in the launch
    int64: str
    prelude: str = ""
    has_offsets: bool = False  # a pointer is passed as a buffer, and a count of bytes into it


CUDA = Language(
    kernel='extern "C" __global__',
    function="__device__ inline",
    pointer="",
    struct="{}",
    thread="(i64)blockIdx.x * blockDim.x + threadIdx.x",
    int64="long long",
)
OPENCL = Language(
    kernel="__kernel",
    function="static inline __attribute__((always_inline))",
    pointer="__global ",
    struct="({})",
    thread="(i64)get_global_id(0)",
    int64="long",
    # Contraction would let two specialisations of one formula round differently.
    prelude="#pragma OPENCL FP_CONTRACT OFF\n"
    "#ifdef cl_khr_fp64\n#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n#endif",
    has_offsets=True,
)


class _ToC:
    """The `dialect.Compiler` of GPUs. A formula is translated when a kernel is found to call it."""

    floor: Any = Intrinsic("floor")
    rint: Any = Intrinsic("rint")

    @staticmethod
    def where(condition: Number, chosen: Number, other: Number) -> Number:
        return chosen if condition else other

    def __call__(self, function: Formula) -> Formula:
        return function


to_c = _ToC()


class Source:
    """The source of `kernel(thread, *arguments)`, for arguments of some types.

    Each array among the arguments is a parameter of the entry point, as is each argument that holds
    no array.
    """

    def __init__(self, language: Language, kernel: Formula, types: Sequence[CType]) -> None:
        self._language, self.has_float64 = language, False
        self._structs: dict[CType, str] = {}
        self._functions: dict[tuple[Formula, tuple[CType, ...]], tuple[str, CType | None]] = {}
        self._parts = [language.prelude]
        for bits, name in {8: "char", 16: "short", 32: "int", 64: language.int64}.items():
            self._parts.append(f"typedef signed {name} i{bits}; typedef unsigned {name} u{bits};")
        parameters: list[str] = []
        thread = Code(language.thread, np.dtype(np.int64))
        call = self.call(kernel, [thread, *(self._argument(x, parameters) for x in types)])
        head = f"{language.kernel} void {ENTRY}({', '.join(parameters)})"
        self.text = "\n".join([*self._parts, f"{head} {{\n  {call.text};\n}}\n"])

    def spell(self, ctype: CType | None) -> str:
        if ctype is None:
            return "void"
        if isinstance(ctype, PointerTo):
            qualifiers = self._language.pointer + "const " * (not ctype.writable)
            return f"{qualifiers}{self.spell(ctype.item)}*"
        if not isinstance(ctype, Struct | Table):
            self.has_float64 |= ctype.char == "d"
            return scalar_name(ctype)
        if ctype not in self._structs:
            if isinstance(ctype, Table):
                fields = f"{self.spell(ctype.item)} items[{ctype.length}];"
            else:
                fields = " ".join(f"{self.spell(x)} f{k};" for k, x in enumerate(ctype.fields))
            name = self._structs[ctype] = f"T{len(self._structs)}"
            self._parts.append(f"typedef struct {{ {fields} }} {name};")
        return self._structs[ctype]

    def struct(self, fields: Sequence[Code]) -> Code:
        ctype = Struct(tuple(x.type for x in fields))
        start = self._language.struct.format(self.spell(ctype))
        return Code(f"({start}{{{', '.join(x.text for x in fields)}}})", ctype)

    def call(self, formula: Formula, arguments: Sequence[Code]) -> Code:
        """A formula is translated once for each list of types that it is called with."""
        key = formula, tuple(x.type for x in arguments)
        if key not in self._functions:
            function = Function(self, *key)
            name = f"{formula.__name__}_{len(self._functions)}"
            self._parts.append(f"{self._language.function} {function.definition(name)}")
            self._functions[key] = name, function.result
        name, result = self._functions[key]
        return Code(f"{name}({', '.join(x.text for x in arguments)})", result)

    def _argument(self, ctype: CType, parameters: list[str]) -> Code:
        """Adds the entry point's parameters for one of the kernel's."""
        if isinstance(ctype, Struct) and has_pointers(ctype):
            return self.struct([self._argument(x, parameters) for x in ctype.fields])
        name, spelt = f"p{len(parameters)}", self.spell(ctype)
        parameters.append(f"{spelt} {'__restrict__ ' * isinstance(ctype, PointerTo)}{name}")
        if isinstance(ctype, PointerTo) and self._language.has_offsets:
            parameters.append(f"i64 {name}_offset")
            return Code(f"({name} + {name}_offset / {ctype.item.itemsize})", ctype)
        return Code(name, ctype)
