"""Brings positions to the units and the direction of their nodes."""

from dataclasses import replace

import numpy as np

from gpubatch.cf import units
from gpubatch.cf.nodes import Nodes
from gpubatch.cf.variable import Variable

_MOST_HPA = 1100
_TROPOSPHERE_PA = 50_000
_MOST_INSPECTED_BYTES = 2**20


def converted(labels: Variable, nodes: Nodes) -> Variable | None:
    """None if their units are of different kinds."""
    if not (change := units.conversion(labels.attrs, nodes.attrs)):
        return None
    if _is_ambiguous(labels, nodes):
        raise ValueError(
            f"the nodes are in Pa, but no position is above {_MOST_HPA}, as if they were in hPa. "
            "Say which with `units: hPa` or `units: Pa` on this axis."
        )
    if is_flipped(labels, nodes):
        change = units.Conversion(-change.factor, change.shift)
    return labels if change == units.Conversion() else replace(labels, conversion=change)


def is_flipped(labels: Variable, nodes: Nodes) -> bool:
    """Whether they are lengths, of which one is positive upwards and the other downwards."""
    both = (labels.attrs, nodes.attrs)
    if {str(x.get("positive")).strip().lower() for x in both} != {"up", "down"}:
        return False
    return all(units.is_of_kind(x, "m") or not units.stated(x) for x in both)


def _is_ambiguous(labels: Variable, nodes: Nodes) -> bool:
    if units.stated(labels.attrs) or units.stated(nodes.attrs) != "Pa" or not labels.is_numeric:
        return False
    if labels.is_lazy or not 0 < labels.nbytes <= _MOST_INSPECTED_BYTES:
        return False
    if not np.fmax.reduce(labels.read().real, None) <= _MOST_HPA:
        return False
    if nodes.shared:
        return bool(nodes.shared.read().max() >= _TROPOSPHERE_PA)
    assert nodes.columns
    stored = nodes.columns.terms.get("nodes")
    if stored is None or stored.is_lazy or stored.nbytes > _MOST_INSPECTED_BYTES:
        return True  # a model's columns reach the ground
    return bool((stored.read() >= _TROPOSPHERE_PA).any())
