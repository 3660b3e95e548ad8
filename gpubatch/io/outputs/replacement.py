"""On a disk, a new output is made beside the one that it replaces, and swapped in when whole."""

import errno
import os
import shutil
from contextlib import suppress
from pathlib import Path

from gpubatch.errors import JobFailedError, JobRefusedError
from gpubatch.io.location import Location
from gpubatch.io.objects import objects_at, sync_path
from gpubatch.io.outputs.destination import check_only_ours, contents_of, record_at
from gpubatch.io.outputs.lease import Lease


def replacement_of(output: Location) -> Location:
    return Location(f"{output.path}.replacement", {})


def make_replacement(output: Location, lease: Lease, scratch_dir: Path) -> None:
    """Make its folder, no more open to others than the output's is."""
    folder = Path(replacement_of(output).path)
    try:
        (probe := lease.fence / "probe").touch()
        probe.rename(scratch_dir / "probe")
        folder.mkdir(exist_ok=True)
    except OSError as error:
        is_mounted = error.errno == errno.EXDEV
        why = "it is a mount point; write to a folder inside it" if is_mounted else error.strerror
        raise JobRefusedError(f"output.path: cannot replace {output}: {why}") from None
    with suppress(OSError):  # only a member may give a folder to a group
        os.chown(folder, -1, Path(output.path).stat().st_gid)
    with suppress(OSError):  # not every file system keeps modes
        shutil.copystat(output.path, folder)


def swap_in(output: Location, lease: Lease, scratch_dir: Path) -> None:
    """The old output goes into `scratch_dir`. A successor removes that, which stops a late swap."""
    if record := record_at(objects := objects_at(output)):
        check_only_ours(objects, record, contents_of(objects))
    lease.check(anew=True)
    path, new = Path(output.path), Path(replacement_of(output).path)
    try:
        path.rename(old := scratch_dir / "replaced")
        try:
            new.rename(path)
        except BaseException:
            if new.exists():
                old.rename(path)
            raise
        sync_path(path.parent)
    except OSError as error:
        raise JobFailedError(f"could not put {new} in the place of {path}: {error}") from None
