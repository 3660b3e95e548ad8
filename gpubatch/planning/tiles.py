"""Cuts a staged copy of an input into blocks, which are files, and those into tiles."""

import math
from collections.abc import Sequence

import numpy as np

from gpubatch.arrays import Edges, Region, Shape
from gpubatch.arrays.regions import largest_chunk, shape_of

MAX_BLOCK_BYTES = 64 * 2**20
READ_COST_BYTES = 16 * 2**10  # what could be copied in the time that one more tile costs


def choose_seams(edges: Edges, most: float, itemsize: int) -> Edges:
    """Group stored chunks into blocks of at most `most` elements, as near to cubes as they come."""
    most, seams = min(most, MAX_BLOCK_BYTES / itemsize), edges
    while growing := [dim for dim, along in enumerate(seams) if len(along) > 2]:
        dim = min(growing, key=largest_chunk(seams).__getitem__)
        merged = np.append(seams[dim][:-1:2], seams[dim][-1])
        if math.prod(largest_chunk(larger := (*seams[:dim], merged, *seams[dim + 1 :]))) > most:
            break
        seams = larger
    return seams


def choose_tile(block: Shape, reads: Sequence[Region], itemsize: int) -> Shape:
    """The tile of a block with which reads like these cost least. Each takes whole tiles."""
    sizes = np.array([shape_of(x) for x in reads], float)
    # Reads that begin where tiles do would waste less, but a sample cannot promise that.
    extent = np.max([block, *([x.stop for x in read] for read in reads)], axis=0)

    def cost(tile: Shape) -> float:
        crossed = np.minimum((sizes + tile - 1) / tile, np.ceil(extent / tile))
        return float(crossed.prod(axis=1).sum() * (itemsize * math.prod(tile) + READ_COST_BYTES))

    tile = block
    while halves := [(*tile[:k], -(-n // 2), *tile[k + 1 :]) for k, n in enumerate(tile) if n > 1]:
        if cost(best := min(halves, key=cost)) >= cost(tile):
            break
        tile = best
    return tile
