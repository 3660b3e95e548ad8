"""Lays out a first job file, with its comments."""

from typing import Any

from gpubatch.cf.variable import Variable
from gpubatch.formulas.methods import METHODS
from gpubatch.jobs.init.proposals import Proposal
from gpubatch.jobs.init.text import flow

SCHEMA_FILE = "gpubatch.schema.json"

_MOST_LISTED = 12
_FORMS = {
    "axes": ["# `to` is a list, {start, stop, step}, {start, stop, num}, or {path, variable}."],
    "grid": [
        "# `to` is {resolution: DEGREES}, with any bounds: [west, south, east, north] or crs;",
        "# or {like: FILE}, {healpix: LEVEL} or {points: FILE.csv}.",
    ],
}
_SETTINGS = """\
# off_grid: nan     # beyond the nodes; or a number, clamp, extrapolate, error
missing: propagate  # or skip, which keeps values beside missing ones, as at a coast

cluster:
  device: auto      # every GPU if there are any, otherwise the CPU
  # memory: 4GiB    # of each worker; blocks are sized to fit
  # kind: slurm     # or pbs, lsf, sge; each needs a walltime
  # walltime: 02:00:00
"""


def job_text(
    source: dict[str, Any],
    output: str,
    data: list[Variable],
    proposals: list[Proposal],
    notes: list[str],
) -> str:
    chosen, *others = proposals
    lines = [
        f"# yaml-language-server: $schema={SCHEMA_FILE}",
        "# Check this job with `gpubatch plan`, and run it with `gpubatch run`.",
        "# Paths are relative to this file.",
        "",
        *(f"# {flow(x.name)}: {x.data.dtype.name} {flow(x.sizes)}" for x in data[:_MOST_LISTED]),
        *([f"# and {len(data) - _MOST_LISTED} more"] if data[_MOST_LISTED:] else []),
        *(f"# {note}" for note in notes),
        "input:",
        *(f"  {key}: {flow(value)}" for key, value in source.items()),
    ]
    if not chosen.variables:
        lines.append(f"  # variables: {flow([data[0].name])}  # by default, all that can be")
    lines += [
        "",
        "output:",
        f"  path: {flow(output)}",
        "",
        f"# {chosen.purpose} Every other dimension is kept as it is.",
        *_FORMS[next(iter(chosen.keys))],
        *_section(chosen),
    ]
    for other in others:
        needs = f" It needs input.variables: {flow(other.variables)}" if other.variables else ""
        lines += ["", f"# Or: {other.purpose}{needs}", *(f"# {line}" for line in _section(other))]
    methods = ", ".join(x for x in METHODS if x != "linear")
    method = f"method: linear      # or {methods}"
    if chosen.labels:
        labels = flow(dict.fromkeys(chosen.labels, "nearest"))
        method = f"# These look like classes. Any other variable takes linear.\nmethod: {labels}"
    return "\n".join([*lines, "", method, _SETTINGS])


def _section(proposal: Proposal) -> list[str]:
    ((section, keys),) = proposal.keys.items()
    return [f"{section}:", *(f"  {flow(key)}: {flow(x)}" for key, x in keys.items())]
