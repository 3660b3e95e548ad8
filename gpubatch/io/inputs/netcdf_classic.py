"""The header of a NetCDF-3 file, which says where each variable lies.

The NetCDF library reads what is cut off a file as zeros, and SciPy reads a stream only whole.
"""

import math
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np

from gpubatch.arrays import DType, Shape
from gpubatch.io.inputs.raw_array import c_strides

_TYPES = dict(enumerate(("i1", "S1", "i2", "i4", "f4", "f8", "u1", "u2", "u4", "i8", "u8"), 1))


class Placed(NamedTuple):
    """A variable. `start` and `strides` are in bytes."""

    dims: tuple[str, ...]
    attrs: dict[str, Any]
    start: int
    shape: Shape
    dtype: DType
    strides: Shape

    @property
    def end(self) -> int:
        last = sum((n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True))
        return (self.start + last + self.dtype.itemsize) * all(self.shape)


class ClassicHeader(NamedTuple):
    variables: dict[str, Placed]
    attrs: dict[str, Any]


def read_header(file: IO[bytes]) -> ClassicHeader | None:
    """None for another format. A file that is shorter than its header says is an error."""
    if (magic := file.read(4)) not in (b"CDF\1", b"CDF\2", b"CDF\5"):
        return None
    size = file.seek(0, 2)
    file.seek(len(magic))
    header = _Parser(file, magic[3], size).header()
    if size < (promised := max((x.end for x in header.variables.values()), default=0)):
        raise ValueError(f"it is truncated: it has {size:,} of its {promised:,} bytes")
    return header


class _Parser:
    def __init__(self, file: IO[bytes], version: int, size: int) -> None:
        self._file, self._size = file, size
        self._count_bytes, self._offset_bytes = 8 if version == 5 else 4, 4 if version == 1 else 8

    def header(self) -> ClassicHeader:
        records = self._number()
        dims = [(name, self._number()) for name in self._names()]  # the unlimited one has 0
        attrs, variables = self._attributes(), {}
        for name in self._names():
            own = [dims[self._number()] for _ in range(self._number())]
            described, dtype, shape = self._attributes(), self._type(), tuple(n for _, n in own)
            self._number()  # its size, which overflows in large files
            start, strides = self._number(self._offset_bytes), c_strides(shape, dtype.itemsize)
            variables[name] = Placed(
                tuple(x for x, _ in own), described, start, shape, dtype, strides
            )

        in_records = {name: x for name, x in variables.items() if x.shape[:1] == (0,)}
        sizes = [x.strides[0] for x in in_records.values()]
        step = sum(map(_padded, sizes) if len(sizes) > 1 else sizes)
        if step and records == 256**self._count_bytes - 1:  # which means that it is not stated
            records = math.ceil((self._size - min(x.start for x in in_records.values())) / step)
        for name, x in in_records.items():
            shape, strides = (records, *x.shape[1:]), (step, *x.strides[1:])
            variables[name] = x._replace(shape=shape, strides=strides)
        return ClassicHeader(variables, attrs)

    def _bytes(self, count: int) -> bytes:
        if self._file.tell() + count > self._size:
            raise ValueError("it is truncated within its header")
        return self._file.read(_padded(count))[:count]

    def _number(self, size: int = 0) -> int:
        return int.from_bytes(self._bytes(size or self._count_bytes))

    def _type(self) -> DType:
        return np.dtype(f">{_TYPES[self._number(4)]}")

    def _names(self) -> Iterator[str]:
        """Those of a list's items. The rest of each item follows its name."""
        self._number(4)  # the list's tag
        for _ in range(self._number()):
            yield self._bytes(self._number()).decode(errors="replace")

    def _attributes(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for name in self._names():
            dtype = self._type()
            values = np.frombuffer(raw := self._bytes(self._number() * dtype.itemsize), dtype)
            found[name] = raw.rstrip(b"\0") if dtype.kind == "S" else values.squeeze()
        return found


def _padded(size: int) -> int:
    return -(-size // 4) * 4
