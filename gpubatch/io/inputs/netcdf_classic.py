"""The length that a NetCDF-3 file should have. The library reads what is cut off as zeros."""

import math
from typing import IO

_ITEM_BYTES = dict(enumerate((1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8), 1))  # by the number of a type


def promised_size(file: IO[bytes]) -> int:
    """Where its header says that its data end, or 0 if it has another format."""
    if (magic := file.read(4))[:3] != b"CDF" or magic[3:] not in (b"\1", b"\2", b"\5"):
        return 0
    count_bytes, offset_bytes = 8 if magic[3] == 5 else 4, 4 if magic[3] == 1 else 8

    def number(size: int = count_bytes) -> int:
        if len(raw := file.read(size)) < size:
            raise ValueError("it is truncated within its header")
        return int.from_bytes(raw)

    def skip_values(itemsize: int = 1) -> None:
        file.seek(_padded(number() * itemsize), 1)

    def each_named() -> range:
        number(4)  # the list's tag
        return range(number())

    def skip_attributes() -> None:
        for _ in each_named():
            skip_values()
            skip_values(_ITEM_BYTES[number(4)])

    records, lengths = number(), []
    for _ in each_named():
        skip_values()
        lengths.append(number())  # 0 for the unlimited dimension
    skip_attributes()
    fixed, in_records = list[tuple[int, int]](), list[tuple[int, int]]()
    for _ in each_named():
        skip_values()
        shape = [lengths[number()] for _ in range(number())]
        skip_attributes()
        size = _ITEM_BYTES[number(4)] * math.prod(filter(None, shape))
        number()  # its size again, which overflows in large files
        (in_records if 0 in shape else fixed).append((number(offset_bytes), size))

    sizes = [size for _, size in in_records]
    step = sum(map(_padded, sizes) if len(sizes) > 1 else sizes)
    if 0 < records < 256**count_bytes - 1:  # the greatest number means that it is not stated
        fixed += [(start + (records - 1) * step, size) for start, size in in_records]
    return max((start + size for start, size in fixed), default=0)


def _padded(size: int) -> int:
    return -(-size // 4) * 4
