"""The state of each part of a job's inputs, and which parts differ from an earlier state."""

import base64
import hashlib
import math
import zlib
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from gpubatch.arrays import Array, Edges, Region
from gpubatch.arrays.regions import pieces, span, whole
from gpubatch.arrays.versions import Stamps, number_of, versions_of
from gpubatch.cf.axes import ResolvedAxis
from gpubatch.cf.contents import Contents
from gpubatch.cf.fields import Field
from gpubatch.cf.variable import Variable
from gpubatch.operators.axis_table import rounding_at

# Positions up to these sizes are known by their content, so they survive their file's rewriting.
_MOST_HASHED_BYTES, _MOST_HASHED_CHUNKS = 2**20, 16
_REMARKS = ("actual_range", "comment", "description", "history", "long_name")  # decide no value
_NEAR = 4  # roundings from a node, within which a position may count as at it


class Changes(NamedTuple):
    """Flags for the chunks of a variable."""

    edges: Edges
    changed: Array
    vanished: Array  # of those, the ones that were stored and no longer are

    def within(self, region: Region) -> tuple[bool, bool]:
        """Whether anything there has changed, and whether anything has vanished."""
        box = span(region, self.edges)
        return bool(self.changed[box].any()), bool(self.vanished[box].any())


class InputState:
    """`fingerprints` are of whole inputs, and stand for arrays that know no versions."""

    def __init__(
        self, contents: Contents, stamps: Stamps, fingerprints: Mapping[str, str | None]
    ) -> None:
        self._contents, self._stamps, self._fingerprints = contents, stamps, fingerprints
        self._values = {field.values for field in contents.fields}
        self._labels: dict[tuple[str, int], str] = {}  # an array may be in many variables
        self._variables: dict[str, Variable] = {}
        counts = Counter[str]()
        for x in (x for field in contents.fields for x in field.variables):
            if (key := (x.name, id(x.data))) not in self._labels:
                counts[x.name] += 1
                self._labels[key] = label = f"{x.name}/{counts[x.name]}"
                self._variables[label] = x

    def label_of(self, variable: Variable) -> str:
        return self._labels[variable.name, id(variable.data)]

    def as_record(self) -> dict[str, Any]:
        contents = self._contents
        return {
            "grid": self.grid(),
            "fields": {x.name: self._treatment(x) for x in contents.fields},
            "axes": {x.dim: self._axis_state(x) for x in contents.axes},
            "variables": {label: self._state(x) for label, x in self._variables.items()},
        }

    def doubted(self, record: Mapping[str, Any], stamps: Stamps) -> dict[str, Any] | None:
        """Its record, if any chunk that a worker may read has another version under these stamps.

        Either version may have been read, so such a chunk is given one that matches neither.
        """
        states = {}
        for label, x in self._variables.items():
            then, now = versions_of(x.data, self._stamps), versions_of(x.data, stamps)
            differs = np.array(True) if then is None or now is None else then != now
            if differs.any() and not x.is_in_memory:
                state = record["variables"][label]
                versions = _unpacked(state["versions"], np.uint64)
                versions = np.where(differs.ravel(), versions + np.uint64(2), versions)
                states[label] = state | {"versions": _packed(versions)}
        return {**record, "variables": record["variables"] | states} if states else None

    def comparable_fields(self, earlier: Mapping[str, Any]) -> list[Field]:
        """Those that are computed as they were, along axes that have at most grown."""
        if self.grid() != earlier["grid"]:
            return []
        axes = self._contents.axes
        altered = {x for x in axes if not self._extends(x, earlier["axes"].get(x.dim))}
        return [
            field
            for field in self._contents.fields
            if self._treatment(field) == earlier["fields"].get(field.name)
            and altered.isdisjoint(axis for step in field.steps for axis in step.axes)
            and all(self.label_of(x) in earlier["variables"] for x in field.variables)
        ]

    def earlier_shape(self, variable: Variable, earlier: Mapping[str, Any]) -> list[int]:
        chunks = earlier["variables"][self.label_of(variable)]["chunks"]
        return [int(_unpacked(x, np.int64).sum()) for x in chunks]

    def changes(self, variable: Variable, earlier: Mapping[str, Any]) -> Changes:
        state = earlier["variables"][self.label_of(variable)]
        edges = tuple(np.cumsum([0, *_unpacked(x, np.int64)]) for x in state["chunks"])
        before = _unpacked(state["versions"], np.uint64).reshape([len(x) - 1 for x in edges])
        ours = variable.edges
        if state["by_content"] and all(x[-1] <= y[-1] for x, y in zip(edges, ours, strict=True)):
            now = _content_versions(variable, edges)
            ours = tuple(np.union1d(x, y[-1:]) for x, y in zip(edges, ours, strict=True))
            now = np.pad(now, [(0, len(y) - len(x)) for x, y in zip(edges, ours, strict=True)] or 0)
        else:
            now = self._versions(variable)
        changed, vanished = np.ones(now.shape, np.bool_), np.zeros(now.shape, np.bool_)
        old, new = [], []
        for x, y in zip(edges, ours, strict=True):
            _, here, there = np.intersect1d(x[:-1], y[:-1], return_indices=True)
            same = x[here + 1] == y[there + 1]
            old.append(here[same])
            new.append(there[same])
        before, now = before[np.ix_(*old)], now[np.ix_(*new)]
        changed[np.ix_(*new)] = before != now
        vanished[np.ix_(*new)] = before % 2 > now % 2 if not state["by_content"] else False
        return Changes(ours, changed, vanished)

    def _state(self, variable: Variable) -> dict[str, Any]:
        chunks = math.prod(len(along) - 1 for along in variable.edges)
        is_small = variable.nbytes <= _MOST_HASHED_BYTES and chunks <= _MOST_HASHED_CHUNKS
        by_content = variable.is_in_memory or (is_small and variable not in self._values)
        return {
            "by_content": by_content,
            "chunks": [_packed(np.diff(along).astype(np.int64)) for along in variable.edges],
            "versions": _packed(
                _content_versions(variable, variable.edges)
                if by_content
                else self._versions(variable)
            ),
        }

    def _versions(self, variable: Variable) -> Array:
        if (found := versions_of(variable.data, self._stamps)) is not None:
            return found
        grid = [len(along) - 1 for along in variable.edges]
        return np.full(grid, number_of(dict(self._fingerprints)), np.uint64)

    def _treatment(self, field: Field) -> int:
        """A hash of all but the numbers that decide a field's values."""
        subjects = {*field.values.dims, *(x.name for x in field.variables)}
        return number_of(
            [(x.name, x.dims, x.encoding, _meaning(x)) for x in field.variables],
            field.dims,
            field.encoding,
            [method.name for method in field.methods],
            [(x.columns.formula, list(x.columns.terms)) for x in field.steps if x.columns],
            sorted(
                (x.subject, x.rule) for x in self._contents.conclusions if x.subject in subjects
            ),
        )

    def grid(self) -> int:
        """A hash of what the weights and positions of a `grid` are made from."""
        if not (horizontal := self._contents.horizontal):
            return 0
        described = [(x.name, _meaning(x), self._state(x)) for x in horizontal.uses]
        return number_of(described, list(self._fingerprints.values())[1:])

    def _axis_arrays(self, axis: ResolvedAxis) -> list[Array | None]:
        steps = (x for field in self._contents.fields for x in field.steps if axis in x.axes)
        has_cells = any(step.operator.method.takes_cells for step in steps)
        centres = axis.positions.read().ravel() if has_cells else None
        return [axis.nodes, axis.node_bounds, centres, axis.position_bounds]

    def _axis_state(self, axis: ResolvedAxis) -> dict[str, Any]:
        return {
            "rules": _rules(axis),
            "rounding": _rounding(axis),
            "arrays": [x if x is None else [len(x), _hash(x)] for x in self._axis_arrays(axis)],
        }

    def _extends(self, axis: ResolvedAxis, earlier: Mapping[str, Any] | None) -> bool:
        """Whether its nodes and cells begin as they did."""
        if not earlier or _rules(axis) != earlier["rules"]:
            return False
        arrays = self._axis_arrays(axis)
        for x, then in zip(arrays, earlier["arrays"], strict=True):
            if (x is None) != (then is None) or (x is not None and _hash(x[: then[0]]) != then[1]):
                return False
        if axis.nodes is None or len(axis.nodes) == earlier["arrays"][0][0]:
            return True
        if axis.rules.period or axis.rules.extent:
            return False
        # Larger nodes widen the distance within which a position is at a node.
        if (rounding := _rounding(axis)) == earlier["rounding"]:
            return True
        if axis.positions.nbytes > _MOST_HASHED_BYTES:
            return False
        nodes, positions = _landmarks(*arrays[:2]), _landmarks(axis.positions.read(), arrays[3])
        after = np.searchsorted(nodes, positions).clip(1, len(nodes) - 1)
        gaps = np.abs([positions - nodes[after - 1], positions - nodes[after]])
        return not ((gaps > 0) & (gaps < _NEAR * rounding)).any()


def _landmarks(centres: Any, bounds: Array | None) -> Array:
    """The centres and the ends of cells, in order."""
    centres = np.sort(centres, None).astype(float)
    return np.union1d(centres, (centres[1:] + centres[:-1]) / 2 if bounds is None else bounds)


def _rules(axis: ResolvedAxis) -> int:
    return number_of(axis.rules, axis.timeline, axis.are_instants, axis.pole)


def _rounding(axis: ResolvedAxis) -> float:
    if (nodes := axis.nodes) is None:
        return 0
    largest = max(abs(nodes[0].item()), abs(nodes[-1].item()))
    return rounding_at(float(largest), nodes.dtype, axis.positions.dtype)


def _meaning(variable: Variable) -> list[tuple[str, Any]]:
    return sorted((key, x) for key, x in variable.attrs.items() if key not in _REMARKS)


def _content_versions(variable: Variable, edges: Edges) -> Array:
    found = np.empty([len(along) - 1 for along in edges], np.uint64)
    for index, region in pieces(whole(tuple(int(along[-1]) for along in edges)), edges):
        found[index] = _hash(np.asarray(variable.data[region]))
    return found


def _hash(array: Array) -> int:
    if array.dtype.kind not in "biufc":
        return number_of(array.tolist())
    return number_of(array.dtype.str, hashlib.sha256(np.ascontiguousarray(array).data).digest())


def _packed(numbers: Array) -> str:
    little = numbers.astype(numbers.dtype.newbyteorder("<"))
    return base64.b64encode(zlib.compress(little.tobytes(), 1)).decode()


def _unpacked(text: str, dtype: Any) -> Array:
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), np.dtype(dtype).newbyteorder("<"))
