"""What every backend does: compile, allocate, copy, launch and time."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from gpubatch.arrays import Shape
from gpubatch.backends.program import Call, Program
from gpubatch.timing.stopwatch import COMPILE, Stopwatch

_MOST_REMEMBERED = 64


class Kernel(ABC):
    """A program on a device. It is compiled for each new layout and type of its arrays."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self._prepared: dict[Hashable, Any] = {}

    def prepare(self, call: Call) -> Any:
        arrays = (call.out, call.values, *call.positions, call.nodes)
        key = (call.encodings, *[x is not None and (x.shape, x.strides, x.dtype) for x in arrays])
        if (prepared := self._prepared.get(key)) is None:
            if len(self._prepared) >= _MOST_REMEMBERED:
                self._prepared.clear()
            prepared = self._prepared[key] = self._compile(call)
        return prepared

    @abstractmethod
    def _compile(self, call: Call) -> Any: ...

    @abstractmethod
    def launch(self, call: Call, threads: int | None = None) -> None:
        """Start a call that has outputs. A GPU does not wait for it, and ignores `threads`."""


class Buffers:
    """Memory that is kept from slab to slab, under a name for each use."""

    def __init__(self, allocate: Callable[[int, Any], Any]) -> None:
        self._allocate = allocate
        self._held: dict[Hashable, Any] = {}

    def take(self, use: Hashable, shape: Shape, dtype: Any) -> Any:
        nbytes = math.prod(shape) * np.dtype(dtype).itemsize
        if use not in self._held or self._held[use].size < nbytes:
            self._held.pop(use, None)  # before the larger one is made
            self._held[use] = self._allocate(nbytes, np.uint8)
        return self._held[use][:nbytes].view(dtype).reshape(shape)

    def clear(self) -> None:
        self._held.clear()


class ThreadContext(ABC):
    """One thread's buffers and timings on a backend.

    `host` is for what is copied to or from `device`, and on the CPU is the same. `scratch` is for
    what no device sees. `values` is where operators hold values between reading and writing them.
    """

    def __init__(self, backend: "Backend", host: Buffers, device: Buffers) -> None:
        self.backend, self.host, self.device, self.watch = backend, host, device, Stopwatch()
        self.scratch, self.values = Buffers(np.empty), host
        self.threads: int | None = None  # that a kernel may use, as for `Kernel.launch`
        self._compiled: set[Hashable] = set()

    @abstractmethod
    def run(self, kernel: Kernel, call: Call) -> None:
        """Arrays are on the host or the device. An output on the host is complete on return."""

    @property
    def is_resident(self) -> bool:
        """Whether values and outputs stay on a GPU, where the host cannot look at them."""
        return self.values is not self.host

    def clear(self) -> None:
        for buffers in (self.host, self.device, self.scratch):
            buffers.clear()

    def _compiled_parts(self, kernel: Kernel, call: Call) -> list[Call]:
        """Compiles apart, so that it never counts as the kernel's time."""
        parts = call.by_encoding()
        if (key := (kernel, call.out.shape, call.values.shape)) not in self._compiled:
            with self.watch.measure(COMPILE):
                for part in parts:
                    kernel.prepare(part)
            if len(self._compiled) > _MOST_REMEMBERED:
                self._compiled.clear()
            self._compiled.add(key)
        return parts


class Backend(ABC):
    """A device. `registry.py` lists them."""

    library: Any  # NumPy, or what takes its place on the device

    @property
    @abstractmethod
    def description(self) -> str: ...

    @property
    def current(self) -> Hashable:
        """Equal wherever a kernel that was made here and now can be launched."""
        return None

    @property
    def has_float64(self) -> bool:
        return True

    @property
    def lack_of_float64(self) -> str:
        return (
            f"{self.description} has no float64, which this work needs. Use another device; or "
            "give values, positions and nodes as float32, to a method that is not between cells, "
            "on axes that have no period."
        )

    @abstractmethod
    def compile(self, program: Program) -> Kernel: ...

    @abstractmethod
    def new_context(self, *, is_brief: bool = False) -> ThreadContext:
        """One that `is_brief` serves a single call, which would not repay pinning its memory."""

    def select(self, number: int) -> None:  # noqa: B027
        """Make one of the visible devices the current one."""

    def wait(self) -> None:  # noqa: B027
        """Finish what this thread has queued outside its context, so that others can use it."""

    def copy(self, source: Any, target: Any) -> None:
        """Start a copy between two whole arrays on the device."""
        target[...] = source

    def to_host(self, array: Any) -> Any:
        return array

    def holding(self, array: Any) -> AbstractContextManager[Any]:
        """Makes the device that holds an array the current one."""
        return nullcontext()

    def check(self, array: Any, name: str) -> None:  # noqa: B027
        """Refuse a caller's array of this library that the current device could not even copy."""

    def free_memory(self) -> int | None:
        """None where the device's memory is the host's."""
        return None
