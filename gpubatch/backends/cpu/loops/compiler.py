"""Compiles a stage to machine code once, and keeps it on disk.

Stages call each other by address. So each is specialised only by what it uses, and a new
combination of rank, method and types compiles little or nothing. All use of Numba's internals is
here.
"""

import hashlib
import itertools
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import llvmlite.binding
import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.ccallback import CFunc
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import register_pass
from numba.core.lowering import Lower
from numba.core.runtime import rtsys
from numba.core.typed_passes import NativeLowering

from gpubatch import formulas
from gpubatch.backends.cpu.loops.pointers import STAGE_ARGUMENTS, select
from gpubatch.formulas.dialect import Formula

_OPTIONS = {"error_model": "numpy", "_nrt": False}
_lock = threading.Lock()
# Each gathered tap adds a check that its address does not wrap. LLVM would give up at 16.
llvmlite.binding.set_option("", "--vectorize-scev-check-threshold=512")
# With its first step peeled off, a loop over whole vectors would end in a long scalar remainder.
llvmlite.binding.set_option("", "--unroll-peel-max-count=0")

# Each stage's copy of `_entry` has its own values for these.
_stage: Any = None
_arity = 0


def _entry(a: int, b: int, c: int, d: int, e: int) -> None:
    _stage(*(a, b, c, d, e)[:_arity])


class _WideLower(Lower):  # type: ignore[misc]
    def pre_lower(self) -> None:
        super().pre_lower()
        # Or else Intel's AVX-512 registers stay half empty. llvmlite's own `add` takes no value.
        set.add(self.function.attributes, '"prefer-vector-width"="512"')


@register_pass(mutates_CFG=True, analysis_only=False)
class _WideLowering(NativeLowering):  # type: ignore[misc]
    _name, lowering_class = "gpubatch_lowering", _WideLower


class _Pipeline(CompilerBase):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        passes = DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.passes = [(_WideLowering if x is NativeLowering else x, y) for x, y in passes.passes]
        passes.finalize()
        return [passes]


class _Jit:
    floor, rint, where = np.floor, np.rint, select

    def __init__(self, name: str) -> None:
        self._names = (f"{name}_{serial}" for serial in itertools.count())

    def __call__(self, function: Any) -> Any:
        # Cached code is linked by symbol name, so no two formulas may share one.
        unique = _renamed(function, next(self._names), function.__globals__)
        options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, **_OPTIONS}
        return numba.njit(forceinline=True, pipeline_class=_Pipeline, **options)(unique)


class _Cache(FunctionCache):  # type: ignore[misc]
    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba would first register all that it can compile, for 0.2 s. No stage needs that."""
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


class _ArrayCache(_Cache):
    def load_overload(self, signature: Any, context: Any) -> Any:
        with global_compiler_lock:
            rtsys.initialize(context)  # for the arrays that it allocates
        return super().load_overload(signature, context)


def compile_function(function: Formula) -> Any:
    """For code that takes NumPy arrays. It is compiled when first called, and kept on disk."""
    compiled: Any = numba.njit(nogil=True, error_model="numpy")(function)
    compiled._cache = _ArrayCache(function)
    return compiled


def compile_stage(build: Callable[..., Formula], *specialisation: Any) -> Any:
    """Compile `build(jit, *specialisation)`. The result has `.address` and `.ctypes`."""
    with _lock:
        return _compile_stage(build, *specialisation)


@cache
def _compile_stage(build: Callable[..., Formula], *specialisation: Any) -> Any:
    # Numba's cache sees neither closures nor changes in other files, so the name covers both.
    digest = hashlib.sha256(_sources_digest() + repr(specialisation).encode()).hexdigest()
    name = f"{build.__name__}_{digest[:20]}"
    jit = _Jit(name)
    stage = build(jit, *specialisation)
    names = {"__name__": __name__, "_stage": jit(stage), "_arity": stage.__code__.co_argcount}
    entry, arguments = _renamed(_entry, name, names), (numba.int64,) * STAGE_ARGUMENTS
    compiled: Any = CFunc(entry, (arguments, numba.void), {}, dict(_OPTIONS), _Pipeline)
    compiled._cache = _Cache(entry)
    compiled.compile()
    return compiled


def _renamed(function: Any, name: str, names: dict[str, Any]) -> FunctionType:
    copy = FunctionType(function.__code__, names, name, closure=function.__closure__)
    copy.__qualname__ = name
    return copy


@cache
def _sources_digest() -> bytes:
    folders = (Path(formulas.__file__).parent, Path(__file__).parent)
    sources = [path for folder in folders for path in sorted(folder.glob("*.py"))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).digest()
