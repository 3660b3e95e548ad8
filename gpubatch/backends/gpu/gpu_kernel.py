"""A program on a GPU: the launches that a call takes, their sources and their arguments."""

import threading
from collections.abc import Callable, Hashable
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpubatch.arrays import Array
from gpubatch.backends.backend import Kernel
from gpubatch.backends.gpu.c_source import Language, Source, to_c
from gpubatch.backends.gpu.c_types import CType, PointerTo, Struct, Table, packed, type_of
from gpubatch.backends.gpu.columns import column_launches
from gpubatch.backends.gpu.launch import Launch
from gpubatch.backends.gpu.points import point_launches
from gpubatch.backends.operands import Operands, index_type
from gpubatch.backends.program import Call, Program
from gpubatch.formulas import slots
from gpubatch.formulas.dialect import MAX_AXES, Cast, Formula
from gpubatch.formulas.spec import KernelSpec

if TYPE_CHECKING:
    from gpubatch.backends.gpu.gpu_backend import GpuBackend

_compiling = threading.Lock()


@lru_cache(maxsize=256)
def launches_for(operands: Operands, spec: KernelSpec, Index: Cast) -> list[Launch]:
    """Each kind of kernel has a module, and is chosen here."""
    return (column_launches if operands.nodes else point_launches)(operands, spec, Index)


class Translated(NamedTuple):
    """A launch in C, with its kernel's parameters by name, and the arguments that are fixed."""

    launch: Launch
    source: Source
    names: tuple[str, ...]
    fixed: dict[str, Array]


def translate(language: Language, program: Program, call: Call) -> tuple[list[Translated], Cast]:
    """A call's launches, and the type of their indices. It needs no device."""
    operands, spec, constants = program.specialised(call)
    Index, blend = index_type(operands, spec), spec.blend
    types: dict[str, CType] = {
        "out": PointerTo(np.dtype(blend.target_word), writable=True),
        "lost": PointerTo(np.dtype(blend.word), writable=True),
        "values": PointerTo(np.dtype(blend.source_word)),
        "positions": Struct(tuple(PointerTo(x.dtype) for x in call.positions)),
        "parameters": Struct(tuple(PointerTo(x.dtype) for x in program.parameters)),
        "origins": Table(np.dtype(Index), MAX_AXES),
        "scratch": PointerTo(np.dtype(Index), writable=True),
    }
    types |= {} if call.nodes is None else {"nodes": PointerTo(call.nodes.dtype)}
    headers = tuple(np.resize(x[: slots.NODES], slots.NODES) for x in program.parameters)
    translated = []
    for launch in launches_for(operands, spec, Index):
        kernel = _kernel_of(launch.build, launch.specialisation)
        names = kernel.__code__.co_varnames[1 : kernel.__code__.co_argcount]
        given = {"constants": constants, "headers": headers, "layout": _cast(launch.layout, Index)}
        own = tuple(type_of(given[x]) if x in given else types[x] for x in names)
        fixed = {x: packed(given[x]) for x in names if x in given}
        translated.append(Translated(launch, _source_of(language, kernel, own), names, fixed))
    return translated, Index


class GpuKernel(Kernel):
    """Bound to the device that is current when it is made."""

    def __init__(self, program: Program, backend: "GpuBackend") -> None:
        super().__init__(program)
        self._backend = backend
        self._parameters = [backend.library.asarray(x) for x in program.parameters]

    def _compile(self, call: Call) -> tuple[list[tuple[Any, Translated]], Cast, int]:
        with _compiling:
            translated, Index = translate(self._backend.language, self.program, call)
            built = [(self._backend.build(x.source), x) for x in translated]
        return built, Index, max(x.launch.scratch for x in translated)

    def launch(self, call: Call, threads: int | None = None) -> None:
        built, Index, scratch = self.prepare(call)
        given = {
            "out": [call.out],
            "lost": [call.lost],
            "values": [call.values],
            "positions": call.positions,
            "nodes": [call.nodes],
            "parameters": self._parameters,
            "origins": [_origins(call.origins, Index)],
            "scratch": [self._backend.library.empty(scratch, Index) if scratch else None],
        }
        for run, (launch, _, names, fixed) in built:
            groups = ([fixed[name]] if name in fixed else given[name] for name in names)
            run(launch.threads, [x for group in groups for x in group])


@cache
def _kernel_of(build: Callable[..., Formula], specialisation: tuple[Hashable, ...]) -> Formula:
    return build(to_c, *specialisation)


_source_of = cache(Source)


@lru_cache(maxsize=256)
def _origins(origins: tuple[int, ...], Index: Cast) -> Array:
    return packed(np.array([*origins, *[0] * MAX_AXES][:MAX_AXES], Index))


def _cast(layout: Any, Index: Cast) -> Any:
    return tuple(_cast(x, Index) for x in layout) if isinstance(layout, tuple) else Index(layout)
