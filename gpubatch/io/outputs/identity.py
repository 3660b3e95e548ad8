"""What makes two runs the same job: their settings, their inputs and their arithmetic."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from gpubatch.cf.conclusions import Conclusion
from gpubatch.io.objects import Stat
from gpubatch.io.outputs.zarr_output import OutputGroup

# Raised whenever a change alters a bit of some result, so that no output mixes the two.
ARITHMETIC = 4
# This one has the same kernels, but lacks the rules that conclusions name.
_BEFORE_CONCLUSIONS = 3


class Identity(NamedTuple):
    settings: dict[str, Any]
    inputs: Mapping[str, str | None]  # each one's fingerprint
    group: OutputGroup
    interpolated: Sequence[str]
    conclusions: Sequence[Conclusion]
    first_change: Callable[[], str | None]  # in this job's result, since before conclusions

    def as_record(self) -> dict[str, Any]:
        arrays = self.group.arrays
        layout = {name: [str(x.dtype), x.shape, x.chunks, x.unit] for name, x in arrays.items()}
        record = {
            "interpolated": self.interpolated,
            "copied": [name for name in arrays if name not in self.interpolated],
            "settings": self.settings,
            "inputs": self.inputs,
            "arithmetic": ARITHMETIC,
            "conclusions": sorted(f"{x.subject}: {x.rule}" for x in self.conclusions),
            "layout": layout,
        }
        return dict(json.loads(json.dumps(record)))

    def difference_from(self, theirs: Mapping[str, Any], *, strictly: bool = True) -> str | None:
        """What a recorded job is, in words, if it is not this one.

        Two that are the same, but not `strictly`, give the same values but must not share chunks.
        """
        ours = self.as_record()
        if keys := list(_differing(ours["settings"], theirs["settings"])):
            return f"the output of another job, which differs in {', '.join(keys)}"
        for path, fingerprint in ours["inputs"].items():
            if fingerprint is None and strictly:
                return f"an output of this job, but {path} cannot show whether it has changed since"
            if fingerprint not in (None, theirs["inputs"].get(path)):
                return f"an output of this job, but the input {path} has changed since"
        if not strictly:
            return None
        if theirs["arithmetic"] == _BEFORE_CONCLUSIONS:
            if change := self.first_change():
                return f"an output from an earlier version of gpubatch, and now {change}"
        elif ours["arithmetic"] != theirs["arithmetic"]:
            return "an output from a version of gpubatch whose arithmetic differs"
        elif odd := set(ours["conclusions"]) ^ set(theirs["conclusions"]):
            return f"the output of another job, which differs in how it takes {min(odd)}"
        if ours["layout"] != theirs["layout"]:
            return "an output of this job that has other arrays or chunks than it would now get"
        return None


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
