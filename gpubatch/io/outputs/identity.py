"""What makes two runs the same job: their settings, their inputs and their arithmetic."""

import hashlib
import json
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from gpubatch.cf.conclusions import Conclusion
from gpubatch.io.objects import Stat
from gpubatch.io.outputs.group import OutputGroup

# Raised whenever a change alters a bit of some result, so that no output mixes the two.
ARITHMETIC = 4
# This one has the same kernels, but lacks the rules that conclusions name.
_BEFORE_CONCLUSIONS = 3
_DECODING = ("units", "calendar", "scale_factor", "add_offset", "_FillValue", "missing_value")


class Identity(NamedTuple):
    settings: dict[str, Any]
    inputs: Mapping[str, str | None]  # each one's fingerprint
    group: OutputGroup
    interpolated: Sequence[str]
    conclusions: Sequence[Conclusion]
    first_change: Callable[[], str | None]  # in this job's result, since before conclusions
    sources: Callable[[], dict[str, Any]]  # the state of each part of the inputs

    @property
    def layout(self) -> dict[str, list[Any]]:
        return {
            name: [str(x.dtype), list(x.shape), list(x.chunks), list(x.unit)]
            for name, x in self.group.arrays.items()
        }

    def as_record(self) -> dict[str, Any]:
        record = {
            "interpolated": self.interpolated,
            "copied": [name for name in self.group.arrays if name not in self.interpolated],
            "settings": self.settings,
            "inputs": self.inputs,
            "arithmetic": ARITHMETIC,
            "conclusions": self._rules,
            "layout": self.layout,
            "decoding": self._decoding,
            "sources": self.sources(),
        }
        return dict(json.loads(json.dumps(record)))

    def difference_from(self, theirs: Mapping[str, Any], *, strictly: bool = True) -> str | None:
        """What a recorded job is, in words, if it is not this one, whatever its inputs held.

        Two that are the same, but not `strictly`, give the same values but must not share chunks.
        """
        if keys := list(_differing(json.loads(json.dumps(self.settings)), theirs["settings"])):
            return f"the output of another job, which differs in {', '.join(keys)}"
        if not strictly:
            return None
        for path in (path for path, fingerprint in self.inputs.items() if fingerprint is None):
            return f"an output of this job, but {path} cannot show whether it has changed since"
        if theirs["arithmetic"] == _BEFORE_CONCLUSIONS:
            if change := self.first_change():
                return f"an output from an earlier version of gpubatch, and now {change}"
        elif theirs["arithmetic"] != ARITHMETIC:
            return "an output from a version of gpubatch whose arithmetic differs"
        elif self.changed_input(theirs):
            return None  # and so may its conclusions and its arrays have
        elif odd := set(self._rules) ^ set(theirs["conclusions"]):
            return f"the output of another job, which differs in how it takes {min(odd)}"
        if self.layout != theirs["layout"] and not self.changed_input(theirs):
            return "an output of this job that has other arrays or chunks than it would now get"
        return None

    def shrunk_from(self, theirs: Mapping[str, Any]) -> str | None:
        """What this job's output lacks of a recorded one, in words."""
        ours = self.layout
        for name, (_, shape, *_) in theirs["layout"].items():
            if name not in ours:
                return f"remove '{name}'"
            if len(now := ours[name][1]) != len(shape) or any(map(operator.lt, now, shape)):
                return f"shrink '{name}' from {tuple(shape)} to {tuple(now)}"
        return None

    def is_laid_out_as(self, theirs: Mapping[str, Any]) -> bool:
        """Whether its chunks can stand under a recorded output's metadata."""
        ours = self.layout
        return (
            self.interpolated[0] == theirs["interpolated"][0]
            and all(self._decoding[x] == y for x, y in theirs.get("decoding", {}).items())
            and all(
                [x[0], *x[2:]] == [ours[name][0], *ours[name][2:]]
                for name, x in theirs["layout"].items()
            )
        )

    def changed_input(self, theirs: Mapping[str, Any]) -> str | None:
        """Name one that is not as a recorded job found it."""
        pairs = self.inputs.items()
        return next(
            (path for path, x in pairs if x not in (None, theirs["inputs"].get(path))), None
        )

    def raced_input(self, theirs: Mapping[str, Any]) -> str | None:
        """The job's own input, if a recorded job read other things than its fingerprints show."""
        is_same = "sources" not in theirs or theirs["sources"] == self.as_record()["sources"]
        return None if is_same else next(iter(self.inputs))

    @property
    def _decoding(self) -> dict[str, str]:
        """For each array, the attributes that say what its stored numbers mean."""
        return {
            name: json.dumps({key: x.attrs[key] for key in _DECODING if key in x.attrs})
            for name, x in self.group.arrays.items()
        }

    @property
    def _rules(self) -> list[str]:
        return sorted(f"{x.subject}: {x.rule}" for x in self.conclusions)


def fingerprint(listing: Mapping[str, Stat], attrs: Mapping[str, Any]) -> str | None:
    """A hash of an input, or None if its objects cannot be listed or have no times or tags."""
    if not listing or any(stat.version is None for stat in listing.values()):
        return None
    digest = hashlib.sha256(json.dumps(attrs, sort_keys=True).encode())
    for key in sorted(listing):
        digest.update(json.dumps([key, *listing[key][:2]]).encode())
    return digest.hexdigest()


def _differing(ours: Any, theirs: Any, path: tuple[str, ...] = ()) -> Iterator[str]:
    if isinstance(ours, dict) and isinstance(theirs, dict):
        for key in ours | theirs:
            yield from _differing(ours.get(key), theirs.get(key), (*path, key))
    elif json.dumps(ours) != json.dumps(theirs):  # as text, in which NaN equals itself
        yield ".".join(path)
