"""A number for each stored chunk of an array, which changes whenever the chunk does."""

import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np

from gpubatch.arrays import Array

ABSENT = 2  # the stamp of a chunk that is not stored: even, as all versions made from it are
type Stamps = Callable[[str], int]  # the version of the stored object at a path


def number_of(*things: object) -> int:
    """A hash of 64 bits. It is odd, so a product with it keeps versions apart, and their parity."""
    return int.from_bytes(hashlib.blake2b(repr(things).encode(), digest_size=8).digest()) | 1


def mixed(versions: Array, *things: object) -> Array:
    """Versions that also depend on these things."""
    return np.asarray(np.multiply(versions, np.uint64(number_of(*things))))


def versions_of(data: Any, stamps: Stamps) -> Array | None:
    """Those of a `Source`, or None for any other array."""
    return data.versions(stamps) if hasattr(data, "versions") else None
