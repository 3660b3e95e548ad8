"""Coordinates that a start and a step can stand for."""

import numpy as np

from gpubatch.arrays import Array

EVEN = 1e-3  # of a step, that a node may be off a straight line


def even_step(nodes: Array) -> float:
    """The step between nodes, or 0 if they are uneven or there is only one."""
    step = float(nodes[-1] - nodes[0]) / max(1, len(nodes) - 1)
    error = abs(nodes - nodes[0] - step * np.arange(len(nodes))).max()
    return step if error <= EVEN * abs(step) else 0
