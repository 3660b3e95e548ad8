"""Gives each array a name that Zarr keeps as one array of the output's group."""

import re
from dataclasses import replace
from typing import Any

from gpubatch.cf.conclusions import Conclusion
from gpubatch.cf.contents import Contents
from gpubatch.cf.conventions import with_coordinates
from gpubatch.errors import JobRefusedError
from gpubatch.io.outputs.zarr_output import METADATA


def with_storable_names(contents: Contents) -> Contents:
    """A slash would hide an array in a subgroup. Dimensions keep their names."""
    taken = {x.name for x in (*contents.fields, *contents.copied)}  # type: ignore[attr-defined]
    for dim in (x.dim for x in contents.axes if x.dim in (".", "..")):
        raise JobRefusedError(
            f"axes: '{dim}' names a folder, so rename that dimension in the input"
        )
    new: dict[str, str] = {}
    for name in sorted(taken):
        wanted = re.sub(r"[/\\\x00]", "_", name)
        wanted = f"_{wanted}" if wanted in METADATA or not wanted.strip(".") else wanted
        while wanted != name and wanted in {*taken, *new.values()}:
            wanted += "_"
        new |= {name: wanted} if wanted != name else {}
    if not new:
        return contents

    def linked(attrs: Any, dims: tuple[str, ...]) -> dict[str, Any]:
        attrs = dict(attrs)
        for key in attrs.keys() & {"coordinates", "bounds", "grid_mapping"}:
            attrs[key] = " ".join(new.get(x, x) for x in str(attrs[key]).split())
        return with_coordinates(attrs, {*taken, *new.values()}, [new[x] for x in dims if x in new])

    fields = [
        replace(
            x, values=replace(x.values, name=new.get(x.name, x.name)), attrs=linked(x.attrs, x.dims)
        )
        for x in contents.fields
    ]
    copied = [
        replace(x, name=new.get(x.name, x.name), attrs=linked(x.attrs, ())) for x in contents.copied
    ]
    said = [
        Conclusion(x, "renamed", f"is stored as {y}, since the output cannot hold its name")
        for x, y in new.items()
    ]
    return replace(contents, fields=fields, copied=copied, conclusions=contents.conclusions + said)
