"""Reads part of a stored array into memory that the caller owns."""

from typing import Any

from numpy.typing import NDArray
from zarr.core.buffer.cpu import NDBuffer

from gpubatch.planning.blocks import Region


def read_into(array: Any, region: Region, out: NDArray[Any]) -> None:
    """A reused buffer saves a fresh one's page faults, and a pinned one saves a copy."""
    array.get_basic_selection(region, out=NDBuffer.from_numpy_array(out))
