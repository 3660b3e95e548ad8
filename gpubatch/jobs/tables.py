"""Where a job keeps the weights and positions of its `grid`, so that a resume finds them."""

import json
import math
import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gpubatch
from gpubatch.arrays import Shape
from gpubatch.arrays.versions import number_of
from gpubatch.cf.contents import Contents
from gpubatch.cluster.hardware import Resources
from gpubatch.io.location import Location
from gpubatch.io.objects import UNFINISHED, objects_at
from gpubatch.io.outputs.destination import local_base_path
from gpubatch.io.outputs.identity import ARITHMETIC

if TYPE_CHECKING:
    from gpubatch.grids.tiles import Table
    from gpubatch.jobs.prepare import Prepared

_OURS = re.compile(rf"[0-9a-f]{{16}}-\d+-[\d.]+\.npz(.*{re.escape(UNFINISHED)})?")
_SHARE_OF_MEMORY = 0.25  # of a worker's, that tables may take
_KEPT_BYTES = 100  # for each entry of a matrix, and each position


def tables_of(contents: Contents) -> list["Table"]:
    return contents.horizontal.regridding.tables if contents.horizontal else []


def folder_of(output: Location) -> Path:
    beside = local_base_path(output)
    return beside.with_name(f"{beside.name}.weights")


def keep_in(folder: Path, prepared: "Prepared") -> None:
    """A tile's name says which job and grids it is of, so no other mistakes it for its own."""
    if not (tables := tables_of(prepared.contents)):
        return
    job = json.dumps(prepared.identity.settings, sort_keys=True)
    kinds = [(type(x).__name__, x.source.description, x.variant) for x in tables]
    digest = number_of(job, prepared.state.grid(), kinds, gpubatch.__version__, ARITHMETIC)
    for table in tables:
        table.store, table.prefix = objects_at(Location(str(folder), {})), f"{digest:016x}"


def lacking(contents: Contents) -> list[tuple["Table", list[Shape]]]:
    """Each table that has a store, with the tiles that are not there yet."""
    tables = [x for x in tables_of(contents) if x.store]
    store: Any = tables[0].store if tables else None
    held = store.listing() if store else {}
    return [(x, [index for index in x.indices() if x.key(index) not in held]) for x in tables]


def discard(folder: Path) -> None:
    """Removes the tiles, and then the folder unless it holds something else."""
    with suppress(OSError):
        for file in folder.iterdir():
            if _OURS.fullmatch(file.name):
                file.unlink()
        folder.rmdir()


def beside_tables(resources: Resources, contents: Contents) -> Resources:
    """Sets aside the part of each worker's memory in which tables are kept."""
    if not contents.horizontal:
        return resources
    needed = sum(_KEPT_BYTES * x.density * x.target.size for x in tables_of(contents))
    needed += sum(
        _KEPT_BYTES * y.regrid.located.grid.size
        for x in contents.fields
        for y in x.components
        if y.regrid
    )
    on_device = resources.device_memory  # which holds a copy of each tile that is kept
    kept = int(min(needed, _SHARE_OF_MEMORY * min(resources.memory, on_device or math.inf)))
    contents.horizontal.regridding.cache.resize(max(kept, 1))
    return resources._replace(reserved=kept, device_memory=on_device and on_device - kept)
