"""Reads a TIFF image, a tile or a few strips at a time, on any number of threads."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import imagecodecs
import numpy as np
import tifffile

from gpubatch.arrays import Array, Region, Shape
from gpubatch.arrays.regions import pieces, regular_edges, shape_of, shifted, within
from gpubatch.arrays.source import Scratch, Source
from gpubatch.arrays.versions import Stamps
from gpubatch.config.values import public
from gpubatch.io.location import Location
from gpubatch.io.objects import objects_at

_STRIPS_BYTES = 2**20  # that count as one chunk, since a strip is often one row
GDAL_NODATA = 42113


def nodata_of(page: Any) -> float | None:
    """If its type holds it. tifffile drops the least float32, and rasterio rounds wide integers."""
    if not (text := str(page.tags.valueof(GDAL_NODATA, "")).strip().replace(",", ".")):
        return None
    if page.dtype.kind in "fc":
        with np.errstate(over="ignore"):
            return float(page.dtype.type(float(text)).real)
    number = int(text) if text.lstrip("-").isdigit() else float(text)
    limits = np.iinfo("u1" if page.dtype.kind == "b" else page.dtype)
    return int(number) if limits.min <= number <= limits.max and number % 1 == 0 else None


class TiffSegments(Source):
    """A series of pages, which are in the files at `paths`, one path for each.

    Within, it has the series' leading dimensions and then tifffile's five for a page: separate
    samples, depth, rows, columns and interleaved samples. It shows only those that are not of size
    1, and the rows and columns.
    """

    def __init__(self, location: Location, paths: Sequence[str], series: Any) -> None:
        page, filesystem = series.keyframe, location.filesystem()[0]
        self._location, self._paths, self._first = location, paths, page.offset
        self.shape, self.dtype = tuple(series.shape), np.dtype(series.dtype)
        self._empty = nodata_of(page) or 0
        outer = next(k for k in range(series.ndim) if math.prod(self.shape[:k]) == len(paths))
        self._pages, self._full = self.shape[:outer], (*self.shape[:outer], *page.shaped)
        self._shown = [k for k, n in enumerate(self._full) if n > 1 or k in (outer + 2, outer + 3)]
        if tuple(self._full[k] for k in self._shown) != self.shape:
            raise ValueError(f"its pages of {page.shape} do not make up its shape, {self.shape}")

        box = (1, page.rowsperstrip, page.imagewidth)
        box = (page.tiledepth, page.tilelength, page.tilewidth) if page.is_tiled else box
        segment = [*[1] * (outer + 1), *box, page.shaped[-1]]
        self._segments = regular_edges(self._full, segment)
        if not page.is_tiled:
            segment[-3] *= max(1, _STRIPS_BYTES // (math.prod(segment) * self.dtype.itemsize))
        self.edges = regular_edges(self.shape, [segment[k] for k in self._shown])

        grid = [len(along) - 1 for along in self._segments]
        self._starts = np.array([x.dataoffsets for x in series], np.int64).reshape(grid)
        self._sizes = np.array([x.databytecounts for x in series], np.int64).reshape(grid)
        ends = (self._starts + self._sizes).reshape(len(paths), -1).max(1)
        sizes = {path: filesystem.size(path) for path in set(paths)}
        for path, end in zip(paths, ends, strict=True):
            if end > sizes[path]:
                raise ValueError(f"{public(path)} is truncated")

    def __getstate__(self) -> dict[str, Any]:
        return {key: x for key, x in vars(self).items() if key != "_decode"}

    def versions(self, stamps: Stamps) -> Array:
        found = np.array([stamps(public(path)) for path in self._paths], np.uint64)
        shape = (*self._pages, *[1] * (len(self.shape) - len(self._pages)))
        return np.broadcast_to(found.reshape(shape), self.grid).copy()

    def read_into(self, region: Region, out: Array, scratch: Scratch) -> None:
        filesystem, parts = self._location.filesystem()[0], iter(region)
        dims = range(len(self._full))
        full = tuple(next(parts) if k in self._shown else slice(0, 1) for k in dims)
        out = np.expand_dims(out, tuple(k for k in dims if k not in self._shown))

        def read(part: tuple[Shape, Region]) -> None:
            values = self._location.attempt("", partial(self._read, filesystem, *part))
            out[within(part[1], full)] = values

        list(objects_at(self._location).map(read, pieces(full, self._segments)))

    def _read(self, filesystem: Any, index: Shape, piece: Region) -> Any:
        start, size, outer = int(self._starts[index]), int(self._sizes[index]), len(self._pages)
        if not (start and size):  # a sparse file leaves out what is empty
            return self._empty
        number = int(np.ravel_multi_index(index, self._starts.shape))
        page, number = divmod(number, math.prod(self._starts.shape[outer:]))
        path = self._paths[page]
        if len(stored := filesystem.cat_file(path, start=start, end=start + size)) < size:
            raise ValueError(f"{public(path)} is truncated")
        corner = [int(along[k]) for along, k in zip(self._segments, index, strict=True)]
        try:
            values = self._decode(stored, number)[0][shifted(piece, corner)[-4:]]
            return values.reshape(shape_of(piece))
        except Exception as error:  # each codec has its own
            raise ValueError(f"{public(path)} does not decode: {error}") from None

    @cached_property
    def _decode(self) -> Callable[[bytes, int], Any]:
        """tifffile's decoder needs no open file, but cannot be pickled."""
        with (
            self._location.filesystem()[0].open(self._paths[0]) as file,
            tifffile.TiffFile(file) as tiff,
        ):
            tiff.filehandle.seek(self._first)
            page = tifffile.TiffPage(tiff, index=0)
            if page.compression == tifffile.COMPRESSION.LERC and self.dtype.kind == "f":
                return _lerc_floats
            return partial(page.decode, jpegtables=page.jpegtables, jpegheader=page.jpegheader)


def _lerc_floats(stored: bytes, _number: int) -> tuple[Array]:
    """LERC keeps NaN in masks, which tifffile drops."""
    values, valid = imagecodecs.lerc_decode(stored, masks=True)
    if valid is not None:
        values[~valid] = np.nan
        if valid.ndim > 2:  # samples that each have a mask are stored apart
            values = np.moveaxis(values, 0, -1)
    return (np.atleast_3d(values)[None],)
